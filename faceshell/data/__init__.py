"""What an installed copy needs besides code."""

from pathlib import Path

EXAMPLES = Path(__file__).parent / "examples"
DRIVERS = Path(__file__).parent / "drivers"
SPEECH = Path(__file__).parent / "speech.flac"  # synthetic
SAVED = Path(__file__).parent / "saved"  # a finished run for each of the app's tabs
HEAD = Path(__file__).parent / "example.head"
