"""About 100 ms of points, straightened into the camera's frame at one moment and indexed by direction."""

import numpy as np
from numba import njit

from depthrig.core.camera import Camera
from depthrig.core.transforms import invert
from depthrig.labels.trajectory import TICKS, Trajectory, move

CELL = 0.006  # of x / z and y / z: a third of a degree, about the spacing of a Horizon's points
NEAREST_M = 0.5
# What a sweep says of a place: no ray that way, something in front, a surface there, or empty space.
UNSEEN, HIDDEN, SAME, FREE = range(4)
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
    for i in range(len(xyz)):
        row, column = cell_of(depth, xyz[i, 0], xyz[i, 1], xyz[i, 2])
        if row >= 0 and not 0 < depth[row, column] <= xyz[i, 2]:
            depth[row, column], index[row, column] = xyz[i, 2], i
    return depth, index


@njit(cache=True, nogil=True, fastmath=True)
def verdicts(xyz: np.ndarray, grid_from_points: np.ndarray, depth: np.ndarray, stride: int) -> np.ndarray:
    """What the rays of a grid say of each point: UNSEEN, HIDDEN, SAME or FREE."""
    found = np.zeros(len(xyz), np.uint8)
    for i in range(0, len(xyz), stride):
        x, y, z = move(grid_from_points, xyz[i, 0], xyz[i, 1], xyz[i, 2])
        row, column = cell_of(depth, x, y, z)
        if row < 0:
            continue
        margin, closest = 0.08 + 0.008 * z, 1e9
        for r in range(row - 1, row + 2):
            for c in range(column - 1, column + 2):
                closest = min(closest, abs(depth[r, c] - z))
        if closest < margin:
            found[i] = SAME
            continue
        nearest, left, right, below = 1e9, False, False, False
        for r in range(-2, 3):
            for c in range(-2, 3):
                value = depth[row + r, column + c]
                seen = value > 0
                nearest = min(nearest, value if seen else 1e9)
                left, right, below = (
                    left | (seen & (c < 0)),
                    right | (seen & (c > 0)),
                    below | (seen & (r > 0)),
                )
        if nearest < 1e9:
            # Unless rays passed on both sides and underneath, the point may lie on a slanting road or wall.
            found[i] = FREE if nearest > z + 1.5 * margin and left and right and below else HIDDEN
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
        """This sweep's verdict on the other's points; UNSEEN for those that the stride passes over."""
        return verdicts(other.xyz, self.frame_of(other), self.depth, stride)


_SHARES = np.linspace(0, 1, TICKS)
