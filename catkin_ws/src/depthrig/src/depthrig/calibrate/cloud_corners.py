"""Find a chessboard's corners in a LiDAR cloud, by fitting the pattern to the reflectivity.

The size of the squares is fitted too. The corners' directions from the LiDAR therefore depend neither on the
size that the user gave nor on an offset in range, and the two sizes can be compared afterwards.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthrig.calibrate.board import Board, SpoiledView
from depthrig.calibrate.cloud_search import PLANE_GATE_M, flatten, plane_frame, propose, slide, thin, within
from depthrig.core.transforms import transform

MAX_BASELINE_M = 2.0
MIN_POINTS = 100
_FIT_POINTS = 40_000
_RIM_SQUARES = 0.3  # Beams this near the pattern's edge also light the margin, a hand or the background.
_MIN_CORRELATION, _GOOD_CORRELATION, _SURE_CORRELATION = 0.6, 0.82, 0.92
_MORE_TRIES = 16  # after the first fit that is good but not sure
_MIN_COVERAGE = 0.8


@dataclass(frozen=True, eq=False)
class Pattern:
    """A board as the LiDAR sees it."""

    board: Board  # with the size of square that was measured
    lidar_from_board: np.ndarray
    covariance: np.ndarray  # 4 x 4: x and y in squares, roll in radians, relative size
    xyz: np.ndarray  # (N, 3), the points on the pattern, flattened onto its plane
    shade: np.ndarray  # (N,), their reflectivity, from 0 on dark squares to 1 on light ones
    correlation: float  # between the shades and the fitted chequer

    @property
    def corners(self) -> np.ndarray:
        return transform(self.lidar_from_board, self.board.corners)

    @property
    def corner_errors(self) -> np.ndarray:
        """(4, corners, 3): how far each of four independent errors of one sigma moves the corners."""
        x, y, z = self.board.corners.T
        side = z + self.board.square_m
        moves = np.array([[side, z, z], [z, side, z], [-y, x, z], [x, y, z]]).transpose(0, 2, 1)
        factors = np.linalg.cholesky(self.covariance).T
        return np.tensordot(factors, moves, 1) @ self.lidar_from_board[:3, :3].T


def find_pattern(cloud: np.ndarray, board: Board, distance_m: float) -> Pattern:
    """Find the board in an (N, 4) cloud, given its distance from the camera. Raises SpoiledView."""
    points = _shell(cloud, distance_m, MAX_BASELINE_M + board.square_m * float(board.half_size.max()))
    if points.shape[1] < MIN_POINTS:
        raise SpoiledView(f"LiDAR: almost no points lie near the board's distance, {distance_m:.1f} m")
    if not np.ptp(points[3]):
        raise SpoiledView("LiDAR: the cloud has no reflectivity")
    best, partial, tries = None, None, 0
    for lidar_from_board in propose(points, board):
        try:
            pattern = _fit(points, board, lidar_from_board)
        except SpoiledView as error:
            pattern, partial = None, error
        if pattern and (best is None or pattern.correlation > best.correlation):
            best = pattern
        tries += best is not None and best.correlation > _GOOD_CORRELATION
        if best and (best.correlation > _SURE_CORRELATION or tries > _MORE_TRIES):
            break
    if best:
        return best
    raise partial or SpoiledView(
        f"LiDAR: no chequer pattern shows near {distance_m:.1f} m; the board is absent, moving or out of view"
    )


def _shell(cloud: np.ndarray, distance_m: float, half_width_m: float) -> np.ndarray:
    """The (4, N) points at about this range. No-echo points, zero or NaN, fall outside."""
    range_m2 = np.einsum("ij,ij->i", cloud[:, :3], cloud[:, :3])
    inside = (range_m2 > max(distance_m - half_width_m, 0.2) ** 2) & (
        range_m2 < (distance_m + half_width_m) ** 2
    )
    points = cloud.take(np.flatnonzero(inside), axis=0).T.copy()
    points[3] = np.nan_to_num(points[3], posinf=0, neginf=0)
    return points


def _fit(points: np.ndarray, given: Board, lidar_from_board: np.ndarray) -> Pattern | None:
    """Alternate between the plane and the pattern in it. None if no chessboard is here."""
    radius_m = 1.45 * given.square_m * float(np.linalg.norm(given.half_size))
    nearby = within(points, lidar_from_board[:3, 3], radius_m)
    board, blur = given, np.array([0.2, 0.2])
    for stage, (limit, steps) in enumerate(((2000, 6), (_FIT_POINTS, 2), (_FIT_POINTS, 2))):
        sample = thin(nearby, limit)
        xy, behind_m = flatten(sample, lidar_from_board)
        inside = (np.abs(xy) / board.square_m < board.half_size[:, None] - _RIM_SQUARES).all(axis=0)
        sample = sample[:, inside & (np.abs(behind_m) < 2 * PLANE_GATE_M)]
        if sample.shape[1] < MIN_POINTS / 2:
            return None
        lowest, dark, light, highest = np.percentile(sample[3], [1, 15, 85, 99])
        if light <= dark:
            return None
        shade = (np.clip(sample[3], lowest, highest) - dark) / (light - dark)
        lidar_from_board = _fit_plane(sample, shade, lidar_from_board)
        xy = flatten(sample, lidar_from_board)[0]
        fitted = _fit_chequer(xy / board.square_m, shade, board, blur, steps)
        if fitted is None:
            return None
        (x, y, roll, size), blur, covariance, model = fitted
        flat = transform(lidar_from_board, np.column_stack([*xy, np.zeros(len(shade))]))
        lidar_from_board = slide(lidar_from_board, x * board.square_m, y * board.square_m, roll)
        board = replace(board, square_m=board.square_m * size)
        if not 0.75 < board.square_m / given.square_m < 1.33:
            return None
        if stage == 0:
            lidar_from_board = _recentre(thin(nearby, 4000), board, lidar_from_board, dark, light)
    squares = flatten(sample, lidar_from_board)[0] / board.square_m
    correlation = float(np.corrcoef(model, shade)[0, 1])
    # Sampled on a few rings, stripes or a misplaced chequer can pass for a poor chequer.
    filled = np.histogram2d(squares[0], squares[1], (6 * board.half_size).astype(int))[0] > 0
    if filled.mean() < 0.7 and correlation < _GOOD_CORRELATION:
        return None
    _check_whole(squares, shade, model, board)
    return Pattern(board, lidar_from_board, covariance, flat, shade, correlation)


def _recentre(
    points: np.ndarray, board: Board, lidar_from_board: np.ndarray, dark: float, light: float
) -> np.ndarray:
    """A chequer fits nearly as well a square or two aside. Take the shift that covers most of it."""
    xy, behind_m = flatten(points, lidar_from_board)
    on_plane = np.abs(behind_m) < 2 * PLANE_GATE_M
    edges = [np.arange(-half - 2, half + 3) * board.square_m for half in board.half_size]
    shade = np.clip((points[3, on_plane] - dark) / (light - dark), 0, 1) - 0.5
    model = np.sin(np.pi * (xy[:, on_plane] / board.square_m + board.half_size[:, None])).prod(axis=0)
    agreement, weight = (
        np.lib.stride_tricks.sliding_window_view(
            np.histogram2d(xy[0, on_plane], xy[1, on_plane], edges, weights=values)[0],
            (board.columns + 1, board.rows + 1),
        ).sum(axis=(2, 3))
        for values in (shade * model, np.abs(model))
    )
    # A point counts for a shift only if it agrees at least half as well as those on the pattern do.
    usual = agreement[2, 2] / (weight[2, 2] + 1e-9)
    scores = (agreement - usual / 2 * weight) * np.sign(usual)
    x, y = np.array(np.unravel_index(scores.argmax(), scores.shape)) - 2
    return slide(lidar_from_board, x * board.square_m, y * board.square_m, 0)


def _fit_plane(points: np.ndarray, shade: np.ndarray, lidar_from_board: np.ndarray) -> np.ndarray:
    """Move the board onto the plane of its light squares.

    The error is in range alone, and on a plane 1 / range is linear in the ray's direction. Dark squares
    return late or early, so darkness has a term of its own.
    """
    range_m = np.linalg.norm(points[:3].astype(float), axis=0)
    design = np.vstack([points[:3] / range_m, 1 - shade])
    weight = np.ones(len(shade))
    for _ in range(3):
        solution = np.linalg.lstsq((design * weight) @ design.T, design @ (weight / range_m), rcond=None)[0]
        miss = np.abs(solution @ design - 1 / range_m)
        weight = 1 / (1 + (miss / (5 * miss.mean() + 1e-12)) ** 4)
    origin = lidar_from_board[:3, 3]
    return plane_frame(solution[:3], origin / (solution[:3] @ origin), lidar_from_board[:3, 0])


def _fit_chequer(
    squares: np.ndarray, shade: np.ndarray, board: Board, blur: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """Gauss-Newton fit of a blurred chequer to the shades at (2, N) positions, which are in squares.

    Returns (x, y, roll, size), the blur along each axis, the covariance, and the model's shade at each point
    less its mean; or None if the model explains too little.
    """
    position = (squares[0] + 1j * squares[1]).astype(np.complex64)
    centre, turn = 0j, 1 + 0j  # The pattern's own coordinates are (position - centre) / turn.
    rows = np.ones((8, len(shade)), np.float32)
    for _ in range(steps):
        own = (position - np.complex64(centre)) * np.complex64(1 / turn)
        x, y = own.real, own.imag
        angle = (np.array([x, y]) + board.half_size[:, None].astype(np.float32)) * np.float32(np.pi)
        width = blur[:, None].astype(np.float32)
        ramp = np.sin(angle) / (np.pi * width)
        wave = np.tanh(ramp)
        slope = (1 - wave**2) * wave[::-1]
        along_x, along_y = slope * np.cos(angle) / width
        rows[:4] = -along_x, -along_y, along_x * y - along_y * x, -along_x * x - along_y * y
        rows[4:6], rows[6] = -slope * ramp, wave[0] * wave[1]
        model = rows[6] - rows[6].mean()
        gain = float(model @ shade) / (float(model @ model) + 1e-9)
        if abs(gain) < 0.05:
            return None
        residual = (shade - shade.mean()) / gain - model
        inverse = np.linalg.inv((rows @ rows.T).astype(float) + 1e-3 * np.eye(8))
        step = inverse @ (rows @ residual.astype(np.float32))
        step[:4] /= max(1, np.abs(step[:4] * [1, 1, 4, 4]).max() / 0.2)
        centre += turn * complex(step[0], step[1])
        turn *= np.exp(complex(step[3], step[2]))
        blur = np.clip(blur * np.exp(np.clip(step[4:6], -0.5, 0.5)), 0.03, 0.5)
    if model.var() < _MIN_CORRELATION**2 * (model.var() + residual.var()):
        return None
    # Noise is greatest on the squares' edges, which carry the information: hence the sandwich form.
    influence = inverse[:4] @ (rows * residual)
    covariance = influence @ influence.T + 1e-12 * np.eye(4)
    return np.array([centre.real, centre.imag, np.angle(turn), abs(turn)]), blur, covariance, model * gain


def _check_whole(squares: np.ndarray, shade: np.ndarray, model: np.ndarray, board: Board) -> None:
    """Unless the pattern shows in all four outer rows, the fit could be a whole square out."""
    if len(shade) < MIN_POINTS:
        raise SpoiledView(f"LiDAR: only {len(shade)} points are on the board; gather longer, or come nearer")
    hull = cv2.convexHull(squares.T.astype(np.float32))
    coverage = cv2.contourArea(hull) / np.prod(2 * (board.half_size - _RIM_SQUARES))
    outer = np.vstack([squares, -squares]) > np.tile(board.half_size - 1, 2)[:, None]
    shows = [
        side.sum() >= 3 and (shade[side] - shade.mean()) @ model[side] > 0.45 * model[side] @ model[side]
        for side in outer
    ]
    if coverage < _MIN_COVERAGE or not all(shows):
        raise SpoiledView("LiDAR: the board is cut off by the edge of the scan, or partly hidden")
