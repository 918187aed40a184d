"""Find a chessboard's inner corners in an image, down to squares of 5 px, with or without a margin.

A corner is a saddle of the blurred image. Saddles are grown into a grid, coarse images first. The pattern is
point-symmetric about each corner, so the saddle's position is not moved by blur, gamma or blooming.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from depthrig.calibrate.board import MIN_CORNERS, Board, SpoiledView

_SMALLEST_LEVEL_PX = 200
_MAX_SADDLES = 3000
_MAX_SEEDS = 600
_MIN_RESPONSE = 9.0  # a contrast of about 5 grey levels
_RING = np.exp(2j * np.pi * np.arange(16) / 16)
_RING_RADIUS_PX = 2.8


@dataclass(frozen=True)
class _Saddles:
    """Positions are complex pixels, u + iv. A phase changes sign from one corner to the next."""

    position: np.ndarray
    phase: np.ndarray


def find_corners(image: np.ndarray, board: Board) -> np.ndarray:
    """Return the (rows * columns, 2) pixels of `board.corners`, up to one of `board.turns`.

    `image` is 8-bit, grey or BGR. Raises SpoiledView if it does not show the whole board.
    """
    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if min(grey.shape) < 16:
        raise SpoiledView("camera: no chessboard fits in so small an image")
    levels = [grey]
    while min(levels[-1].shape) >= 2 * _SMALLEST_LEVEL_PX:
        levels.append(cv2.pyrDown(levels[-1]))
    largest = np.empty((0, 0), complex)
    for level in reversed(range(len(levels))):
        for coarse in _grids(_find_saddles(levels[level])):
            grid = coarse * 2**level
            if sorted(grid.shape) == sorted((board.rows, board.columns)):
                corners = _refine(grey, _facing(grid, board))
                if corners is not None:
                    return corners
            largest = max(largest, grid, key=np.size)
    raise SpoiledView(f"camera: {_explain(largest, grey.shape, board)}")


def _find_saddles(grey: np.ndarray) -> _Saddles:
    """Peaks of the Hessian's negative determinant whose surroundings go light, dark, light, dark."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (7, 7), 1.0)
    xx, yy, xy = (cv2.Sobel(smooth, cv2.CV_32F, dx, dy) for dx, dy in ((2, 0), (0, 2), (1, 1)))
    response = cv2.subtract(cv2.multiply(xy, xy, dst=xy), cv2.multiply(xx, yy, dst=xx), dst=xy)
    highest = np.maximum(cv2.dilate(response, np.ones((5, 5), np.uint8), dst=xx), _MIN_RESPONSE, out=xx)
    peaks = np.flatnonzero(response >= highest)
    peaks = peaks[np.argsort(-response.ravel()[peaks])[: 5 * _MAX_SADDLES]]
    v, u = np.divmod(peaks, grey.shape[1])
    inside = (u > 2) & (v > 2) & (u < grey.shape[1] - 3) & (v < grey.shape[0] - 3)
    u, v = u[inside], v[inside]
    if not len(u):
        return _Saddles(np.empty(0, complex), np.empty(0, complex))

    def vertex(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return 0.5 * (after - before) / (2 * response[v, u] - before - after + 1e-3)

    position = u + vertex(response[v, u - 1], response[v, u + 1])
    position = position + 1j * (v + vertex(response[v - 1, u], response[v + 1, u]))
    ring = (position[:, None] + _RING_RADIUS_PX * _RING).astype(np.complex64)
    samples = cv2.remap(smooth, ring.real.copy(), ring.imag.copy(), cv2.INTER_LINEAR)
    harmonics = np.fft.rfft(samples)
    lopsided = np.hypot(np.abs(harmonics[:, 1]), np.abs(harmonics[:, 3]))
    keep = np.flatnonzero(np.abs(harmonics[:, 2]) > 1.6 * lopsided)[:_MAX_SADDLES]
    return _Saddles(position[keep], harmonics[keep, 2])


def _grids(saddles: _Saddles) -> list[np.ndarray]:
    """Every grid of saddles, as complex pixels."""
    grids = []
    free = np.ones(len(saddles.position), bool)
    for seed in _seeds(saddles):
        if free[seed].all():
            grid = _grow(saddles, seed)
            if min(grid.shape) >= MIN_CORNERS - 1 and grid.size >= 8:
                free[grid] = False
                grids.append(saddles.position[grid])
    return grids


def _alternate(phase: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether two saddles have opposite colours and a similar contrast."""
    return (phase * other.conj()).real < -0.25 * np.maximum(np.abs(phase), np.abs(other)) ** 2


def _seeds(saddles: _Saddles) -> np.ndarray:
    """(N, 2, 2) indices of single squares, from saddles that have a pair of neighbours along two lines."""
    position, phase = saddles.position, saddles.phase
    if len(position) < 9:
        return np.empty((0, 2, 2), int)
    points = position.astype(np.complex64).view(np.float32).reshape(-1, 2)
    nearest = cv2.batchDistance(points, points, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=min(13, len(points)))
    near = nearest[1][:, 1:]
    step = position[near] - position[:, None]
    opposite = _alternate(phase[:, None], phase[near])
    mirrored = np.abs(step[:, :, None] + step[:, None, :]) < 0.3 * np.abs(step)[:, :, None]
    on_line = opposite & (mirrored & opposite[:, None, :]).any(axis=2)
    each = np.arange(len(position))
    first = on_line.argmax(axis=1)
    across = on_line & (np.abs(np.sin(np.angle(step * step[each, first, None].conj()))) > 0.5)
    second = across.argmax(axis=1)
    miss = np.abs(step - (step[each, first] + step[each, second])[:, None])
    good = across.any(axis=1) & (miss.min(axis=1) < 0.3 * np.abs(step[each, first]))
    squares = np.column_stack([each, near[each, first], near[each, second], near[each, miss.argmin(axis=1)]])
    return squares[good][:_MAX_SEEDS].reshape(-1, 2, 2)


def _grow(saddles: _Saddles, grid: np.ndarray) -> np.ndarray:
    """Add whole rows to each side in turn, until no side takes one."""
    refused = 0
    while refused < 4:
        rows = saddles.position[grid[-3:]]
        step = rows[-1] - rows[-2]
        if len(rows) == 3:  # Perspective shrinks each step by about the same ratio.
            step = step * np.abs(step) / np.abs(rows[1] - rows[0])
        miss = np.abs((rows[-1] + step)[:, None] - saddles.position)
        row = miss.argmin(axis=1)
        reach = 0.3 * np.minimum(np.abs(step), np.abs(np.gradient(rows[-1])))
        fits = (miss.min(axis=1) < reach) & _alternate(saddles.phase[row], saddles.phase[grid[-1]])
        if fits.all() and not set(row.tolist()) & set(grid.ravel().tolist()):
            grid, refused = np.vstack([grid, row]), 0
        else:
            grid, refused = grid.T[::-1], refused + 1
    return grid


def _facing(grid: np.ndarray, board: Board) -> np.ndarray:
    """Order a grid as the board is seen from its front."""
    if grid.shape != (board.rows, board.columns):
        grid = grid.T
    along, down = grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]
    return grid if (along.conjugate() * down).imag > 0 else grid[::-1]


def _refine(grey: np.ndarray, grid: np.ndarray) -> np.ndarray | None:
    """Newton steps to where the Gaussian-blurred image has no slope; None if a corner is no true saddle.

    The kernels are evaluated at the sub-pixel position, so no interpolation pulls corners towards pixels.
    """
    side = np.minimum(np.abs(np.gradient(grid, axis=0)), np.abs(np.gradient(grid, axis=1))).ravel()
    start = np.column_stack([grid.real.ravel(), grid.imag.ravel()])
    last = np.array(grey.shape[::-1]) - 1
    to_border = np.minimum(start, last - start).min(axis=1)
    sigma = np.clip(np.minimum(0.2 * side, to_border / 3), 1.2, 4.0)[:, None, None]
    reach = int(4.5 * sigma.max()) + 2
    taps = np.rint(start).astype(int)[:, :, None] + np.arange(-reach, reach + 1)
    u, v = np.clip(taps, 0, last[:, None]).transpose(1, 0, 2)
    patches = grey[v[:, :, None], u[:, None, :]].astype(float)
    patches -= patches.mean(axis=(1, 2), keepdims=True)
    corners = start.copy()
    for _ in range(5):
        offset = (taps - corners[:, :, None]) / sigma
        kernels = np.exp(-0.5 * offset**2)[..., None] * np.stack([offset**0, offset, offset**2 - 1], axis=-1)
        d = kernels[:, 1].transpose(0, 2, 1) @ patches @ kernels[:, 0]  # d[:, i, j] = d^(i+j) / dv^i du^j
        du, dv, duu, dvv, duv = d[:, 0, 1], d[:, 1, 0], d[:, 0, 2], d[:, 2, 0], d[:, 1, 1]
        determinant = duu * dvv - duv**2
        if (determinant >= 0).any():
            return None
        step = np.column_stack([duv * dv - dvv * du, duv * du - duu * dv]) / determinant[:, None]
        corners += np.clip(step, -0.5, 0.5) * sigma[:, 0]
    return corners if (np.linalg.norm(corners - start, axis=1) < 0.3 * side).all() else None


def _explain(grid: np.ndarray, shape: tuple[int, ...], board: Board) -> str:
    if grid.size < min(12, board.rows * board.columns / 2):
        return "no chessboard is in the image"
    short, long = sorted(grid.shape)
    seen = f"{long}x{short}" if board.columns >= board.rows else f"{short}x{long}"
    if sorted((board.rows, board.columns)) == [short, long]:
        return "the board is blurred, or glare hides a corner"
    beyond = np.concatenate([2 * side[0] - side[1] for side in (grid, grid[::-1], grid.T, grid.T[::-1])])
    to_border = np.min([beyond.real, beyond.imag, shape[1] - beyond.real, shape[0] - beyond.imag])
    if grid.size < board.rows * board.columns and to_border < 6:
        return f"the board is cut off by the edge of the image ({seen} of {board} inner corners show)"
    return f"the board shows {seen} inner corners, not {board}: it is partly hidden, or the count is wrong"
