"""The one error that users are meant to read."""


class FaceShellError(Exception):
    """A fault that the user can mend. Its message is one sentence: the cause, then what to do."""
