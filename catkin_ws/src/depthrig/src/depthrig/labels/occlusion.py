"""Points that the LiDAR saw and the camera cannot.

Inverse depth is linear across a plane, so a morphological closing of it never rises above a road or a wall,
however slanted or sparse. It does fill the gaps in a nearer surface, and what shows through them is hidden.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

_CLOSEST_PLANE_M = 1.2  # no road or wall passes nearer to the camera; this bounds the slope of inverse depth
_SCALE = 30_000  # inverse depth is held in 16 bits
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Sieve(NamedTuple):
    cell: float  # of x / z and y / z
    gaps: tuple[
        tuple[int, float], ...
    ]  # gaps of up to this many cells are closed in surfaces nearer than this
    fringe: int  # cells around a nearer point in which the edge may lie


ONE_SWEEP = Sieve(0.006, ((5, np.inf),), 0)
MANY_SWEEPS = Sieve(0.002, ((9, np.inf), (21, 14.0)), 1)


def visible(xyz: np.ndarray, reach: np.ndarray, sieve: Sieve) -> np.ndarray:
    """Which camera-frame points no nearer surface covers, within `reach` of x / z and y / z."""
    columns, rows = 2 * (reach / sieve.cell).astype(int) + 4
    inverse, cells, top, bottom = _nearest(xyz, sieve.cell, rows, columns)
    band = inverse[top : bottom + 1]
    if not len(band):
        return np.zeros(len(xyz), bool)
    cover = band
    for size, depth_m in sieve.gaps:
        near = cv2.threshold(band, _SCALE / depth_m, 0, cv2.THRESH_TOZERO)[1]
        closed = cv2.morphologyEx(near, cv2.MORPH_CLOSE, np.ones((size, size), np.uint8))
        cover = cv2.max(cover, closed)
    inner = cv2.erode(cover, _NEIGHBOURS)
    outer = cv2.dilate(cover, _NEIGHBOURS, iterations=sieve.fringe)
    slope = (1.5 + sieve.fringe) * sieve.cell / _CLOSEST_PLANE_M
    return _uncovered(xyz, cells, top * columns, inner.ravel(), outer.ravel(), slope)


@njit(cache=True, nogil=True, fastmath=True)
def _nearest(
    xyz: np.ndarray, cell: float, rows: int, columns: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    inverse, cells = np.zeros((rows, columns), np.uint16), np.full(len(xyz), -1, np.int32)
    top, bottom = rows, -1
    for i in range(len(xyz)):
        if xyz[i, 2] > 0:
            w = 1 / xyz[i, 2]
            row, column = xyz[i, 1] * w / cell + rows // 2, xyz[i, 0] * w / cell + columns // 2
            if 0 <= row < rows and 0 <= column < columns:
                r, c = int(row), int(column)
                inverse[r, c] = max(inverse[r, c], min(int(w * _SCALE), 65535))
                cells[i], top, bottom = r * columns + c, min(top, r), max(bottom, r)
    return inverse, cells, max(top - 12, 0), bottom + 12 * (bottom >= 0)


@njit(cache=True, nogil=True, fastmath=True)
def _uncovered(
    xyz: np.ndarray, cells: np.ndarray, first: int, inner: np.ndarray, outer: np.ndarray, slope: float
) -> np.ndarray:
    seen = np.zeros(len(xyz), np.bool_)
    for i in range(len(xyz)):
        if cells[i] >= 0:
            limit = _SCALE / max(0.985 * xyz[i, 2] - 0.1, 0.01)
            seen[i] = inner[cells[i] - first] <= limit and outer[cells[i] - first] <= limit + slope * _SCALE
    return seen
