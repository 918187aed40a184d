"""From single views to a result: what the commands and the guided node share."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from depthrig.calibrate.board import Board, SpoiledView
from depthrig.calibrate.cloud_corners import Pattern, find_pattern
from depthrig.calibrate.extrinsic import Extrinsic, Sighting, solve_extrinsic
from depthrig.calibrate.image_corners import find_corners
from depthrig.calibrate.lens import Lens, solve_lens
from depthrig.calibrate.pose import rms_px, solve_pnp
from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError

MAX_SQUARE_ERROR = 0.03
PICTURE_PX = 280
_OTHER_SIZES = 1.22 ** np.array([1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6, 7, -7])


@dataclass(eq=False)
class View:
    """One placing of the board, and what each sensor made of it."""

    name: str
    size: tuple[int, int] = (0, 0)
    picture: np.ndarray | None = None  # grey: a square around the board, or else the whole image
    picture_from_image: np.ndarray = field(default_factory=lambda: np.eye(2, 3))
    corners: np.ndarray | None = None
    pattern: Pattern | None = None
    directions: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # a sample of the LiDAR's view
    fault: str = ""  # why a sensor's data is of no use
    misfit: str = ""  # why the last solution left the view out
    residuals_px: np.ndarray | None = None
    held_out_px: float | None = None

    @property
    def reason(self) -> str:
        return self.fault or self.misfit


def view_image(name: str, grey: np.ndarray, board: Board) -> View:
    view = View(name, (grey.shape[1], grey.shape[0]))
    try:
        view.corners = find_corners(grey, board)
        centre, side = view.corners.mean(axis=0), 1.7 * float(np.ptp(view.corners, axis=0).max())
    except SpoiledView as error:
        view.fault = str(error)
        centre, side = np.array(view.size) / 2, max(view.size)
    zoom = PICTURE_PX / side
    view.picture_from_image = np.column_stack([zoom * np.eye(2), PICTURE_PX / 2 - zoom * centre])
    view.picture = cv2.warpAffine(grey, view.picture_from_image, (PICTURE_PX, PICTURE_PX))
    return view


def board_position(corners: np.ndarray, camera: Camera, board: Board) -> np.ndarray:
    """The board's centre in the camera's frame, in metres. Raises SpoiledView."""
    camera_from_board = solve_pnp(board.corners, camera.unproject(corners))
    if camera_from_board is None:
        raise SpoiledView("camera: the board lies where the lens model does not hold")
    return camera_from_board[:3, 3]


def add_cloud(view: View, cloud: np.ndarray, camera: Camera, board: Board) -> None:
    """Look for the board in the (N, 4) cloud of a view whose image shows it."""
    assert view.corners is not None
    sample = cloud[:: len(cloud) // 200 + 1, :3].astype(float)
    view.directions = sample[np.isfinite(sample).all(axis=1) & sample.any(axis=1)]
    try:
        distance_m = float(np.linalg.norm(board_position(view.corners, camera, board)))
        view.pattern, view.fault = find_pattern(cloud, board, distance_m), ""
    except SpoiledView as error:
        view.fault = str(error)


def check_other_sizes(view: View, cloud: np.ndarray, camera: Camera, board: Board) -> None:
    """Refuse if a cloud with no board of the given size holds one of another size."""
    assert view.corners is not None
    for factor in _OTHER_SIZES:
        other, pattern = replace(board, square_m=board.square_m * factor), None
        with contextlib.suppress(SpoiledView):
            distance_m = float(np.linalg.norm(board_position(view.corners, camera, other)))
            pattern = find_pattern(cloud, other, distance_m)
        if pattern:
            check_square([pattern], board)
            return


def check_square(patterns: list[Pattern], board: Board) -> float:
    """The size of the squares as the LiDAR measures it, or a refusal if the given size is another."""
    square_m = float(np.median([pattern.board.square_m for pattern in patterns]))
    if abs(square_m / board.square_m - 1) > MAX_SQUARE_ERROR:
        raise DepthrigError(
            f"the LiDAR measures squares of {square_m:.3f} m, but the square size given is"
            f" {board.square_m:g} m; measure the printed board and give that size"
        )
    return square_m


def lens_from_views(views: list[View], board: Board, model: str = "auto") -> tuple[Camera, dict[str, Any]]:
    """The lens and its evidence. Notes each view's errors and verdict on it."""
    usable = [view for view in views if not view.fault]
    size = usable[0].size if usable else (0, 0)
    lens = solve_lens(np.array([view.corners for view in usable]), size, board, model)
    why = "camera: its corners fit {:.1f} px off; the board was bent or moving, or the lens is another"
    evidence = _evidence(views, usable, lens, board, why)
    return lens.camera, evidence | {"focal_uncertainty_px": _rounded(lens.focal_uncertainty_px)}


def extrinsic_from_views(
    views: list[View], camera: Camera, board: Board
) -> tuple[np.ndarray, dict[str, Any]]:
    """camera_from_lidar and its evidence. Notes each view's errors and verdict on it."""
    found = [(v, v.corners, v.pattern) for v in views if v.corners is not None and v.pattern and not v.fault]
    usable = [view for view, _, _ in found]
    square_m = check_square([pattern for _, _, pattern in found], board) if found else 0.0
    sightings = [Sighting(corners, pattern.corners, pattern.corner_errors) for _, corners, pattern in found]
    directions = np.vstack([np.empty((0, 3)), *(view.directions for view in usable)])
    result = solve_extrinsic(sightings, camera, board, directions)
    why = "camera and LiDAR: they place the board {:.1f} px apart; it moved between the two"
    return result.camera_from_lidar, _evidence(views, usable, result, board, why) | {
        "uncertainty_deg": _rounded(result.uncertainty_deg),
        "uncertainty_m": _rounded(result.uncertainty_m),
        "measured_square_m": _rounded(square_m),
    }


def _evidence(
    views: list[View], usable: list[View], result: Lens | Extrinsic, board: Board, why: str
) -> dict[str, Any]:
    error_px = rms_px(result.residuals_px)
    for index, view in enumerate(usable):
        view.residuals_px, view.held_out_px = result.residuals_px[index], float(result.held_out_px[index])
        view.misfit = "" if result.used[index] else why.format(error_px[index])
    return {
        "board": str(board),
        "square_m": board.square_m,
        "views_used": [view.name for view in views if not view.reason],
        "views_rejected": {view.name: view.reason for view in views if view.reason},
        "rms_px": _rounded(np.sqrt(np.mean(error_px[result.used] ** 2))),
        "held_out_px": _rounded(np.sqrt(np.mean(result.held_out_px[result.used] ** 2))),
        "uncertainty_px": _rounded(result.uncertainty_px),
    }


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
