"""Solve the lens from chessboard corners, and say how well it is known.

One bundle adjustment serves the pinhole and the fisheye model. Each view's pose is eliminated from the normal
equations, which leaves a small system and makes leave-one-out errors cheap.
"""

from dataclasses import dataclass

import numpy as np

from depthrig.calibrate.board import Board
from depthrig.calibrate.pose import count_distinct, from_vector, pixel_jacobian, rms_px, solve_pnp
from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError

MIN_VIEWS = 5
MAX_UNCERTAINTY_DEG = 0.3
_MIN_TILT_SPREAD_DEG = 4.0
_MAX_FOCAL_UNCERTAINTY = 0.02
_MAX_ERROR_SQUARES = 0.06
_MIN_OUTLIER_PX = 0.4
_WIDEST_DEG = 70  # A fisheye's last degrees are beyond any pinhole view, so their error does not count.
_COEFFICIENTS = {"plumb_bob": 5, "equidistant": 4}


@dataclass(frozen=True, eq=False)
class Lens:
    """The result and its evidence. Arrays have one entry for each view; bounds hold at 95%."""

    camera: Camera
    used: np.ndarray  # bool
    residuals_px: np.ndarray  # (views, corners, 2)
    held_out_px: np.ndarray  # each view's RMS error under the lens from the other views
    uncertainty_px: float  # bound on the mean projection error over the image, less any turn of the camera
    focal_uncertainty_px: float


def solve_lens(corners: np.ndarray, size: tuple[int, int], board: Board, model: str = "auto") -> Lens:
    """Solve from (views, corners, 2) pixels in images of `size`, or refuse with the remedy.

    `auto` takes plumb_bob unless the fisheye model predicts held-out views clearly better.
    """
    _check_views(corners, board)
    models = ("plumb_bob", "equidistant") if model == "auto" else (model,)
    bundles = [_Bundle(corners, size, board, each) for each in models]
    for bundle in bundles:
        bundle.solve()
    bundle = min(bundles, key=lambda each: each.score())
    _check_views(corners[bundle.used], board)
    lens = Lens(bundle.camera, bundle.used, bundle.residuals(), bundle.held_out(), *bundle.bounds())
    _check_lens(lens, bundle.poses[bundle.used], corners, board)
    return lens


def _check_views(corners: np.ndarray, board: Board) -> None:
    distinct = count_distinct(corners, lambda view, other: board.shift(view, other) > 0.3, MIN_VIEWS)
    if distinct < MIN_VIEWS:
        cause = "too few views" if len(corners) < MIN_VIEWS else "the views are too similar"
        raise DepthrigError(
            f"{cause}: {distinct} distinct, but at least {MIN_VIEWS} are needed;"
            " show the board in each part of the image, tilted differently each time"
        )


def _check_lens(lens: Lens, poses: np.ndarray, corners: np.ndarray, board: Board) -> None:
    error_px = rms_px(lens.residuals_px)
    if not np.median(error_px / [board.square_px(view) for view in corners]) < _MAX_ERROR_SQUARES:
        raise DepthrigError(
            f"no lens fits these views (error {np.median(error_px):.1f} px);"
            " use a flat board and sharp images"
        )
    tilt_deg = np.degrees(np.sqrt(poses[:, :3, 2].var(axis=0).sum()))
    focal_px = lens.camera.focal.mean()
    if tilt_deg < _MIN_TILT_SPREAD_DEG or not lens.focal_uncertainty_px < _MAX_FOCAL_UNCERTAINTY * focal_px:
        raise DepthrigError(
            "the views are too similar to fix the focal length; add close views with the board tilted"
            " by about 30 degrees, in different directions"
        )
    if not lens.uncertainty_px < np.radians(MAX_UNCERTAINTY_DEG) * focal_px:
        raise DepthrigError(
            f"these views fix the lens only to {lens.uncertainty_px:.0f} px;"
            " add close views near the edges and corners of the image"
        )


class _Bundle:
    """`values` is fx, fy, cx, cy and the distortion; `poses` is camera_from_board for each view."""

    def __init__(self, pixels: np.ndarray, size: tuple[int, int], board: Board, model: str) -> None:
        self.pixels, self.size, self.points, self.model = pixels, size, board.corners, model
        self.used = np.ones(len(pixels), bool)
        self.weight = np.ones(pixels.shape[:2])
        starts = []
        for focal in max(size) * np.array([0.3, 0.45, 0.7, 1.1, 1.8, 3.5]):
            self.values = np.array([focal, focal, *(np.array(size) - 1) / 2, *[0] * _COEFFICIENTS[model]])
            poses = [solve_pnp(self.points, rays) for rays in self.camera.unproject(pixels)]
            self.poses = np.array([from_vector(np.eye(6)[5]) if pose is None else pose for pose in poses])
            starts.append((np.mean(np.sqrt(rms_px(self.residuals()))), self.values, self.poses))
        _, self.values, self.poses = min(starts, key=lambda start: start[0])

    @property
    def camera(self) -> Camera:
        return self._camera(self.values)

    def _camera(self, values: np.ndarray) -> Camera:
        fx, fy, cx, cy = values[:4]
        return Camera(*self.size, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), values[4:], self.model)

    def _xyz(self) -> np.ndarray:
        return self.points @ self.poses[:, :3, :3].swapaxes(1, 2) + self.poses[:, None, :3, 3]

    def residuals(self) -> np.ndarray:
        return self.camera.project(self._xyz()) - self.pixels

    def solve(self) -> None:
        """Fit with a Huber loss on each corner, dropping views that fit far worse than the rest."""
        for _ in range(3):
            self._descend()
            distance = np.linalg.norm(self.residuals(), axis=-1)
            error_px = rms_px(self.residuals())
            self.used = error_px <= max(_MIN_OUTLIER_PX, 4 * np.median(error_px))
            self.weight = np.minimum(1, 3 * np.median(distance) / (distance + 1e-12)) + 1e-12
        self._descend()

    def score(self) -> float:
        return float(np.median(self.held_out())) / (0.85 if self.model == "equidistant" else 1)

    def _by_values(self, xyz: np.ndarray) -> np.ndarray:
        """(..., 2, values): how the pixels move with each of the lens's values."""
        nudged = [self._camera(self.values + step).project(xyz) for step in 1e-6 * np.eye(len(self.values))]
        return (np.stack(nudged, axis=-1) - self.camera.project(xyz)[..., None]) / 1e-6

    def _reduce(self) -> tuple[np.ndarray, np.ndarray]:
        """Each view's weighted [Jacobian | residual], less what its pose can absorb; and that pose step."""
        xyz, root = self._xyz(), np.sqrt(self.weight)[..., None, None]
        system = np.concatenate([self._by_values(xyz), self.residuals()[..., None]], axis=-1) * root
        system = system.reshape(len(xyz), -1, system.shape[-1])
        by_pose = (pixel_jacobian(self.camera, xyz) * root).reshape(len(xyz), -1, 6)
        absorbed = np.linalg.pinv(by_pose) @ system
        return system - by_pose @ absorbed, absorbed

    def _cost(self) -> float:
        return float(((self.residuals() ** 2).sum(axis=-1) * self.weight)[self.used].sum())

    def _descend(self) -> None:
        """Levenberg-Marquardt."""
        damping, cost = 1e-4, self._cost()
        for _ in range(40):
            system, absorbed = self._reduce()
            normal = np.einsum("vni,vnj->ij", system[self.used], system[self.used])
            values, poses = self.values, self.poses
            while damping < 1e4:
                damped = normal[:-1, :-1] + damping * np.diag(np.diag(normal)[:-1] + 1e-9)
                step = np.linalg.solve(damped, -normal[:-1, -1])
                self.values = values + step
                self.poses = np.array([from_vector(each) for each in -absorbed @ np.append(step, 1)]) @ poses
                if self.values[:2].min() > 1 and self._xyz()[..., 2].min() > 1e-6 and self._cost() < cost:
                    break
                damping *= 10
            else:
                self.values, self.poses = values, poses
                return
            before, cost, damping = cost, self._cost(), damping / 10
            if before - cost < 1e-5 * before:
                return

    def _left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each view's reduced system, and the change in `values` if that view is left out."""
        system = self._reduce()[0]
        normal = system.swapaxes(1, 2) @ system * self.used[:, None, None]
        others = normal.sum(axis=0) - normal
        return system, -(_inverse(others[:, :-1, :-1]) @ others[:, :-1, -1:])[..., 0]

    def held_out(self) -> np.ndarray:
        system, steps = self._left_out()
        residual = (system[..., :-1] @ steps[..., None])[..., 0] + system[..., -1]
        return rms_px(residual.reshape(self.pixels.shape) / np.sqrt(self.weight)[..., None])

    def bounds(self) -> tuple[float, float]:
        """The bounds of `Lens`. The jackknife over views adds what a bent board does to a whole view."""
        system, steps = self._left_out()
        rows = system[self.used].reshape(-1, system.shape[-1])
        variance = (rows[:, -1] ** 2).sum() / (len(rows) - 6 * self.used.sum() - len(self.values))
        independent = variance * _inverse(rows[:, :-1].T @ rows[:, :-1])
        jackknife = np.cov(steps[self.used].T, bias=True) * (self.used.sum() - 1)
        pixels = (np.indices((16, 12)).reshape(2, -1).T + 0.5) / (16, 12) * self.size
        rays = self.camera.unproject(pixels)
        rays = rays[np.linalg.norm(self.camera.project(rays) - pixels, axis=1) < 0.1]
        rays = rays[np.linalg.norm(rays, axis=1) < 1 / np.cos(np.radians(_WIDEST_DEG))]
        if not len(rays):
            return np.inf, np.inf
        by_values = self._by_values(rays).reshape(-1, len(self.values))
        by_turn = pixel_jacobian(self.camera, rays)[..., :3].reshape(-1, 3)
        by_values -= by_turn @ np.linalg.pinv(by_turn) @ by_values
        rng, bounds = np.random.default_rng(0), []
        for covariance in (independent, jackknife):
            errors = rng.multivariate_normal(0 * self.values, covariance, 500, "ignore", method="eigh")
            moved = np.linalg.norm((errors @ by_values.T).reshape(len(errors), -1, 2), axis=-1).mean(axis=1)
            bounds.append(np.quantile([moved, np.abs(errors[:, 0])], 0.95, axis=1))
        overall, focal = np.max(bounds, axis=0).tolist()
        return overall, focal


def _inverse(normal: np.ndarray) -> np.ndarray:
    """Invert normal equations whose unknowns differ in scale by many orders."""
    scale = 1 / np.sqrt(np.diagonal(normal, axis1=-2, axis2=-1) + 1e-30)
    scales = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(normal * scales + 1e-12 * np.eye(normal.shape[-1])) * scales
