"""The two solvers, on corners that OpenCV projects."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from depthrig.calibrate.board import Board
from depthrig.calibrate.extrinsic import Sighting, solve_extrinsic
from depthrig.calibrate.lens import solve_lens
from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError

BOARD = Board(7, 5, 0.08)
MATRIX = np.array([[670.0, 0, 633], [0, 666, 487], [0, 0, 1]])
PINHOLE = Camera(1280, 960, MATRIX, np.array([-0.15, 0.04, 0.001, -0.002, 0]))
FISHEYE = Camera(1280, 960, MATRIX, np.array([-0.05, 0.01, 0, 0]), "equidistant")


def project(camera, xyz):
    model = cv2.fisheye if camera.model == "equidistant" else cv2
    return model.projectPoints(xyz[None], np.zeros(3), np.zeros(3), camera.matrix, camera.distortion)[
        0
    ].reshape(-1, 2)


def boards(rng, count, ranges_m, spread_deg, tilt_deg=30, board=BOARD):
    """Corners in the camera's frame."""
    bearings = Rotation.from_euler("yx", rng.uniform(-1, 1, (count, 2)) * spread_deg, degrees=True)
    tilts = Rotation.from_euler(
        "xyz", rng.uniform(-1, 1, (count, 3)) * [tilt_deg, tilt_deg, 180], degrees=True
    )
    return [
        bearings[i].apply(tilts[i].apply(board.corners) + np.array([0, 0, rng.uniform(*ranges_m)]))
        for i in range(count)
    ]


def sightings(rng, views, camera, board=BOARD, sway_m=0.001):
    """With a random mounting, corner orders, and a sway that the solver is not told of."""
    rotation, translation = Rotation.random(random_state=int(rng.integers(10**6))), rng.uniform(-0.5, 0.5, 3)
    found = [
        Sighting(
            (project(camera, xyz) + rng.normal(0, 0.05, (len(xyz), 2)))[rng.choice(board.turns)],
            rotation.inv().apply(xyz - translation + rng.normal(0, sway_m, 3)),
            np.zeros((0, len(xyz), 3)),
        )
        for xyz in views
    ]
    return found, rotation, translation


def test_extrinsic_from_any_mounting_and_its_uncertainty_covers_the_error():
    covered = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        camera, board = (PINHOLE, FISHEYE)[seed % 2], Board(5, 5, 0.1) if seed % 5 == 0 else BOARD
        views = boards(rng, 7 + seed // 2, (4, 8), [32, 8], board=board)
        found, rotation, translation = sightings(rng, views, camera, board)
        found[0] = replace(found[0], xyz=found[0].xyz + rotation.inv().apply([0.04, 0, 0]))
        result = solve_extrinsic(found, camera, board)
        assert result.used.tolist() == [False] + [True] * (len(views) - 1)
        seen = np.vstack(views)
        seen *= rng.uniform(5, 50, (len(seen), 1)) / np.linalg.norm(seen, axis=1, keepdims=True)
        pose = result.camera_from_lidar
        solved = rotation.inv().apply(seen - translation) @ pose[:3, :3].T + pose[:3, 3]
        error_px = np.linalg.norm(project(camera, solved) - project(camera, seen), axis=1).mean()
        assert error_px < 1
        covered.append(error_px / result.uncertainty_px)
    assert np.mean(np.array(covered) < 1) >= 0.9
    assert np.median(covered) > 0.2


@pytest.mark.parametrize(
    ("count", "ranges_m", "spread_deg", "message"),
    [(4, (4, 8), 30, "too few views: 4"), (18, (5, 5.1), 0.5, "too similar"), (18, (3, 9), 1, "too similar")],
)
def test_extrinsic_refuses_weak_views(count, ranges_m, spread_deg, message):
    rng = np.random.default_rng(0)
    with pytest.raises(DepthrigError, match=message):
        solve_extrinsic(sightings(rng, boards(rng, count, ranges_m, spread_deg), PINHOLE)[0], PINHOLE, BOARD)


def test_extrinsic_refuses_a_wrong_lens_and_mismatched_files():
    rng = np.random.default_rng(0)
    found = sightings(rng, boards(rng, 14, (4, 8), [32, 8]), PINHOLE)[0]
    with pytest.raises(DepthrigError, match=r"focal length near 6[67]\d px, not 697"):
        solve_extrinsic(found, replace(PINHOLE, matrix=MATRIX * [1.04, 1.04, 1]), BOARD)
    with pytest.raises(DepthrigError, match="each image goes with its cloud"):
        solve_extrinsic([replace(a, xyz=b.xyz) for a, b in pairwise(found)], PINHOLE, BOARD)


def lens_views(rng, camera, count=16, spread_deg=(30, 20), ranges_m=(1, 1.4)):
    pixels = np.array([project(camera, xyz) for xyz in boards(rng, count, ranges_m, spread_deg)])
    return pixels + rng.normal(0, 0.08, pixels.shape)


@pytest.mark.parametrize("camera", [PINHOLE, FISHEYE], ids=["pinhole", "fisheye"])
def test_lens_with_a_bent_board_among_good_views(camera):
    pixels = lens_views(np.random.default_rng(1), camera, 20, (36, 24))
    pixels[3, :, 1] += 40 * BOARD.corners[:, 0] ** 2
    lens = solve_lens(pixels, camera.size, BOARD, camera.model)
    assert np.flatnonzero(~lens.used).tolist() == [3]
    np.testing.assert_allclose(lens.camera.matrix, MATRIX, atol=1)
    np.testing.assert_allclose(lens.camera.distortion[0], camera.distortion[0], atol=0.005)
    assert abs(lens.camera.focal[0] - 670) < lens.focal_uncertainty_px < 3
    assert np.median(lens.held_out_px) == pytest.approx(0.11, abs=0.02)


def test_lens_model_is_chosen_by_fit():
    wide = replace(FISHEYE, matrix=MATRIX * [0.62, 0.62, 1])
    for camera, spread_deg in ((PINHOLE, (30, 20)), (wide, (55, 35))):
        lens = solve_lens(lens_views(np.random.default_rng(2), camera, 20, spread_deg), camera.size, BOARD)
        assert lens.camera.model == camera.model
        np.testing.assert_allclose(lens.camera.matrix, camera.matrix, atol=1.5)


def test_lens_survives_first_guesses_that_have_no_rays():
    camera = replace(PINHOLE, matrix=MATRIX * [0.9, 0.9, 1])
    pixels = lens_views(np.random.default_rng(5), camera, 60, (42, 30))
    with np.errstate(all="raise", under="ignore"):
        lens = solve_lens(pixels, camera.size, BOARD)
    np.testing.assert_allclose(lens.camera.matrix, camera.matrix, atol=1)


def test_lens_refuses_weak_views():
    rng = np.random.default_rng(3)
    good = lens_views(rng, PINHOLE)
    square_on = np.array(
        [project(PINHOLE, BOARD.corners + np.append(rng.uniform(-0.5, 0.5, 2), 1.3)) for _ in good]
    )
    for pixels, message in (
        (good[:0], "too few"),
        (good[:3], "too few"),
        (good[[0] * 12], "too similar"),
        (square_on + rng.normal(0, 0.08, good.shape), "tilted"),
        (lens_views(rng, PINHOLE, spread_deg=2), "edges and corners"),
        (good + rng.normal(0, 5, good.shape), "no lens fits"),
    ):
        with pytest.raises(DepthrigError, match=message):
            solve_lens(pixels, PINHOLE.size, BOARD)
