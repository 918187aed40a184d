"""Propose where a chessboard lies in a whole cloud, with no region, guess or reflectivity scale given.

Points are (4, N) arrays: rows x, y, z and reflectivity. Only the pattern is looked for, never the board's
outline, so a margin, a hand or a wall behind the board changes nothing.
"""

import functools
from collections.abc import Iterator

import cv2
import numpy as np

from depthrig.calibrate.board import Board
from depthrig.core.transforms import rigid

PLANE_GATE_M = 0.07  # a Horizon's range noise, three times over
_MAX_PLACES = 24
_SEARCH_POINTS = 30_000
_PLANE_TRIALS = 48
_MAX_PEAKS = 8
_CELLS_PER_SQUARE = 3
_ROLLS = np.radians(np.arange(0, 180, 5))
_NEIGHBOURS = np.indices((3, 3, 3)).reshape(3, -1) - 1


def thin(points: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` points, spread without a period that could lock onto a scanner's lines."""
    count = points.shape[1]
    if count <= limit:
        return points
    jitter = np.arange(limit) * 0.6180339887 % 1
    return points.take(((np.arange(limit) + jitter) * (count / limit)).astype(int), axis=1)


def within(points: np.ndarray, centre: np.ndarray, radius_m: float) -> np.ndarray:
    offset = points[:3] - centre.astype(np.float32)[:, None]
    return points.take(np.flatnonzero(np.einsum("ij,ij->j", offset, offset) < radius_m**2), axis=1)


def flatten(points: np.ndarray, lidar_from_board: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slide points along their rays onto the board's plane, which removes the range noise.

    Returns their (2, N) positions in that plane, and how far each lay behind it along its ray.
    """
    axes = lidar_from_board[:3, :3].T
    origin = axes @ lidar_from_board[:3, 3]
    local = axes @ points[:3]
    stretch = origin[2] / np.maximum(local[2], 1e-6)
    return local[:2] * stretch - origin[:2, None], (1 - stretch) * np.linalg.norm(local, axis=0)


def plane_frame(normal: np.ndarray, origin: np.ndarray, x_hint: np.ndarray) -> np.ndarray:
    """lidar_from_board for a plane, with z pointing away from the LiDAR and x as near `x_hint` as can be."""
    z = normal * np.sign(normal @ origin) / np.linalg.norm(normal)
    x = x_hint - z * (z @ x_hint)
    x = x / np.linalg.norm(x)
    return rigid(np.column_stack([x, np.cross(z, x), z]), origin)


def slide(lidar_from_board: np.ndarray, x_m: float, y_m: float, roll: float) -> np.ndarray:
    """Move a board within its own plane."""
    cos, sin = np.cos(roll), np.sin(roll)
    return lidar_from_board @ rigid([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], [x_m, y_m, 0])


def propose(points: np.ndarray, board: Board) -> Iterator[np.ndarray]:
    """Yield rough lidar_from_board poses, the likeliest first."""
    sample = thin(points, _SEARCH_POINTS)
    reach_m = _reach(board) * board.square_m
    for place in _places(sample, board):
        around = thin(within(points, place, reach_m), 6000)
        middle = within(around, place, 2.5 * board.square_m)
        plane = _plane(middle)
        if plane is not None:
            yield from _match(around, middle, plane, board)


def _reach(board: Board) -> float:
    """How far, in squares, the pattern can extend from a place near its middle."""
    return 1.6 * float(np.linalg.norm(board.half_size))


def _places(points: np.ndarray, board: Board) -> Iterator[np.ndarray]:
    """Centres of flat neighbourhoods whose reflectivity varies strongly at the scale of two squares."""
    cell_m = 2 * board.square_m
    strides = np.array([1 << 42, 1 << 21, 1])
    keys = strides @ (np.floor(points[:3] / cell_m).astype(np.int64) + (1 << 19))
    cells, owner, count = np.unique(keys, return_inverse=True, return_counts=True)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values) / count

    shade = points[3].astype(float)
    level = mean(shade)
    variance = np.maximum(mean(shade**2) - level**2, 0)
    contrast = np.minimum(variance / (level + 0.1 * np.percentile(shade, 95) + 1e-9) ** 2, 0.6)
    lively = np.flatnonzero((contrast > 0.01) & (count > 2))
    if not len(lively):
        return
    xyz = points[:3].astype(float)
    products = [*xyz, *(xyz[i] * xyz[j] for i in range(3) for j in range(i + 1))]
    moments = np.column_stack([np.ones(len(cells)), *map(mean, products)])[lively] * contrast[lively, None]
    wanted = cells[lively, None] + strides @ _NEIGHBOURS
    found = np.minimum(np.searchsorted(cells[lively], wanted), len(lively) - 1)
    sums = np.einsum("nk,nkm->nm", cells[lively][found] == wanted, moments[found])
    centres = sums[:, 1:4] / sums[:, :1]
    second = (sums[:, 4:] / sums[:, :1])[:, [[0, 1, 3], [1, 2, 4], [3, 4, 5]]]
    thickness_m2 = np.linalg.eigvalsh(second - centres[:, :, None] * centres[:, None, :])[:, 0]
    score = sums[:, 0] / (1 + thickness_m2 / 0.035**2)
    for _ in range(_MAX_PLACES):
        best = score.argmax()
        if score[best] <= 0:
            return
        yield centres[best]
        score[np.linalg.norm(centres - centres[best], axis=1) < 1.5 * cell_m] = 0


def _plane(points: np.ndarray) -> np.ndarray | None:
    """The frame of the plane that holds most of the points, if one does and it is not seen edge-on."""
    xyz = thin(points, 400)[:3].T.astype(float)
    if len(xyz) < 20:
        return None
    a, b, c = xyz[np.random.default_rng(0).integers(len(xyz), size=(3, _PLANE_TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    distance = np.abs(xyz @ normals.T - (a * normals).sum(axis=1))
    cost = np.minimum(distance, 0.6 * PLANE_GATE_M).sum(axis=0) + 1e9 * (~normals.any(axis=1))
    inliers = xyz[distance[:, cost.argmin()] < PLANE_GATE_M]
    origin = inliers.mean(axis=0)
    axes = np.linalg.eigh(np.cov(inliers.T))[1]
    if len(inliers) < 0.5 * len(xyz) or abs(axes[:, 0] @ origin) < 0.25 * np.linalg.norm(origin):
        return None
    return plane_frame(axes[:, 0], origin, axes[:, 2])


def _match(around: np.ndarray, middle: np.ndarray, plane: np.ndarray, board: Board) -> Iterator[np.ndarray]:
    """Correlate the plane's reflectivity with the pattern, at every shift and roll."""
    dark, light = np.percentile(middle[3], [15, 85])
    xy, behind_m = flatten(around, plane)
    size, templates = _templates(board.columns, board.rows)
    cell_m = board.square_m / _CELLS_PER_SQUARE
    near = (np.abs(behind_m) < 1.5 * PLANE_GATE_M) & (np.abs(xy).max(axis=0) < cell_m * size / 2)
    if light <= dark or not near.any():
        return
    column, row = np.rint(xy[:, near] / cell_m).astype(int) % size
    shade = np.clip((2 * around[3, near] - dark - light) / (light - dark), -1, 1)
    total, count = (np.bincount(row * size + column, values, size * size) for values in (shade, None))
    picture = (total / np.maximum(count, 1)).astype(np.float32).reshape(size, size)
    spectrum = cv2.dft(picture)
    scores = np.abs([cv2.idft(cv2.mulSpectrums(spectrum, each, 0, conjB=True)) for each in templates])
    pattern_cells = (board.columns + 1) * (board.rows + 1) * _CELLS_PER_SQUARE**2
    central = np.arange(-2 * _CELLS_PER_SQUARE, 2 * _CELLS_PER_SQUARE)
    filled = np.mean(count.reshape(size, size)[np.ix_(central, central)] > 0)
    least = max(0.14 * size**2 * filled * pattern_cells, 0.6 * scores.max())
    # Between a spinning LiDAR's rings the pattern is unseen, and false peaks rival the true one.
    for _ in range(_MAX_PEAKS if filled < 0.8 else 1):
        roll, row, column = np.unravel_index(scores.argmax(), scores.shape)
        if scores[roll, row, column] < least:
            return
        y_m, x_m = ((np.array([row, column]) + size // 2) % size - size // 2) * cell_m
        yield slide(plane, x_m, y_m, _ROLLS[roll])
        spans = zip((roll, row, column), (1, 2, 2), scores.shape, strict=True)
        scores[np.ix_(*(np.arange(at - reach, at + reach + 1) % end for at, reach, end in spans))] = 0


@functools.lru_cache(maxsize=4)
def _templates(columns: int, rows: int) -> tuple[int, list[np.ndarray]]:
    """The raster's side, and the pattern's spectrum at each roll."""
    board = Board(columns, rows, 1.0)
    size = cv2.getOptimalDFTSize(int(2 * _reach(board) * _CELLS_PER_SQUARE))
    y, x = ((np.indices((size, size)) + size // 2) % size - size // 2) / _CELLS_PER_SQUARE
    spectra = []
    for roll in _ROLLS:
        turned = (x + 1j * y) * np.exp(-1j * roll)
        squares = np.stack([turned.real, turned.imag], axis=-1)
        waves = np.sin(np.pi * (squares + board.half_size)) * (np.abs(squares) < board.half_size)
        spectra.append(cv2.dft(waves.prod(axis=-1).astype(np.float32)))
    return size, spectra
