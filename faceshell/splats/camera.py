"""Pinhole cameras, in OpenCV's axes: x right, y down, z forward."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from faceshell.media import Array


@dataclass(frozen=True, eq=False)
class Camera:
    """A square view. Pixel (column, row) has its centre at (column + 0.5, row + 0.5)."""

    rotation: Array  # [3, 3] world to camera: the rows are right, down and forward
    position: Array  # [3]
    size: int  # pixels
    fov: float  # degrees
    near: float  # world units

    @classmethod
    def orbit(
        cls,
        target: Array,
        axes: Array,
        distance: float,
        azimuth: float,
        elevation: float,
        size: int,
        fov: float,
    ) -> Self:
        """Look at `target`, whose `axes` [3, 3] are the rows right, up and front.

        Azimuth moves the camera from the front towards the right, and elevation moves it up.
        """
        turn, rise = math.radians(azimuth), math.radians(elevation)
        back = np.array([math.sin(turn) * math.cos(rise), math.sin(rise), math.cos(turn) * math.cos(rise)]) @ axes
        right = np.array([math.cos(turn), 0, -math.sin(turn)]) @ axes
        rotation = np.stack([right, np.cross(right, back), -back])
        return cls(rotation, target + distance * back, size, fov, near=0.05 * distance)

    @property
    def focal(self) -> float:  # pixels
        return self.size / 2 / math.tan(math.radians(self.fov) / 2)

    def project(self, points: Array) -> Array:  # [N, 3] -> [N, 2]
        local = (points - self.position) @ self.rotation.T
        return local[:, :2] / local[:, 2:] * self.focal + self.size / 2

    def unproject(self, pixels: Array, depths: Array) -> Array:  # [N, 2], [N] -> [N, 3]
        rays = np.column_stack([(pixels - self.size / 2) / self.focal, np.ones(len(pixels))])
        return (rays * depths[:, None]) @ self.rotation + self.position
