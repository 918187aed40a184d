"""Each sensor's corner finder, against pictures and clouds that are made here, apart from the simulator."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from depthrig.calibrate.board import Board, SpoiledView
from depthrig.calibrate.cloud_corners import find_pattern
from depthrig.calibrate.image_corners import find_corners
from depthrig.core.errors import DepthrigError


def grid(board):
    """The inner corners in squares, from the pattern's own corner."""
    return np.array([(x + 1, y + 1) for y in range(board.rows) for x in range(board.columns)], float)


def photograph(board, side_px, rng, margin=None, centre=(160, 120)):
    """An image made by warping a drawing and shrinking it, and its true corners."""
    drawing = np.kron(np.indices((board.rows + 1, board.columns + 1)).sum(axis=0) % 2, np.ones((64, 64)))
    pad = 0 if margin is None else margin
    drawing = np.pad(drawing, pad, constant_values=1).astype(np.float32) * 170 + 30
    roll = rng.uniform(0, 2 * np.pi)
    lean = np.array([[1, 0, 0], [0, rng.uniform(0.85, 1), 0], [*rng.uniform(-2e-4, 2e-4, 2), 1]])
    turn = 8 * side_px / 64 * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    place = np.block([[turn, 8 * (np.array(centre) + rng.random(2))[:, None]], [0, 0, 1]])
    warp = place @ lean @ [[1, 0, -drawing.shape[1] / 2], [0, 1, -drawing.shape[0] / 2], [0, 0, 1]]
    large = cv2.warpPerspective(drawing, warp, (2560, 1920), borderValue=float(rng.uniform(20, 220)))
    image = cv2.GaussianBlur(cv2.resize(large, (320, 240), interpolation=cv2.INTER_AREA), (0, 0), 0.6)
    truth = (cv2.perspectiveTransform(grid(board)[None] * 64 + pad - 0.5, warp)[0] + 0.5) / 8 - 0.5
    return np.clip(image + rng.normal(0, 2, image.shape), 0, 255).astype(np.uint8), truth


@pytest.mark.parametrize("side_px", [6, 9, 17])
@pytest.mark.parametrize("board", [Board(7, 5, 0.08), Board(6, 9, 0.05), Board(4, 4, 0.1)], ids=str)
def test_image_corners_at_any_roll_and_margin(board, side_px):
    rng = np.random.default_rng(side_px)
    for margin in (None, 10, 64, None):
        image, truth = photograph(board, side_px, rng, margin)
        corners = find_corners(image, board)
        assert min(np.linalg.norm(corners[turn] - truth, axis=1).mean() for turn in board.turns) < 0.1


def test_image_faults_are_named():
    rng, board = np.random.default_rng(0), Board(7, 5, 0.08)
    with pytest.raises(SpoiledView, match="camera: the board is cut off"):
        find_corners(photograph(board, 15, rng, 20, centre=(25, 120))[0], board)
    with pytest.raises(SpoiledView, match="7x5 inner corners, not 8x6"):
        find_corners(photograph(board, 15, rng, 20)[0], Board(8, 6, 0.08))
    for image in (
        rng.integers(0, 255, (240, 320), np.uint8),
        np.zeros((240, 320), np.uint8),
        np.zeros((1, 1), np.uint8),
    ):
        with pytest.raises(SpoiledView, match="camera: no chessboard"):
            find_corners(image, board)


def scan(board, rng, rings, wall_m, scale):
    """A board 2.5 m away in any direction, before a striped wall. Returns the cloud and the true corners."""
    elevation = rng.choice(np.linspace(-15, 15, rings), 9000) if rings else rng.uniform(-15, 15, 9000)
    azimuth, elevation = np.radians([rng.uniform(-30, 30, 9000), elevation])
    rays = np.column_stack(
        [np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)]
    )
    roll = rng.uniform(25, 65) if rings else rng.uniform(0, 360)
    axes = Rotation.from_euler("zxy", [roll, *rng.uniform(-30, 30, 2)], degrees=True).as_matrix()
    size = np.array([board.columns + 1, board.rows + 1])
    origin = [0.2, 0, 2.5] - axes[:, :2] @ size * board.square_m / 2
    range_m = origin @ axes[:, 2] / (rays @ axes[:, 2])
    squares = (rays * range_m[:, None] - origin) @ axes[:, :2] / board.square_m
    on_pattern = ((squares > 0) & (squares < size)).all(axis=1)
    on_board = ((squares > -0.7) & (squares < size + 0.7)).all(axis=1)
    dark = on_pattern & (np.floor(squares).sum(axis=1) % 2 == 0)
    shade = np.where(on_board, np.where(dark, 0.08, 0.8), 0.1 + 0.7 * (np.sin(40 * azimuth) > 0))
    range_m += np.where(on_board, 0.03 * dark, wall_m) + rng.normal(0, 0.015, len(rays))
    mounting = Rotation.random(random_state=int(rng.integers(1000)))
    cloud = np.column_stack([mounting.apply(rays * range_m[:, None]), scale * rng.normal(shade, 0.04)])
    cloud[::50], cloud[1::50] = 0, np.nan
    return cloud.astype(np.float32), mounting.apply(origin + grid(board) * board.square_m @ axes[:, :2].T)


@pytest.mark.parametrize("rings", [0, 16])
@pytest.mark.parametrize(("wall_m", "scale"), [(0, 1), (0.1, 255), (2, 65535)])
@pytest.mark.parametrize("board", [Board(7, 5, 0.095), Board(6, 9, 0.09), Board(5, 5, 0.11)], ids=str)
def test_cloud_corners_with_any_mounting_wall_and_scale(board, wall_m, scale, rings):
    rng = np.random.default_rng(scale)
    for _ in range(3):
        cloud, truth = scan(board, rng, rings, wall_m, scale)
        pattern = find_pattern(cloud, board, 2.5 + rng.uniform(-1, 1))
        error_m = min(np.linalg.norm(pattern.corners[turn] - truth, axis=1).mean() for turn in board.turns)
        assert error_m < 0.005
        assert pattern.board.square_m == pytest.approx(board.square_m, rel=0.015)


def test_cloud_faults_are_named():
    rng, board = np.random.default_rng(1), Board(7, 5, 0.095)
    cloud, truth = scan(board, rng, 0, 2, 100)
    along = truth[1] - truth[0]
    with pytest.raises(SpoiledView, match="LiDAR: the board is cut off"):
        find_pattern(cloud[(cloud[:, :3] - truth[1]) @ along > 0], board, 2.5)
    with pytest.raises(SpoiledView, match="LiDAR: no chequer"):
        find_pattern(np.column_stack([cloud[:, :3], rng.permutation(cloud[:, 3])]), board, 2.5)
    with pytest.raises(SpoiledView, match="no reflectivity"):
        find_pattern(cloud * np.float32([1, 1, 1, 0]), board, 2.5)
    for spoiled in (cloud[:0], cloud * np.float32([1000, 1000, 1000, 1])):
        with pytest.raises(SpoiledView, match="almost no points"):
            find_pattern(spoiled, board, 2.5)


def test_board_as_users_type_it():
    assert Board.parse(" 7 X 5", 0.08) == Board.parse("7\N{MULTIPLICATION SIGN}5", 0.08) == Board(7, 5, 0.08)
    for corners, square_m, message in (
        ("7", 0.08, "such as 7x5"),
        ("7x1", 0.08, "3 to"),
        ("7x5", 80, "metres"),
    ):
        with pytest.raises(DepthrigError, match=message):
            Board.parse(corners, square_m)
