"""What an installed copy needs besides code."""

from pathlib import Path

EXAMPLES = Path(__file__).parent / "examples"
