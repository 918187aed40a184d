"""Small pieces of geometry that the lens solver and the extrinsic solver share."""

from collections.abc import Callable

import cv2
import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.transforms import rigid, transform


def from_vector(vector: np.ndarray) -> np.ndarray:
    """A 4x4 transform from a rotation vector followed by a translation."""
    return rigid(cv2.Rodrigues(vector[:3])[0], vector[3:6])


def solve_pnp(xyz: np.ndarray, rays: np.ndarray) -> np.ndarray | None:
    """The transform that puts (N, 3) points on (N, 3) camera rays with z = 1, or None if none does."""
    try:
        found, rotation, translation = cv2.solvePnP(
            xyz, rays[:, :2].copy(), np.eye(3), np.zeros(4), flags=cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # OpenCV asserts that the points are spread out.
        return None
    pose = from_vector(np.append(rotation, translation)) if found else np.zeros((4, 4))
    return pose if (transform(pose, xyz)[:, 2] > 1e-6).all() else None


def pixel_jacobian(camera: Camera, xyz: np.ndarray) -> np.ndarray:
    """(..., 2, 6): how the pixels of (..., 3) camera-frame points move with a small `from_vector`."""
    step_m = 1e-6
    pixels = camera.project(xyz[..., None, :] + np.vstack([np.zeros(3), step_m * np.eye(3)]))
    by_position = (pixels[..., 1:, :] - pixels[..., :1, :]).swapaxes(-1, -2) / step_m
    return np.concatenate([np.cross(xyz[..., None, :], by_position), by_position], axis=-1)


def count_distinct(views: np.ndarray, differ: Callable[[np.ndarray, np.ndarray], bool], enough: int) -> int:
    """How many of the views differ from one another, counting no further than `enough`."""
    distinct: list[np.ndarray] = []
    for view in views:
        if len(distinct) < enough and all(differ(view, other) for other in distinct):
            distinct.append(view)
    return len(distinct)


def rms_px(residuals: np.ndarray) -> np.ndarray:
    """(views, corners, 2) pixel residuals to one root-mean-square distance for each view."""
    return np.sqrt((residuals**2).sum(axis=-1).mean(axis=-1))
