"""Rays against flat ground, upright boxes, cylinders and ellipsoids. The world's z is up."""

import math

import numpy as np
from numba import njit

BOX, CYLINDER, ELLIPSOID = 0, 1, 2
# The columns of the table of solids.
SHAPE, X, Y, BOTTOM, TOP, HALF_X, HALF_Y, COS, SIN, VX, VY, MATERIAL, BLUE, GREEN, RED, OBJECT = range(16)
COLUMNS = 16
SKY, GROUND = -2, -1  # what `cast` gives in place of a solid's row
FAR_M = 250.0
_SECTORS = 512


@njit(cache=True, inline="always")
def _sector(x: float, y: float) -> int:
    """A number that grows with the bearing of (x, y), without an arctangent."""
    slope = y / (abs(x) + abs(y) + 1e-12)
    turn = 1.0 + slope if x >= 0 else 3.0 - slope
    return min(int(turn * (_SECTORS / 4)), _SECTORS - 1)


@njit(cache=True)
def _sort_into_sectors(
    solids: np.ndarray, x: float, y: float, reach_m: float, reach_s: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bearing from about (x, y), the solids that a ray could meet, nearest first."""
    nearest = np.empty(len(solids))
    first, last = np.zeros(len(solids), np.int64), np.full(len(solids), _SECTORS - 1)
    for i, s in enumerate(solids):
        pad = reach_m + reach_s * math.hypot(s[VX], s[VY]) + 0.01
        half_x, half_y = s[HALF_X] + pad, s[HALF_Y] + pad
        dx, dy = x - s[X], y - s[Y]
        ox, oy = s[COS] * dx + s[SIN] * dy, s[COS] * dy - s[SIN] * dx
        nearest[i] = math.hypot(max(abs(ox) - half_x, 0.0), max(abs(oy) - half_y, 0.0))
        if nearest[i] > 0:
            centre, low, high = math.atan2(-dy, -dx), 0.0, 0.0
            for cx in (-half_x - ox, half_x - ox):
                for cy in (-half_y - oy, half_y - oy):
                    angle = math.atan2(oy * cx - ox * cy, -ox * cx - oy * cy)
                    low, high = min(low, angle), max(high, angle)
            first[i] = _sector(math.cos(centre + low), math.sin(centre + low))
            last[i] = _sector(math.cos(centre + high), math.sin(centre + high))
            last[i] += _SECTORS if last[i] < first[i] else 0
    members, counts = np.empty((_SECTORS, len(solids)), np.int32), np.zeros(_SECTORS, np.int64)
    for i in np.argsort(nearest):
        for k in range(first[i], last[i] + 1):
            members[k % _SECTORS, counts[k % _SECTORS]] = i
            counts[k % _SECTORS] += 1
    return members, counts, nearest


@njit(cache=True, inline="always", error_model="numpy")
def _meet(
    solids: np.ndarray, j: int, ox: float, oy: float, oz: float, dx: float, dy: float, dz: float
) -> tuple[float, float, float, float]:
    """Distance and normal where a ray in solid j's own frame enters it; the distance is inf for a miss."""
    hx, hy, hz = solids[j, HALF_X], solids[j, HALF_Y], (solids[j, TOP] - solids[j, BOTTOM]) / 2
    miss = (np.inf, 0.0, 0.0, 0.0)
    if solids[j, SHAPE] == BOX:
        ix, iy, iz = 1 / dx, 1 / dy, 1 / dz
        tx, ty, tz = -ox * ix - hx * abs(ix), -oy * iy - hy * abs(iy), -oz * iz - hz * abs(iz)
        t = max(tx, ty, tz)
        if not 0 < t <= min(tx + 2 * hx * abs(ix), ty + 2 * hy * abs(iy), tz + 2 * hz * abs(iz)):
            return miss
        if t == tx:
            return t, -math.copysign(1.0, dx), 0.0, 0.0
        if t == ty:
            return t, 0.0, -math.copysign(1.0, dy), 0.0
        return t, 0.0, 0.0, -math.copysign(1.0, dz)
    squash = (hx / hz) ** 2 if solids[j, SHAPE] == ELLIPSOID else 0.0
    a = dx * dx + dy * dy + squash * dz * dz
    b = ox * dx + oy * dy + squash * oz * dz
    square = b * b - a * (ox * ox + oy * oy + squash * oz * oz - hx * hx)
    if square <= 0:
        return miss
    t = (-b - math.sqrt(square)) / a
    if t <= 0 or abs(oz + t * dz) > hz:  # cylinders end above the rig, so their caps are never seen
        return miss
    nx, ny, nz = ox + t * dx, oy + t * dy, squash * (oz + t * dz)
    length = math.sqrt(nx * nx + ny * ny + nz * nz)
    return t, nx / length, ny / length, nz / length


@njit(cache=True, nogil=True, error_model="numpy")
def cast(
    solids: np.ndarray, origins: np.ndarray, rays: np.ndarray, delays_s: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cast (N, 3) unit rays. Returns each one's distance, the row that it met and the normal there.

    `origins` and `delays_s` have one entry, or one a ray; a solid has moved by its velocity times the delay.
    """
    x, y = origins[len(origins) // 2, 0], origins[len(origins) // 2, 1]
    reach_m = np.hypot(origins[:, 0] - x, origins[:, 1] - y).max()
    members, counts, nearest = _sort_into_sectors(solids, x, y, reach_m, np.abs(delays_s).max())
    distances, rows = np.empty(len(rays)), np.empty(len(rays), np.int32)
    normals = np.empty((len(rays), 3), np.float32)
    for i in range(len(rays)):
        k = min(i, len(origins) - 1)
        ox, oy, oz, delay = origins[k, 0], origins[k, 1], origins[k, 2], delays_s[k]
        dx, dy, dz = rays[i, 0] + 1e-12, rays[i, 1] + 1e-12, rays[i, 2] + 1e-12
        best, row, nx, ny, nz = FAR_M, SKY, 0.0, 0.0, 0.0
        if dz < 0 and -oz / dz < best:
            best, row, nz = -oz / dz, GROUND, 1.0
        sector = _sector(dx, dy)
        for m in range(counts[sector]):
            j = members[sector, m]
            if nearest[j] > best:
                break
            if dz > 0 and oz + dz * nearest[j] > solids[j, TOP]:
                continue
            c, s = solids[j, COS], solids[j, SIN]
            px, py = ox - solids[j, X] - delay * solids[j, VX], oy - solids[j, Y] - delay * solids[j, VY]
            pz = oz - (solids[j, TOP] + solids[j, BOTTOM]) / 2
            t, ax, ay, az = _meet(
                solids, j, c * px + s * py, c * py - s * px, pz, c * dx + s * dy, c * dy - s * dx, dz
            )
            if t < best:
                best, row, nx, ny, nz = t, j, c * ax - s * ay, s * ax + c * ay, az
        distances[i], rows[i] = best, row
        normals[i, 0], normals[i, 1], normals[i, 2] = nx, ny, nz
    return distances, rows, normals
