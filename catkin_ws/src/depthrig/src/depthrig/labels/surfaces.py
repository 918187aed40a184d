"""Surface normals and occlusion boundaries, from the points gathered for a frame."""

import cv2
import numpy as np
from numba import njit

from depthrig.core.camera import Camera
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.formats.surfaces import EDGE_RATIO, Boundaries, encode_boundaries, encode_normals
from depthrig.labels.occlusion import CLOSEST_PLANE_M
from depthrig.labels.planes import accumulate, fit_plane
from depthrig.labels.sweep import CELL, cell_of, grid_shape, index_points
from depthrig.labels.trajectory import point

_FEWEST_POINTS = 16
_GAP = 0.012  # of x / z: gaps between labels up to this wide are bridged to find edges
_LEAST_DENSITY = 0.15  # the share of pixels around an edge that must have labels
_RATIO_DOUBT = 0.03  # steps this close to EDGE_RATIO are left unknown


def normal_map(view: Camera, xyz: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The stored normals of the labelled pixels that lie on a well-determined plane through `xyz`."""
    nearest, _ = index_points(xyz, grid_shape(view))
    slots, planes = _planes(xyz, nearest)
    pixels = np.zeros((*depth.shape, 3), np.uint8)
    _paint(pixels, depth, view.matrix, slots, planes, encode_normals(planes[:, :3]))
    return pixels


def boundary_map(view: Camera, depth: np.ndarray) -> np.ndarray:
    """The stored boundaries. Where labels are missing or a step is doubtful, they are unknown."""
    pixels = np.zeros(depth.shape, np.uint8)
    _, top, _, height = cv2.boundingRect((depth > 0).view(np.uint8))
    if height:
        rows = slice(max(top - 2, 0), top + height + 2)
        pixels[rows] = encode_boundaries(_boundaries(depth[rows], float(view.focal[0])))
    return pixels


def _square(size: int) -> np.ndarray:
    return np.ones((size, size), np.uint8)


def _grown(mask: np.ndarray, size: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _square(size)).view(bool)


def _boundaries(depth: np.ndarray, focal: float) -> Boundaries:
    sparse = np.divide(
        DEPTH_UNITS_PER_M, depth, out=np.zeros(depth.shape, np.float32), where=depth > 0, dtype=np.float32
    )
    # A closing fills each gap with the farther of its two sides, so a near surface ends at its last labels.
    size = 2 * round(_GAP * focal / 2) + 1
    inverse = cv2.morphologyEx(sparse, cv2.MORPH_CLOSE, _square(size))
    behind = cv2.erode(inverse, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    stair = size / 2 / focal / CLOSEST_PLANE_M  # what bridging a gap can make of a slanting plane
    edge = (inverse > (EDGE_RATIO + _RATIO_DOUBT) * behind) & (inverse - behind > stair) & (behind > 0)
    doubtful = (inverse > (EDGE_RATIO - _RATIO_DOUBT) * behind) & ~_grown(edge, 3)
    # Among sparse labels an edge could be anywhere in the gaps.
    wide, labelled = size + 2, depth > 0
    dense = cv2.boxFilter(labelled.view(np.uint8), cv2.CV_32F, (wide, wide)) > _LEAST_DENSITY
    loose = _grown(edge, wide) & ~dense
    buried = labelled & (inverse > (EDGE_RATIO - _RATIO_DOUBT) * sparse)  # a narrow gap, bridged in error
    known = ~_grown((inverse == 0) | doubtful | loose | buried, size) | (
        edge & ~_grown(loose | (inverse == 0), 5)
    )
    edge &= known
    smooth = cv2.blur(inverse, (3, 3))
    dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, order, 1 - order)[edge] for order in (1, 0))
    angle = np.zeros(depth.shape, np.float32)
    angle[edge] = np.arctan2(-dy, -dx)
    return Boundaries(known, edge, angle)


@njit(cache=True, nogil=True, inline="always")
def _continuous(inverse: float, other: float, cells: int) -> bool:
    """Could two inverse depths, so many cells apart, be on one road or wall?"""
    return abs(inverse - other) < 0.01 * inverse + (cells + 1) * CELL / CLOSEST_PLANE_M


@njit(cache=True, nogil=True, fastmath=True)
def _planes(xyz: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's row in a table of planes: the normal, the offset and the tolerance; zeros for none."""
    slots, count = np.zeros(nearest.shape, np.int32), 1
    inverse = np.zeros(nearest.size + 1, np.float32)
    for row in range(nearest.shape[0]):
        for column in range(nearest.shape[1]):
            if nearest[row, column] > 0:
                slots[row, column], inverse[count] = count, 1 / nearest[row, column]
                count += 1
    moments, planes, sums = np.zeros((count, 10)), np.zeros((count, 5)), np.empty(10)
    for i in range(len(xyz)):
        x, y, z = point(xyz, i)
        row, column = cell_of(nearest, x, y, z)
        if row >= 0 and _continuous(inverse[slots[row, column]], 1 / z, 0):
            accumulate(moments[slots[row, column]], x, y, z)
    for row in range(nearest.shape[0]):
        for column in range(nearest.shape[1]):
            slot, z = slots[row, column], nearest[row, column]
            # The neighbourhood is 0.15 m + 1 % of the range to each side; half of that, if it is not flat.
            reach = min(int((0.15 / z + 0.01) / CELL + 0.5), 6) if slot else 0
            for cells in (reach, reach // 2):
                if cells == 0 or planes[slot, 4] > 0:
                    break
                sums[:] = 0
                stride = 2 if cells > 3 else 1
                for r in range(-cells, cells + 1, stride):
                    for c in range(-cells, cells + 1, stride):
                        other = slots[row + r, column + c]
                        if other and _continuous(inverse[slot], inverse[other], max(abs(r), abs(c))):
                            for j in range(10):
                                sums[j] += moments[other, j]
                if sums[0] >= _FEWEST_POINTS:
                    _settle(sums, z, planes[slot])
    return slots, planes


@njit(cache=True, nogil=True)
def _settle(sums: np.ndarray, z: float, plane: np.ndarray) -> None:
    """Fill in the plane, facing the camera, if the points are flat and spread widely enough to fix it."""
    nx, ny, nz, across, along = fit_plane(sums)
    noise_m = 0.02 + 0.0005 * z
    if across < noise_m**2 and along > 12 * across:
        offset = (nx * sums[1] + ny * sums[2] + nz * sums[3]) / sums[0]
        sign = -1.0 if offset > 0 else 1.0
        plane[0], plane[1], plane[2], plane[3] = sign * nx, sign * ny, sign * nz, sign * offset
        plane[4] = 2 * noise_m


@njit(cache=True, nogil=True)
def _paint(
    pixels: np.ndarray,
    depth: np.ndarray,
    matrix: np.ndarray,
    slots: np.ndarray,
    planes: np.ndarray,
    colours: np.ndarray,
) -> None:
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            if depth[v, u]:
                z = depth[v, u] / DEPTH_UNITS_PER_M
                x, y = (u - matrix[0, 2]) * z / matrix[0, 0], (v - matrix[1, 2]) * z / matrix[1, 1]
                row, column = cell_of(slots, x, y, z)
                k = slots[row, column] if row >= 0 else 0
                if abs(planes[k, 0] * x + planes[k, 1] * y + planes[k, 2] * z - planes[k, 3]) < planes[k, 4]:
                    for j in range(3):
                        pixels[v, u, j] = colours[k, j]
