"""Small pieces of plane in a sweep, and the same pieces in another."""

import math

import numpy as np
from numba import njit

from depthrig.labels.sweep import Sweep, cell_of
from depthrig.labels.trajectory import Matches, move, point, rotate

_GATE_M = 0.4  # how far from a piece of plane its other sighting may be
_SLOWEST_MPS, _SPEEDS = -16, 64  # a bit of a mask for each whole m/s


@njit(cache=True, nogil=True, inline="always")
def accumulate(sums: np.ndarray, x: float, y: float, z: float) -> None:
    """Add a point to ten sums: the count, and the first and second moments."""
    sums[0] += 1
    sums[1] += x
    sums[2] += y
    sums[3] += z
    sums[4] += x * x
    sums[5] += x * y
    sums[6] += x * z
    sums[7] += y * y
    sums[8] += y * z
    sums[9] += z * z


@njit(cache=True, nogil=True, error_model="numpy")
def fit_plane(sums: np.ndarray) -> tuple[float, float, float, float, float]:
    """The best plane's unit normal, and the points' variances across it and along its narrower side."""
    x, y, z = sums[1] / sums[0], sums[2] / sums[0], sums[3] / sums[0]
    xx, xy, xz = sums[4] / sums[0] - x * x, sums[5] / sums[0] - x * y, sums[6] / sums[0] - x * z
    yy, yz, zz = sums[7] / sums[0] - y * y, sums[8] / sums[0] - y * z, sums[9] / sums[0] - z * z
    # Inverse iteration, with the covariance's adjugate standing in for its inverse.
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    x, y, z = (a, b, c) if a >= max(d, f) else (b, d, e) if d >= f else (c, e, f)
    for _ in range(3):
        x, y, z = a * x + b * y + c * z, b * x + d * y + e * z, c * x + e * y + f * z
    length = math.sqrt(x * x + y * y + z * z)
    if not length > 0:
        return 0.0, 0.0, 0.0, np.inf, 0.0
    x, y, z = x / length, y / length, z / length
    across = max(xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z), 0.0)
    half = (xx + yy + zz - across) / 2
    return x, y, z, across, half - math.sqrt(max(half * half - (a + d + f - 2 * half * across), 0.0))


def find_planes(sweep: Sweep, spacing: int) -> np.ndarray:
    """(P, 7): the centre, normal and time of flat pieces, sought every `spacing` cells."""
    return _find(sweep.xyz, sweep.times, sweep.depth, sweep.index, spacing)


def match_planes(planes: np.ndarray, sweep: Sweep, other: Sweep) -> Matches:
    seen = _sight(planes, other.frame_of(sweep), other.xyz, other.times, other.depth, other.index)
    found = seen[:, 2] > 0
    planes, seen = planes[found], seen[found]
    sightings = np.empty((len(planes), 2, 4))
    _as_taken(planes, sweep.ticks, *sweep.span, sweep.time, sightings[:, 0])
    _as_taken(seen, other.ticks, *other.span, other.time, sightings[:, 1])
    return Matches(
        sweep.number, other.number, sightings, planes[:, 3:6].copy(), 0.008 + 0.0003 * planes[:, 2]
    )


@njit(cache=True, nogil=True, fastmath=True)
def _find(
    xyz: np.ndarray, times: np.ndarray, depth: np.ndarray, index: np.ndarray, spacing: int
) -> np.ndarray:
    planes, sums, count = np.empty((depth.size // spacing**2 + 1, 7)), np.empty(10), 0
    for row in range(7, depth.shape[0] - 8, spacing):
        for column in range(7, depth.shape[1] - 8, spacing):
            seed = -1
            for k in range(4):
                if depth[row + k // 2, column + k % 2] > 0:
                    seed = index[row + k // 2, column + k % 2]
            if seed < 0:
                continue
            x, y, z = xyz[seed, 0], xyz[seed, 1], xyz[seed, 2]
            stride, reach, time = 2 if z < 12 else 1, (0.3 + 0.05 * z) ** 2, 0.0
            sums[:] = 0
            for r in range(row - 3 * stride, row + 3 * stride + 1, stride):
                for c in range(column - 3 * stride, column + 3 * stride + 1, stride):
                    if depth[r, c] > 0:
                        i = index[r, c]
                        dx, dy, dz = xyz[i, 0] - x, xyz[i, 1] - y, xyz[i, 2] - z
                        if dx * dx + dy * dy + dz * dz < reach:
                            accumulate(sums, dx, dy, dz)
                            time += times[i]
            if sums[0] < 7:
                continue
            nx, ny, nz, across, along = fit_plane(sums)
            if across < (0.025 + 0.0004 * z) ** 2 and along > max(0.045**2, 6 * across):
                plane = planes[count]
                plane[0], plane[1], plane[2] = (
                    x + sums[1] / sums[0],
                    y + sums[2] / sums[0],
                    z + sums[3] / sums[0],
                )
                plane[3], plane[4], plane[5], plane[6] = nx, ny, nz, time / sums[0]
                count += 1
    return planes[:count]


@njit(cache=True, nogil=True, fastmath=True)
def _sight(
    planes: np.ndarray,
    pose: np.ndarray,
    xyz: np.ndarray,
    times: np.ndarray,
    depth: np.ndarray,
    index: np.ndarray,
) -> np.ndarray:
    """The centre and mean time of a sweep's points on each piece of plane; zeros where they are not flat."""
    seen = np.zeros((len(planes), 4))
    for p in range(len(planes)):
        x, y, z = move(pose, planes[p, 0], planes[p, 1], planes[p, 2])
        nx, ny, nz = rotate(pose, planes[p, 3], planes[p, 4], planes[p, 5])
        row, column = cell_of(depth, x, y, z)
        if row < 0:
            continue
        stride, reach = 2 if z < 12 else 1, (0.25 + 0.04 * z) ** 2
        count, sx, sy, sz, time, squares = 0, 0.0, 0.0, 0.0, 0.0, 0.0
        for r in range(row - 3 * stride, row + 3 * stride + 1, stride):
            for c in range(column - 2 * stride, column + 2 * stride + 1, stride):
                if depth[r, c] > 0:
                    i = index[r, c]
                    dx, dy, dz = xyz[i, 0] - x, xyz[i, 1] - y, xyz[i, 2] - z
                    off = dx * nx + dy * ny + dz * nz
                    if abs(off) < _GATE_M and dx * dx + dy * dy + dz * dz - off * off < reach:
                        count, time, squares = count + 1, time + times[i], squares + off * off
                        sx, sy, sz = sx + dx, sy + dy, sz + dz
        if count >= 4:
            sx, sy, sz = sx / count, sy / count, sz / count
            if squares / count - (sx * nx + sy * ny + sz * nz) ** 2 < (0.035 + 0.0005 * z) ** 2:
                seen[p, 0], seen[p, 1], seen[p, 2], seen[p, 3] = x + sx, y + sy, z + sz, time / count
    return seen


@njit(cache=True, nogil=True)
def _as_taken(
    points: np.ndarray, ticks: np.ndarray, start: float, end: float, time: float, out: np.ndarray
) -> None:
    """Undo the straightening of rows of x, y, z, ..., time."""
    for i in range(len(points)):
        position = (points[i, -1] - start) / (end - start) * (len(ticks) - 1)
        k = min(max(int(position), 0), len(ticks) - 2)
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = 0.0, 0.0, 0.0, time + points[i, -1]
        for tick, weight in (k, k + 1 - position), (k + 1, position - k):
            for a in range(3):
                for b in range(3):
                    out[i, a] += weight * ticks[tick, b, a] * (points[i, b] - ticks[tick, b, 3])


def speed_correction(sweep: Sweep, before: Sweep, speed_mps: float) -> float:
    """By how much the speed must change, if surfaces that face the camera clearly vote for another.

    Walls and road fit any speed, and a guess that is far off matches nothing else, so this searches them all.
    """
    votes = _vote(
        sweep.xyz, sweep.times, sweep.depth, sweep.index, before.xyz, before.times,
        sweep.frame_of(before), sweep.time - before.time, speed_mps,
    )  # fmt: skip
    pairs = votes[1:] + votes[:-1]
    best, now = int(pairs.argmax()), int(np.clip(speed_mps - _SLOWEST_MPS - 0.5, 0, len(pairs) - 1))
    if pairs[best] < 8 or pairs[best] < 1.3 * pairs[now]:
        return 0.0
    return best + 0.5 + votes[best + 1] / pairs[best] + _SLOWEST_MPS - speed_mps


@njit(cache=True, nogil=True)
def _faces_camera(depth: np.ndarray, row: int, column: int) -> bool:
    z, beside, over = depth[row, column], False, False
    for k in (-3, -2, 2, 3):
        beside |= abs(depth[row, column + k] - z) < 0.04 + 0.003 * z
        for c in range(column - 1, column + 2):
            over |= abs(depth[row + k, c] - z) < 0.04 + 0.003 * z
    return beside and over


@njit(cache=True, nogil=True)
def _vote(
    xyz: np.ndarray,
    times: np.ndarray,
    depth: np.ndarray,
    index: np.ndarray,
    old: np.ndarray,
    old_times: np.ndarray,
    pose: np.ndarray,
    elapsed: float,
    speed: float,
) -> np.ndarray:
    """Each half metre of facing surface votes for the speeds that bring an old point in its lane onto it."""
    heads, links = np.full((400, 100), -1, np.int32), np.empty(len(old), np.int32)
    old_z, voted = np.empty(len(old), np.float32), np.zeros(1 << 14, np.bool_)
    for n in range(len(old)):
        u, v, old_z[n] = move(pose, old[n, 0], old[n, 1], old[n, 2])
        if abs(u) < 39.9 and -14.9 < v < 4.9:
            a, b = int(5 * u + 200), int(5 * v + 75)
            links[n], heads[a, b] = heads[a, b], n
    votes = np.zeros(_SPEEDS)
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            if depth[row, column] == 0:
                continue
            i = index[row, column]
            x, y, z = point(xyz, i)
            voxel = (int(2 * x + 99) * 7919 + int(2 * y + 99) * 104729 + int(z / 2) * 389) % len(voted)
            if voted[voxel] or not (abs(x) < 39.9 and -14.9 < y < 4.9 and _faces_camera(depth, row, column)):
                continue
            j = heads[int(5 * x + 200), int(5 * y + 75)]
            mask = count = 0
            while j >= 0 and count <= 3:
                apart = elapsed + times[i] - old_times[j]
                k = int(speed + (old_z[j] - z) / max(apart, 0.04) - _SLOWEST_MPS)
                if apart > 0.04 and 0 < k < _SPEEDS - 1 and (mask >> k) & 1 == 0:
                    mask |= 1 << k
                    count += 1
                j = links[j]
            voted[voxel] = count > 0
            for k in range(_SPEEDS - 1 if 0 < count <= 3 else 0):
                votes[k] += (mask >> k & 1) / count
    return votes
