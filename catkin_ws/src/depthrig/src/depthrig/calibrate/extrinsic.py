"""Solve camera_from_lidar from the corners that both sensors found, and say how well it is known.

A view's corners do not err independently: the LiDAR misplaces the whole pattern, and a hand sways. So each
view counts as four measurements, weighted by their own covariance: the pattern's shift in u and v, its roll,
and its size in the image, which sets the LiDAR's range against the board's known squares.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from depthrig.calibrate.board import Board
from depthrig.calibrate.pose import count_distinct, from_vector, pixel_jacobian, rms_px, solve_pnp
from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.core.transforms import transform

MIN_VIEWS = 5
NEAR_M, FAR_M = 5.0, 50.0
MAX_UNCERTAINTY_DEG = 0.75
_MIN_SPREAD_DEG = 3.0
_MIN_MOVE_M = 0.005
_RANGE_ACCURACY_M = 0.01
_MAX_FOCAL_ERROR = 0.015
_MAX_PAIRS = 40


@dataclass(frozen=True, eq=False)
class Sighting:
    """One board's corners in both sensors. Their orders may differ by one of the board's turns."""

    pixels: np.ndarray  # (corners, 2)
    xyz: np.ndarray  # (corners, 3), LiDAR frame
    xyz_errors: np.ndarray  # (K, corners, 3): the effect of each of K independent errors of one sigma


@dataclass(frozen=True, eq=False)
class Extrinsic:
    """The result and its evidence. Arrays have one entry for each sighting; bounds hold at 95%."""

    camera_from_lidar: np.ndarray
    used: np.ndarray  # bool
    residuals_px: np.ndarray  # (views, corners, 2): projected LiDAR corners less the image's
    held_out_px: np.ndarray  # each view's RMS error under the solution from the other views
    uncertainty_px: float  # bound on the mean projection error at NEAR_M to FAR_M
    uncertainty_deg: float
    uncertainty_m: float


def solve_extrinsic(
    sightings: list[Sighting], camera: Camera, board: Board, field: np.ndarray | None = None
) -> Extrinsic:
    """Solve with no initial guess, or refuse with the remedy.

    `field` is (N, 3) LiDAR points whose directions sample its view; the uncertainty is stated over those that
    the camera sees. Without it, it is stated over the directions of the boards.
    """
    _check_count(len(sightings))
    xyz = np.array([sighting.xyz for sighting in sightings])
    _check_spread(xyz, board)
    camera_from_lidar, pixels = _initial_guess(xyz, np.array([s.pixels for s in sightings]), camera, board)
    problem = _Problem(camera, board, xyz, pixels, np.array([s.xyz_errors for s in sightings]))
    floor_px = _MIN_MOVE_M * camera.focal.mean() / np.linalg.norm(xyz.mean(axis=1), axis=1)
    error_px = rms_px(problem.residuals(camera_from_lidar))
    for _ in range(4):
        used = error_px < np.maximum(floor_px, 4.5 * np.median(error_px))
        _check_count(int(used.sum()))
        fit = problem.refine(camera_from_lidar, used)
        camera_from_lidar = fit.camera_from_lidar
        error_px = problem.comparable_errors(camera_from_lidar, used)
    _check_spread(xyz[used], board)
    if np.median(error_px / floor_px) * _MIN_MOVE_M > 0.25 * board.square_m:
        raise DepthrigError(
            f"the views disagree by {np.median(error_px):.1f} px; hold the board still, check that each image"
            " goes with its cloud, and check the lens calibration"
        )
    problem.check_focal(fit, used)
    directions = xyz.reshape(-1, 3) if field is None else np.vstack([field, xyz.mean(axis=1)])
    bounds = _bounds(fit, camera, directions)
    if bounds[0] > np.radians(MAX_UNCERTAINTY_DEG) * camera.focal.mean():
        raise DepthrigError(
            f"these views fix the result only to {bounds[0]:.0f} px;"
            " add views to the left and right, near and far"
        )
    return Extrinsic(
        camera_from_lidar, used, problem.residuals(camera_from_lidar), problem.held_out(fit), *bounds
    )


def _check_count(count: int) -> None:
    if count < MIN_VIEWS:
        raise DepthrigError(
            f"too few views: {count} usable, but at least {MIN_VIEWS} are needed; capture more, in new places"
        )


def _check_spread(xyz: np.ndarray, board: Board) -> None:
    centres = xyz.mean(axis=1)
    distinct = count_distinct(centres, lambda a, b: math.dist(a, b) > 2 * board.square_m, MIN_VIEWS)
    bearings = centres / np.linalg.norm(centres, axis=1, keepdims=True)
    spread_deg = np.degrees(np.sqrt(bearings.var(axis=0).sum()))
    if distinct < MIN_VIEWS or spread_deg < _MIN_SPREAD_DEG:
        places = f"{distinct} distinct places, " * (distinct < MIN_VIEWS)
        raise DepthrigError(
            f"the views are too similar ({places}{spread_deg:.1f} degrees apart);"
            " move the board to the left and right, near and far"
        )


def _initial_guess(
    xyz: np.ndarray, pixels: np.ndarray, camera: Camera, board: Board
) -> tuple[np.ndarray, np.ndarray]:
    """Try pairs of views in each turn, and keep what suits the median view.

    Returns camera_from_lidar, and the pixels in the order of the LiDAR's corners.
    """
    outer = [0, board.columns - 1, -board.columns, -1]
    points, rays = xyz[:, outer], camera.unproject(pixels[:, board.turns[:, outer]])
    bearings = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
    pairs = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(len(xyz), 1)))
    guesses = []
    for pair, turns in itertools.product(pairs[:_MAX_PAIRS], np.ndindex(len(board.turns), len(board.turns))):
        guess = solve_pnp(points[pair].reshape(-1, 3), rays[pair, list(turns)].reshape(-1, 3))
        if guess is not None:
            seen = transform(guess, points)
            seen /= np.linalg.norm(seen, axis=-1, keepdims=True)
            miss = np.linalg.norm(seen[:, None] - bearings, axis=-1).mean(axis=-1)
            guesses.append((np.sort(miss.min(axis=1))[len(xyz) // 2 + 1], guess, miss.argmin(axis=1)))
    if not guesses:
        raise DepthrigError("no transform fits any two views; check the lens calibration")
    _, best, turn = min(guesses, key=lambda guess: guess[0])
    return best, np.take_along_axis(pixels, board.turns[turn][..., None], axis=1)


@dataclass(frozen=True, eq=False)
class _Fit:
    camera_from_lidar: np.ndarray
    whiten: np.ndarray  # (views, 4, 2 * corners): residuals to measurements of unit variance; 0 if unused
    jacobian: np.ndarray  # (views, 4, 6), whitened
    residual: np.ndarray  # (views, 4), whitened
    freedom: int


class _Problem:
    def __init__(
        self, camera: Camera, board: Board, xyz: np.ndarray, pixels: np.ndarray, xyz_errors: np.ndarray
    ) -> None:
        self.camera, self.xyz, self.pixels, self.xyz_errors = camera, xyz, pixels, xyz_errors
        u, v = np.moveaxis(pixels - pixels.mean(axis=1, keepdims=True), -1, 0)
        modes = np.array([[u * 0 + 1, u * 0], [u * 0, u * 0 + 1], [-v, u], [u, v]]).transpose(2, 0, 3, 1)
        modes = modes.reshape(len(xyz), 4, -1)
        self.modes = modes / np.linalg.norm(modes, axis=-1, keepdims=True)
        size = np.linalg.norm(modes[:, 3], axis=1)
        centres = xyz.mean(axis=1, keepdims=True)
        enlarged = np.linalg.norm(board.corners) / np.linalg.norm(xyz - centres, axis=(1, 2))
        self.to_given_size = (enlarged - 1)[:, None] * modes[:, 3]
        self.size_variance = (size * _RANGE_ACCURACY_M / np.linalg.norm(centres[:, 0], axis=1)) ** 2
        x, y, _ = board.corners.T
        smooth = np.linalg.qr(np.column_stack([x**0, x, y, x * x, x * y, y * y]))[0]
        rough = pixels - smooth @ (smooth.T @ pixels)
        # The image corners' scatter about a smooth grid. Near boards bend more, so take a low view's.
        self.corner_variance = np.quantile((rough**2).sum(axis=(1, 2)), 0.3) / (2 * (len(x) - 6)) + 1e-8

    def residuals(self, camera_from_lidar: np.ndarray) -> np.ndarray:
        return self.camera.project(transform(camera_from_lidar, self.xyz)) - self.pixels

    def _linearise(self, camera_from_lidar: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        jacobian = pixel_jacobian(self.camera, transform(camera_from_lidar, self.xyz))
        return jacobian.reshape(len(self.xyz), -1, 6), self.residuals(camera_from_lidar).reshape(
            len(self.xyz), -1
        )

    def refine(self, camera_from_lidar: np.ndarray, used: np.ndarray) -> _Fit:
        """Gauss-Newton with a Huber loss on each view."""
        freedom = 4 * int(used.sum()) - 6
        moved = self.xyz[:, None] + self.xyz_errors
        pixels = self.camera.project(transform(camera_from_lidar, np.hstack([self.xyz[:, None], moved])))
        errors = self.modes @ (pixels[:, 1:] - pixels[:, :1]).reshape(
            *moved.shape[:2], self.modes.shape[2]
        ).swapaxes(1, 2)
        known = errors @ errors.swapaxes(1, 2) + self.corner_variance * np.eye(4)
        known[:, 3, 3] += self.size_variance
        for _ in range(8):
            jacobian, residual = self._linearise(camera_from_lidar)
            residual += self.to_given_size
            measured = np.einsum("vij,vj->vi", self.modes, residual)
            covariance = known + _unexplained(known[used], measured[used])
            whiten = np.linalg.inv(np.linalg.cholesky(covariance)) @ self.modes
            distance = np.linalg.norm(np.einsum("vij,vj->vi", whiten, residual), axis=1)
            whiten *= np.sqrt(used * 3 / np.maximum(distance, 3))[:, None, None]
            rows, white = whiten @ jacobian, np.einsum("vij,vj->vi", whiten, residual)
            step = np.linalg.lstsq(rows.reshape(-1, 6), -white.ravel(), rcond=None)[0]
            camera_from_lidar = from_vector(step) @ camera_from_lidar
        return _Fit(camera_from_lidar, whiten, rows, white + rows @ step, freedom)

    def comparable_errors(self, camera_from_lidar: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Each view's RMS error, allowing for a fit that bends towards used views and must predict others."""
        jacobian = self._linearise(camera_from_lidar)[0]
        normal = jacobian.swapaxes(1, 2) @ jacobian
        leverage = np.einsum("vij,ji->v", normal, np.linalg.pinv(normal[used].sum(axis=0))) / 2
        variance = np.where(used, np.maximum(1 - leverage, 0.1), 1 + leverage)
        return rms_px(self.residuals(camera_from_lidar)) / np.sqrt(variance)

    def held_out(self, fit: _Fit) -> np.ndarray:
        normal = fit.jacobian.swapaxes(1, 2) @ fit.jacobian
        pull = fit.jacobian.swapaxes(1, 2) @ fit.residual[..., None]
        steps = np.linalg.solve(normal.sum(axis=0) - normal, pull - pull.sum(axis=0))
        jacobian, residual = self._linearise(fit.camera_from_lidar)
        return rms_px((residual + (jacobian @ steps)[..., 0]).reshape(self.pixels.shape))

    def check_focal(self, fit: _Fit, used: np.ndarray) -> None:
        """Refuse a lens whose focal length the LiDAR contradicts: a shift along z would hide most of it."""
        zoom = fit.whiten @ (self.pixels - self.camera.centre).reshape(len(used), -1, 1)
        rows = np.concatenate([fit.jacobian, zoom], axis=-1).reshape(-1, 7)
        inverse = np.linalg.pinv(rows.T @ rows)
        step = -inverse @ rows.T @ fit.residual.ravel()
        variance = ((fit.residual.ravel() + rows @ step) ** 2).sum() / (fit.freedom - 1)
        if abs(step[6]) > max(_MAX_FOCAL_ERROR, 6 * np.sqrt(inverse[6, 6] * variance)):
            raise DepthrigError(
                f"the LiDAR puts the focal length near {self.camera.focal[0] * (1 + step[6]):.0f} px, not"
                f" {self.camera.focal[0]:.0f}; calibrate the lens again with 'depthrig calibrate intrinsics'"
            )


def _unexplained(known: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The covariance to add to each view's, so that the residuals are no larger than their covariance says.

    It stands for sway, a bent board and errors of the lens. The two shifts share one variance.
    Most of the six degrees of freedom that the fit takes come out of the shifts.
    """
    extra = np.append(0, np.geomspace(1e-5, 1e7, 160))
    added = []
    for pair, fitted in ((slice(0, 2), 5), (slice(2, 3), 0.5), (slice(3, 4), 0.5)):
        variance = np.diagonal(known, axis1=1, axis2=2)[:, pair]
        chi2 = (measured[:, pair] ** 2 / (variance + extra[:, None, None])).sum(axis=(1, 2))
        added += variance.shape[1] * [
            extra[min(np.count_nonzero(chi2 > variance.size - fitted), len(extra) - 1)]
        ]
    return np.diag(added)


def _bounds(fit: _Fit, camera: Camera, directions: np.ndarray) -> tuple[float, float, float]:
    """95% bounds on the mean projection error, the rotation and the translation, by sampling the fit's error.

    The variances were estimated from the same few views, so the samples follow Student's t.
    """
    rng = np.random.default_rng(0)
    rows = fit.jacobian.reshape(-1, 6)
    freedom = max(fit.freedom // 2 - 2, 3)
    errors = rng.multivariate_normal(np.zeros(6), np.linalg.inv(rows.T @ rows), 1000, method="eigh")
    errors /= np.sqrt(rng.chisquare(freedom, (len(errors), 1)) / freedom)
    ranges_m = rng.uniform(NEAR_M, FAR_M, (len(directions), 1))
    xyz = transform(
        fit.camera_from_lidar, directions / np.linalg.norm(directions, axis=1, keepdims=True) * ranges_m
    )
    xyz = xyz[np.hypot(xyz[:, 0], xyz[:, 1]) < camera.max_radius() * xyz[:, 2]]
    xyz = xyz[(np.abs(camera.project(xyz) - camera.centre) < camera.centre).all(axis=1)]
    shifts = pixel_jacobian(camera, rng.permutation(xyz)[:300]) @ errors.T
    samples = [
        np.linalg.norm(shifts, axis=1).mean(axis=0),
        np.degrees(np.linalg.norm(errors[:, :3], axis=1)),
        np.linalg.norm(errors[:, 3:], axis=1),
    ]
    pixels, degrees, metres = np.quantile(samples, 0.95, axis=1).tolist()
    return pixels, degrees, metres
