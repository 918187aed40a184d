"""Things that move by themselves: found where one sweep has points in space that another saw empty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from depthrig.labels.sweep import FREE, Sweep
from depthrig.labels.trajectory import move, rotate

FASTEST_MPS, CLOSING_MPS = 45.0, 75.0  # of traffic along the road: over the ground, and towards the rig
_FEWEST_POINTS = 4
_FEWEST_AT_1_M = 1200  # falls with the square of the distance; smaller clusters are glass and foliage
_MANY_POINTS = 60
_STRIDE = 3  # a third of the points are enough to give a moving car away
_MOST_CLUSTERS = 12  # the nearest ones are examined
_CELL_ACROSS_M, _CELL_ALONG_M = 0.4, 1.5
_STEP_MPS, _ACROSS_STEPS = 0.75, 20  # the velocities searched, to each side of zero
_LONGEST_S = 0.133  # between two sightings of a mover
_SAMPLE = 40  # points of a cluster that vote
_SLOWEST_MPS = 0.3
_CAR_LENGTH_M = 5.0
_SIDE_M, _OVER_M, _UNDER_M = 0.5, 1.0, 0.8  # how far a box reaches past the points that gave it away


@dataclass(frozen=True, eq=False)
class Mover:
    """A box around a moving thing, at one moment. The road under it may be inside: it slides on itself."""

    time: float
    box_from_world: np.ndarray  # 4 x 4, scaled so that the box runs from -1 to 1
    velocity: np.ndarray  # in the world


def find_movers(
    sweep: Sweep,
    suspect: np.ndarray,
    others: Sequence[Sweep],
    down: np.ndarray,
    fastest_mps: float = FASTEST_MPS,
    known: Sequence[Mover] = (),
) -> list[Mover]:
    """Boxes for the clusters of a sweep's `suspect` points that are found again, displaced, in `others`."""
    rows = np.flatnonzero(suspect)
    if known:
        rows = rows[carry(sweep.xyz[rows], sweep.times[rows], sweep.pose, sweep.time, known) < 0]
    if len(rows) < _FEWEST_POINTS or not others:
        return []
    level = _level_frame(down)
    points = _timed(sweep.xyz[rows], sweep.times[rows], level, 0.0)
    occupied, cells = _occupancy(points)
    count, names = cv2.connectedComponents(occupied)
    clusters = names.ravel()[cells]
    sizes = np.bincount(clusters, minlength=count)
    large = np.flatnonzero(sizes[1:] >= _FEWEST_POINTS)[:_MOST_CLUSTERS] + 1  # numbered from near to far
    if not len(large):
        return []
    targets = [_timed(o.xyz, o.times, level @ sweep.frame_of(o), o.time - sweep.time) for o in others]
    joined = targets[0] if len(targets) == 1 else np.concatenate(targets)
    boxes = _examine(points, clusters, large, joined, fastest_mps)
    world_from_level = sweep.pose @ level.T
    level_from_world = np.linalg.inv(world_from_level)
    return [Mover(sweep.time, box[:4] @ level_from_world, (world_from_level @ box[4])[:3]) for box in boxes]


def movers_between(before: Sweep, sweep: Sweep, down: np.ndarray, fastest_mps: float) -> list[Mover]:
    """What comes closer enters space that was empty; what draws away leaves empty space behind."""
    coming = find_movers(sweep, before.judge(sweep, _STRIDE) == FREE, [before], down, fastest_mps)
    going = find_movers(before, sweep.judge(before, _STRIDE) == FREE, [sweep], down, fastest_mps, coming)
    return coming + going


def carry(
    xyz: np.ndarray, times: np.ndarray, pose: np.ndarray, time: float, movers: Sequence[Mover]
) -> np.ndarray:
    """Move, in place, the points that lie on movers to where they are at `time`.

    `times` are seconds after `time`, and `pose` puts the points in the world. Returns each point's mover,
    the first that holds it, or -1.
    """
    owners = np.full(len(xyz), -1, np.int8)
    for number, mover in enumerate(movers[:127]):
        box = mover.box_from_world @ pose
        _carry(xyz, times, box, mover.velocity @ pose[:3, :3], time - mover.time, number, owners)
    return owners


def _level_frame(down: np.ndarray) -> np.ndarray:
    """The camera's frame, turned so that y is the road's normal."""
    x, y, z = down / math.sqrt(down @ down)
    flat = math.hypot(x, y)
    return np.array(
        [[y / flat, -x / flat, 0, 0], [x, y, z, 0], [-x * z / flat, -y * z / flat, flat, 0], [0, 0, 0, 1]]
    )


@njit(cache=True, nogil=True, fastmath=True)
def _carry(
    xyz: np.ndarray,
    times: np.ndarray,
    box: np.ndarray,
    v: np.ndarray,
    age: float,
    number: int,
    owners: np.ndarray,
) -> None:
    vx, vy, vz = rotate(box, v[0], v[1], v[2])
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        elapsed = times[i] + age
        if (
            abs(box[0, 0] * x + box[0, 1] * y + box[0, 2] * z + box[0, 3] - vx * elapsed) < 1
            and owners[i] < 0
        ):
            _, b, c = move(box, x, y, z)
            if abs(b - vy * elapsed) < 1 and abs(c - vz * elapsed) < 1:
                owners[i] = number
                for j in range(3):
                    xyz[i, j] -= v[j] * times[i]


@njit(cache=True, nogil=True, fastmath=True)
def _timed(xyz: np.ndarray, times: np.ndarray, pose: np.ndarray, delay: float) -> np.ndarray:
    """(N, 4) rows of x, y, z and time in another frame."""
    rows = np.empty((len(xyz), 4), np.float32)
    for i in range(len(xyz)):
        rows[i, 0], rows[i, 1], rows[i, 2] = move(pose, xyz[i, 0], xyz[i, 1], xyz[i, 2])
        rows[i, 3] = times[i] + delay
    return rows


@njit(cache=True, nogil=True)
def _occupancy(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A map from above, and each point's cell in it. Points too high or far get an empty cell."""
    occupied, cells = np.zeros((100, 160), np.uint8), np.zeros(len(points), np.int64)
    for i in range(len(points)):
        row, column = int(points[i, 2] / _CELL_ALONG_M), int(points[i, 0] / _CELL_ACROSS_M + 80)
        if 0 <= row < 100 and 0 < column < 160 and points[i, 1] > -2.5 - 0.02 * points[i, 2]:
            occupied[row, column], cells[i] = 1, row * 160 + column
    return occupied, cells


@njit(cache=True, nogil=True)
def _examine(
    points: np.ndarray, clusters: np.ndarray, large: np.ndarray, targets: np.ndarray, fastest_mps: float
) -> np.ndarray:
    """(M, 5, 4): each mover's box_from_level, and under it its velocity."""
    boxes, count, owners = np.zeros((len(large), 5, 4)), 0, np.full(len(points), -1, np.int8)
    xyz, times, members = points[:, :3].copy(), points[:, 3].copy(), np.empty_like(points)
    for cluster in large:
        size = 0
        for i in range(len(points)):
            if clusters[i] == cluster and owners[i] < 0:
                for j in range(4):
                    members[size, j] = points[i, j]
                size += 1
        if size < _FEWEST_POINTS or size < min(_FEWEST_AT_1_M / members[0, 2] ** 2, _MANY_POINTS):
            continue
        vx, vz = _velocity(members[:size], targets, fastest_mps)
        if math.hypot(vx, vz) > _SLOWEST_MPS:
            _enclose(members[:size], vx, vz, boxes[count])
            _carry(xyz, times, boxes[count, :4], boxes[count, 4, :3], 0.0, count, owners)
            count += 1
    return boxes[:count]


@njit(cache=True, nogil=True, fastmath=True)
def _nearby(points: np.ndarray, targets: np.ndarray, tolerance: float, reach_m: float) -> np.ndarray:
    """The targets that the points could have moved to, from top to bottom."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for i in range(len(points)):
        for j in range(3):
            low[j], high[j] = min(low[j], points[i, j]), max(high[j], points[i, j])
    rows, count = np.empty(len(targets), np.int64), 0
    for i in range(len(targets)):
        rows[count] = i
        count += (
            (low[0] - 2 < targets[i, 0]) & (targets[i, 0] < high[0] + 2)
            & (low[1] - tolerance < targets[i, 1]) & (targets[i, 1] < high[1] + tolerance)
            & (low[2] - reach_m < targets[i, 2]) & (targets[i, 2] < high[2] + reach_m)
        )  # fmt: skip
    kept = targets[rows[: count : 1 + count // 1500]]
    return kept[np.argsort(kept[:, 1])]


@njit(cache=True, nogil=True, fastmath=True)
def _velocity(points: np.ndarray, targets: np.ndarray, fastest_mps: float) -> tuple[float, float]:
    """The level velocity that brings most of the points onto targets; zero if rest does nearly as well."""
    tolerance, along_steps = 0.06 + 0.004 * points[0, 2], round(fastest_mps / _STEP_MPS)
    targets = _nearby(points, targets, tolerance, fastest_mps * _LONGEST_S)
    heights, sample = targets[:, 1].copy(), points[:: 1 + len(points) // _SAMPLE]
    votes = np.zeros((2 * _ACROSS_STEPS + 3, 2 * along_steps + 3), np.int32)
    voter, sides = np.zeros_like(votes), np.zeros(2, np.int64)
    for i in range(len(sample)):
        first, last = (
            np.searchsorted(heights, sample[i, 1] - tolerance),
            np.searchsorted(heights, sample[i, 1] + tolerance),
        )
        for j in range(first, last):
            elapsed = targets[j, 3] - sample[i, 3]
            if abs(elapsed) < 0.04:
                continue
            side, scale = int(elapsed > 0), 1 / (elapsed * _STEP_MPS)
            across, along = (targets[j, 0] - sample[i, 0]) * scale, (targets[j, 2] - sample[i, 2]) * scale
            sides[side] = 1
            if abs(across) < _ACROSS_STEPS and abs(along) < along_steps:
                a, b = int(across + _ACROSS_STEPS + 1.5), int(along + along_steps + 1)
                for row in range(a - 1, a + 2):
                    for column in range(b, b + 2):
                        ballot = 1 << side | i << 2  # once for earlier targets and once for later ones
                        if voter[row, column] >> 2 != i:
                            voter[row, column] = i << 2
                        votes[row, column] += voter[row, column] & ballot != ballot
                        voter[row, column] |= ballot
    best, vx, vz, peak_row, peak_column = 0.0, 0.0, 0.0, 0, 0
    for row in range(votes.shape[0]):
        for column in range(votes.shape[1]):
            x, z = (row - _ACROSS_STEPS - 1) * _STEP_MPS, (column - along_steps - 1) * _STEP_MPS
            score = votes[row, column] * (1 - 0.02 * abs(x) - 0.002 * abs(z))  # traffic follows the road
            if score > best:
                best, vx, vz, peak_row, peak_column = score, x, z, row, column
    if best < max(3, 0.25 * len(sample) * (sides[0] + sides[1])):
        return 0.0, 0.0
    at_rest = rival = votes[_ACROSS_STEPS + 1, along_steps + 1]
    for column in range(votes.shape[1]):  # a wall along the road fits every speed
        rival = max(rival, votes[peak_row, column] * (abs(column - peak_column) > 4))
    if rival > 0.6 * best and len(points) < _MANY_POINTS:
        return 0.0, 0.0
    if at_rest > 0.9 * best:
        vx, vz = 0.0, 0.0
    return _refine(points[:: 1 + len(points) // (2 * _SAMPLE)], targets, heights, tolerance, vx, vz)


@njit(cache=True, nogil=True, fastmath=True)
def _refine(
    points: np.ndarray, targets: np.ndarray, heights: np.ndarray, tolerance: float, vx: float, vz: float
) -> tuple[float, float]:
    """Closest points, a few times over."""
    for _ in range(3):
        sx, sz, weight = 0.0, 0.0, 1e-3
        for i in range(len(points)):
            closest, dx, dz, apart = (0.1 + 1.5 * tolerance) ** 2, 0.0, 0.0, 0.0
            for j in range(np.searchsorted(heights, points[i, 1] - tolerance), len(targets)):
                y, elapsed = targets[j, 1] - points[i, 1], targets[j, 3] - points[i, 3]
                if y > tolerance:
                    break
                x, z = (
                    targets[j, 0] - points[i, 0] - vx * elapsed,
                    targets[j, 2] - points[i, 2] - vz * elapsed,
                )
                if x * x + y * y + z * z < closest and abs(elapsed) > 0.04:
                    closest, dx, dz, apart = x * x + y * y + z * z, x, z, elapsed
            sx, sz, weight = sx + dx * apart, sz + dz * apart, weight + apart * apart
        vx, vz = vx + sx / weight, vz + sz / weight
    return vx, vz


@njit(cache=True, nogil=True)
def _enclose(points: np.ndarray, vx: float, vz: float, box: np.ndarray) -> None:
    """A box along the velocity. For a vehicle it reaches a car's length back from the end that is seen."""
    speed = math.hypot(vx, vz)
    ax, az = (vx / speed, vz / speed) if speed > 2.5 else (0.0, 1.0)
    box[0, 0], box[0, 2], box[1, 1], box[2, 0], box[2, 2], box[3, 3] = az, -ax, 1.0, ax, az, 1.0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for i in range(len(points)):
        place = rotate(box, points[i, 0] - vx * points[i, 3], points[i, 1], points[i, 2] - vz * points[i, 3])
        for j in range(3):
            low[j], high[j] = min(low[j], place[j]), max(high[j], place[j])
    if speed > 2.5 or high[0] - low[0] > 1.0:
        if low[2] + high[2] > 0:
            high[2] = max(high[2], low[2] + _CAR_LENGTH_M)
        else:
            low[2] = min(low[2], high[2] - _CAR_LENGTH_M)
    for j, (before, after) in enumerate(((_SIDE_M, _SIDE_M), (_OVER_M, _UNDER_M), (_SIDE_M, _SIDE_M))):
        half = (high[j] + after - low[j] + before) / 2
        box[j, 3] = before - low[j] - half
        for k in range(4):
            box[j, k] /= half
    box[4, 0], box[4, 2] = vx, vz
