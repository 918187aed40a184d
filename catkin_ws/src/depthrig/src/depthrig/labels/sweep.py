"""About 100 ms of points, straightened into the camera's frame at one moment and indexed by direction."""

from typing import Any

import numpy as np
from numba import njit

from depthrig.core.camera import Camera
from depthrig.core.transforms import invert
from depthrig.labels.trajectory import TICKS, Trajectory, move

CELL = 0.006  # of x / z and y / z: a third of a degree, about the spacing of a Horizon's points
NEAREST_M = 0.5
UNKNOWN, SAME, FREE = range(3)  # what a sweep says of a place: nothing, a surface there, or empty space
_NO_RAY: Any = np.float32(1e6)
_HOLD_S = 1e-4  # points this close in time share a pose
_BORDER = 7  # empty cells around the grid, so that windows need no bounds checks


def view_reach(view: Camera) -> np.ndarray:
    """The greatest x / z and y / z in a view, to either side."""
    return (np.maximum(view.centre, np.array(view.size) - view.centre) + 1) / view.focal


def grid_shape(view: Camera) -> tuple[int, int]:
    """Rows and columns that cover the view, and never less than a Horizon's field."""
    columns, rows = 2 * (
        np.ceil(np.clip(view_reach(view) + 0.05, [1.0, 0.4], 3.0) / CELL).astype(int) + _BORDER
    )
    return int(rows), int(columns)


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def cell_of(grid: np.ndarray, x: float, y: float, z: float) -> tuple[int, int]:
    """The row and column of a direction; row -1 if the grid does not cover it."""
    scale = 1 / (CELL * z)
    row, column = y * scale + grid.shape[0] // 2, x * scale + grid.shape[1] // 2
    if (
        z > NEAREST_M
        and _BORDER <= row < grid.shape[0] - _BORDER
        and _BORDER <= column < grid.shape[1] - _BORDER
    ):
        return int(row), int(column)
    return -1, -1


@njit(cache=True, nogil=True, fastmath=True)
def straighten(xyz: np.ndarray, times: np.ndarray, poses: np.ndarray, start: float, end: float) -> np.ndarray:
    """Move each point by the pose of its own time, from poses spread evenly between `start` and `end`."""
    moved, per_second = np.empty_like(xyz), (len(poses) - 1) / (end - start)
    held, pose = np.float32(1e9), np.empty((3, 4), np.float32)
    for i in range(len(xyz)):
        if abs(times[i] - held) > _HOLD_S:
            held = times[i]
            position = (held - start) * per_second
            k = min(max(int(position), 0), len(poses) - 2)
            for a in range(3):
                for b in range(4):
                    pose[a, b] = poses[k, a, b] + (position - k) * (poses[k + 1, a, b] - poses[k, a, b])
        moved[i, 0], moved[i, 1], moved[i, 2] = move(pose, xyz[i, 0], xyz[i, 1], xyz[i, 2])
    return moved


@njit(cache=True, nogil=True, fastmath=True)
def index_points(xyz: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the z and the number of its nearest point. Where z is 0 there is none."""
    depth, index = np.zeros(shape, np.float32), np.empty(shape, np.int32)
    bits, xyz_bits = depth.view(np.uint32), xyz.view(np.uint32)
    for i in range(len(xyz)):
        row, column = cell_of(depth, xyz[i, 0], xyz[i, 1], xyz[i, 2])
        if row >= 0:
            r, c = np.uint32(row), np.uint32(column)
            # In whole numbers, with an empty cell as the largest, the choice compiles to no branch.
            wins = np.uint32(bits[r, c] - np.uint32(1)) >= xyz_bits[i, 2]
            bits[r, c] = xyz_bits[i, 2] if wins else bits[r, c]
            index[r, c] = np.int32(i) if wins else index[r, c]
    return depth, index


@njit(cache=True, nogil=True, inline="always")
def _margin(z: float) -> float:
    return 0.08 + 0.008 * z


@njit(cache=True, nogil=True, inline="always")
def _empty_to(depth: np.ndarray, row: int, column: int) -> float:
    """The depth up to which the rays around a cell found nothing; huge if there are no rays."""
    nearest, left, right, below = _NO_RAY, False, False, False
    for r in range(-2, 3):
        for c in range(-2, 3):
            value = depth[row + r, column + c]
            seen = value > 0
            nearest = min(nearest, value if seen else _NO_RAY)
            left, right, below = left | (seen & (c < 0)), right | (seen & (c > 0)), below | (seen & (r > 0))
    # Unless rays passed on both sides and underneath, a slanting road or wall may come nearer than they did.
    return nearest - 1.5 * _margin(nearest) if (left & right & below) | (nearest == _NO_RAY) else 0.0


@njit(cache=True, nogil=True, fastmath=True)
def least_depths(depth: np.ndarray) -> np.ndarray:
    """For each cell, how near a surface can be, given a grid's rays. None can be where there are no rays."""
    least = np.full(depth.shape, _NO_RAY, np.float32)
    for row in range(_BORDER, depth.shape[0] - _BORDER):
        if depth[row - 2 : row + 3].any():
            for column in range(_BORDER, depth.shape[1] - _BORDER):
                least[row, column] = _empty_to(depth, row, column)
    return least


@njit(cache=True, nogil=True, fastmath=True)
def _verdicts(xyz: np.ndarray, grid_from_points: np.ndarray, depth: np.ndarray, stride: int) -> np.ndarray:
    found = np.zeros(len(xyz), np.uint8)
    for i in range(0, len(xyz), stride):
        x, y, z = move(grid_from_points, xyz[i, 0], xyz[i, 1], xyz[i, 2])
        row, column = cell_of(depth, x, y, z)
        if row < 0:
            continue
        closest = _NO_RAY
        for r in range(3):
            for c in range(3):
                closest = min(
                    closest, abs(depth[np.uint32(row + r - 1), np.uint32(column + c - 1)] - np.float32(z))
                )
        if closest < _margin(z):
            found[i] = SAME
        elif z < _empty_to(depth, row, column) < _NO_RAY / 2:
            found[i] = FREE
    return found


class Sweep:
    """`xyz`, `depth` and `index` are in the camera's frame at `time`, as of the last call to `place`."""

    def __init__(
        self,
        number: int,
        raw: np.ndarray,
        times: np.ndarray,
        time: float,
        reflectivity: np.ndarray,
        timed: bool,
    ) -> None:
        self.number, self.time, self.reflectivity, self.timed = number, time, reflectivity, timed
        self.raw = raw  # in the LiDAR's frame at each point's own time
        self.times = times  # float32 seconds after `time`
        self.confidence = 0.0  # from 0 to 1: how well the scene pins down the motion during this sweep

    def place(self, trajectory: Trajectory, camera_from_lidar: np.ndarray, shape: tuple[int, int]) -> None:
        start, end = trajectory.span(self.number)
        self.pose = trajectory.pose(self.time)
        self.span = start - self.time, end - self.time
        self.ticks = invert(self.pose) @ trajectory.poses(start + (end - start) * _SHARES)
        self.xyz = straighten(self.raw, self.times, self.ticks @ camera_from_lidar, *self.span)
        self.depth, self.index = index_points(self.xyz, shape)

    def frame_of(self, other: "Sweep") -> np.ndarray:
        """This sweep's frame from the other's."""
        return invert(self.pose) @ other.pose

    def judge(self, other: "Sweep", stride: int = 1) -> np.ndarray:
        """This sweep's verdict on the other's points; UNKNOWN for those that the stride passes over."""
        return _verdicts(other.xyz, self.frame_of(other), self.depth, stride)


_SHARES = np.linspace(0, 1, TICKS)
