"""Rigid transforms as 4x4 matrices. `a_from_b` maps points in frame b to frame a."""

import numpy as np
from numpy.typing import ArrayLike


def rigid(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    """Build a 4x4 transform from a 3x3 rotation and a translation in metres."""
    a_from_b = np.eye(4)
    a_from_b[:3, :3] = rotation
    a_from_b[:3, 3] = np.ravel(translation)
    return a_from_b


def invert(a_from_b: np.ndarray) -> np.ndarray:
    """Return b_from_a."""
    rotation = a_from_b[:3, :3].T
    return rigid(rotation, -rotation @ a_from_b[:3, 3])


def transform(a_from_b: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Map (..., 3) points from frame b to frame a."""
    return xyz @ a_from_b[:3, :3].T + a_from_b[:3, 3]
