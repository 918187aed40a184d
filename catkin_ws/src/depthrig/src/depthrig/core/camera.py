"""The camera model. Axes: x right, y down, z forward. Pixel centres are integers."""

from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

MODELS = ("plumb_bob", "rational_polynomial", "equidistant")
_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-9)


@dataclass(frozen=True, eq=False)
class Camera:
    """A lens and its image size. With the default distortion it is a pinhole view.

    A size of 0 x 0 means unknown, as in ACSC's files. As in OpenCV and ROS, skew is ignored.
    """

    width: int
    height: int
    matrix: np.ndarray
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))
    model: str = "plumb_bob"

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def focal(self) -> np.ndarray:
        return self.matrix[[0, 1], [0, 1]]

    @property
    def centre(self) -> np.ndarray:
        return self.matrix[:2, 2]

    def project(self, xyz: np.ndarray) -> np.ndarray:
        """Map (..., 3) camera-frame points in front of the camera to (..., 2) pixels."""
        x, y = xyz[..., 0] / xyz[..., 2], xyz[..., 1] / xyz[..., 2]
        r2 = x * x + y * y
        if self.model == "equidistant":
            radius = np.maximum(np.sqrt(r2), 1e-12)
            theta = np.arctan(radius)
            scale = theta / radius * np.polyval([*self.distortion[::-1], 1.0], theta * theta)
            u, v = x * scale, y * scale
        else:
            k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(self.distortion, (0, 8 - len(self.distortion)))
            scale = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
            u = x * scale + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
            v = y * scale + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return np.stack([u, v], axis=-1) * self.focal + self.centre

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Map (..., 2) pixels to (..., 3) rays with z = 1."""
        rays = ((np.asarray(pixels, float) - self.centre) / self.focal).reshape(-1, 1, 2)
        if self.model == "equidistant":
            rays = cv2.fisheye.undistortPoints(rays, np.eye(3), self.distortion, criteria=_CONVERGED)
        elif self.distortion.any():
            unit = np.eye(3)
            rays = cv2.undistortPointsIter(rays, unit, self.distortion, unit, unit, _CONVERGED)
        rays = rays.reshape(np.shape(pixels))
        return np.concatenate([rays, np.ones_like(rays[..., :1])], axis=-1)

    def max_radius(self) -> float:
        """How far from the axis (as hypot(x, y) / z) the lens model holds before it folds back."""
        radius = np.tan(np.radians(np.linspace(0, 89, 891)))
        rays = np.stack([radius, 0 * radius, np.ones_like(radius)], axis=-1)
        folds = np.flatnonzero(np.diff(self.project(rays)[:, 0] - self.project(rays * [-1, 1, 1])[:, 0]) <= 0)
        return float(radius[folds[0] if len(folds) else -1])


def pinhole(width: int, height: int, fx: float, fy: float, cx: float, cy: float) -> Camera:
    return Camera(width, height, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float))


@dataclass(frozen=True, eq=False)
class Rig:
    camera: Camera
    camera_from_lidar: np.ndarray
    evidence: dict[str, Any] = field(default_factory=dict)  # the calibration's figures, if its file had them

    def with_size(self, width: int, height: int) -> "Rig":
        return replace(self, camera=replace(self.camera, width=width, height=height))
