"""Where a head is in its file, which way it faces, and the cameras that frame it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faceshell.face import landmarks as lm
from faceshell.media import Array
from faceshell.splats.camera import Camera

VIEW_SIZE = 384  # pixels
VIEW_FOV = 50.0  # degrees
# In face heights, forehead to chin. Together they make head and neck fill three quarters of a view.
VIEW_DISTANCE = 2.65
CENTRE_DEPTH = 0.3  # behind the middle of the face


@dataclass(frozen=True, eq=False)
class HeadFrame:
    centre: Array  # [3]
    axes: Array  # [3, 3] rows: right, up and front
    height: float  # forehead to chin, in the file's units

    def camera(self, azimuth: float = 0, elevation: float = 0, size: int = VIEW_SIZE) -> Camera:
        return Camera.orbit(self.centre, self.axes, VIEW_DISTANCE * self.height, azimuth, elevation, size, VIEW_FOV)

    @classmethod
    def around(cls, mesh: Array, axes: Array) -> Self:
        """The frame of a face mesh [468, 3] in world coordinates."""
        local = mesh @ axes.T
        height = float(np.linalg.norm(local[lm.FOREHEAD, :2] - local[lm.CHIN, :2]))
        middle = (local[:, :2].min(0) + local[:, :2].max(0)) / 2
        return cls(np.append(middle, np.median(local[:, 2]) - CENTRE_DEPTH * height) @ axes, axes, height)

    def to_numbers(self) -> list[float]:
        return [*self.centre.tolist(), *self.axes.ravel().tolist(), self.height]

    @classmethod
    def from_numbers(cls, numbers: Array) -> Self:
        return cls(numbers[:3], numbers[3:12].reshape(3, 3), float(numbers[12]))
