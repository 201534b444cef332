"""The app as a benchmark meets it: a server of its own on loopback."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from faceshell.errors import FaceShellError

COMMAND = (sys.executable, "-m", "faceshell")


@contextlib.contextmanager
def served(command: Sequence[Any] = (*COMMAND, "app"), variables: Mapping[str, str] = {}) -> Iterator[tuple[str, int]]:
    """The address and process of a server, once its page is up."""
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "GRADIO_SERVER_NAME": "127.0.0.1", **variables}
    with (
        tempfile.TemporaryDirectory() as elsewhere,  # Gradio trusts its working folder, which would hide faults
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd=elsewhere) as server,
    ):
        try:
            found = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in server.stdout or ())), None)
            if found is None:
                raise FaceShellError("The app did not start; see its message above.")
            yield found[0], server.pid
        finally:
            server.send_signal(signal.SIGTERM)


def call_api(address: str, verb: str, file: Path, folder: Path, **choices: Any) -> None:
    """A whole job, from the upload to the download."""
    from gradio_client import Client, handle_file

    with contextlib.closing(Client(address, verbose=False, download_files=folder, analytics_enabled=False)) as client:
        client.predict(handle_file(file), api_name=f"/protect_{verb}", **choices)
