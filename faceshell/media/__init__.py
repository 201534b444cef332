"""Files, pictures, sound and video."""

import os
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
PathLike = str | os.PathLike[str]

MOST_MINUTES = 60  # of a recording
