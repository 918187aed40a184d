"""Points that the LiDAR saw and the camera cannot.

Inverse depth is linear across a plane, so a morphological closing of it never rises above a road or a wall,
however slanted or sparse. It does fill the gaps in a nearer surface, and what shows through them is hidden.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

CLOSEST_PLANE_M = 1.2  # no road or wall passes nearer to the camera; this bounds the slope of inverse depth
_LEAST_PARALLAX = 0.0045  # of x / z: about the spacing of the points that outline a gap
_SCALE = 30_000  # inverse depth is held in 16 bits
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Sieve(NamedTuple):
    cell: float  # of x / z and y / z
    gaps: tuple[
        tuple[int, float], ...
    ]  # gaps of up to this many cells are closed in surfaces nearer than this
    fringe: int  # cells around a nearer point in which the edge may lie


ONE_SWEEP = Sieve(0.006, ((5, np.inf),), 0)
MANY_SWEEPS = Sieve(0.002, ((9, np.inf), (17, 14.0), (45, 6.5)), 1)


def covers(xyz: np.ndarray, reach: np.ndarray, sieve: Sieve) -> np.ndarray:
    """The inverse depth of the nearer surface that covers each camera-frame point, or 0 if there is none.

    Only points within `reach` of x / z and y / z are looked at.
    """
    columns, rows = 2 * (reach / sieve.cell).astype(int) + 4
    inverse, cells, top, bottom = _nearest(xyz, sieve.cell, rows, columns)
    band = inverse[top : bottom + 1]
    if not len(band):
        return np.zeros(len(xyz), np.float32)
    cover = band
    for size, depth_m in sieve.gaps:
        near = cv2.threshold(band, _SCALE / depth_m, 0, cv2.THRESH_TOZERO)[1]
        cover = cv2.max(cover, cv2.morphologyEx(near, cv2.MORPH_CLOSE, np.ones((size, size), np.uint8)))
    inner = cv2.erode(cover, _NEIGHBOURS)
    outer = cv2.dilate(cover, _NEIGHBOURS, iterations=sieve.fringe)
    slope = (1.5 + sieve.fringe) * sieve.cell / CLOSEST_PLANE_M
    return _covering(xyz, cells, top * columns, inner.ravel(), outer.ravel(), slope)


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
    return inverse, cells, max(top - 24, 0), bottom + 24 * (bottom >= 0)


@njit(cache=True, nogil=True, fastmath=True)
def _covering(
    xyz: np.ndarray, cells: np.ndarray, first: int, inner: np.ndarray, outer: np.ndarray, slope: float
) -> np.ndarray:
    found = np.zeros(len(xyz), np.float32)
    for i in range(len(xyz)):
        if cells[i] >= 0:
            limit = _SCALE / max(0.985 * xyz[i, 2] - 0.1, 0.01)
            k = cells[i] - first
            if inner[k] > limit or outer[k] > limit + slope * _SCALE:
                found[i] = outer[k] / _SCALE
    return found


@njit(cache=True, nogil=True, fastmath=True)
def seen_by_both(
    xyz: np.ndarray, cover: np.ndarray, times: np.ndarray, origin: np.ndarray, velocity: np.ndarray
) -> np.ndarray:
    """Points that nothing covers, and those that the LiDAR saw through a gap from nearly the camera's place.

    At each point's time the LiDAR was at `origin + velocity * time`, in the camera's frame.
    """
    seen = cover == 0
    for i in range(len(xyz)):
        if cover[i] > 0:
            w, ahead = 1 / xyz[i, 2], origin[2] + velocity[2] * times[i]
            across = origin[0] + velocity[0] * times[i] - ahead * xyz[i, 0] * w
            down = origin[1] + velocity[1] * times[i] - ahead * xyz[i, 1] * w
            seen[i] = math.hypot(across, down) * (cover[i] - w) < _LEAST_PARALLAX
    return seen
