"""The camera model, the views and the projection, against OpenCV and against values worked out by hand."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from depthrig.core.camera import Camera, Rig, pinhole
from depthrig.core.projection import render_depth
from depthrig.core.scan import Scan
from depthrig.core.transforms import invert, rigid, transform
from depthrig.core.view import Rectifier, make_view

K = np.array([[667.0, 0, 641.3], [0, 665.0, 478.2], [0, 0, 1]])
FORWARD = rigid([[0, -1, 0], [0, 0, -1], [1, 0, 0]], [0, 0, 0])
LENSES = {
    "plumb_bob": [-0.15, 0.055, -0.001, 0.0008, -0.0178],
    "rational_polynomial": [0.6, 0.1, 0.001, -0.002, 0.002, 0.9, 0.2, 0.01],
    "equidistant": [-0.054, -0.078, 0.096, -0.05],
}


@pytest.fixture(params=LENSES)
def camera(request):
    return Camera(1280, 960, K, np.array(LENSES[request.param]), request.param)


def test_lenses_agree_with_opencv(camera):
    xyz = np.random.default_rng(0).uniform([-7, -5, 10], [7, 5, 30], (500, 3))
    project = cv2.fisheye.projectPoints if camera.model == "equidistant" else cv2.projectPoints
    expected = project(xyz[None], np.zeros(3), np.zeros(3), K, camera.distortion)[0].reshape(-1, 2)
    assert camera.project(xyz) == pytest.approx(expected, abs=1e-6)
    assert camera.unproject(expected) == pytest.approx(xyz / xyz[:, 2:], abs=1e-6)


@pytest.mark.parametrize("geometry", ["paper", "full"])
def test_a_spot_in_the_image_lands_on_its_own_label(camera, geometry):
    view = make_view(Rig(camera, FORWARD), geometry)
    rectify = Rectifier(camera, view)
    for point in np.random.default_rng(1).uniform([10, -7, -2], [20, 7, 2], (4, 3)):
        u, v = camera.project(transform(FORWARD, point))
        spot = np.outer(np.exp(-((np.arange(960) - v) ** 2) / 30), np.exp(-((np.arange(1280) - u) ** 2) / 30))
        moments = cv2.moments(rectify((255 * spot).astype(np.uint8)))
        seen = np.array([moments["m01"], moments["m00"], moments["m10"]])[::2] / moments["m00"]
        assert np.abs(np.argwhere(render_depth(view, FORWARD, point[None]))[0] - seen).max() < 0.6


def test_the_paper_view_frames_the_horizons_whole_field(camera):
    view = make_view(Rig(camera, FORWARD), "paper")
    assert view.size == (704, 352)
    assert view.focal[0] == view.focal[1] == pytest.approx(351.5 / np.tan(np.radians(41)), rel=1e-3)
    assert Rectifier(camera, view).valid.all()


def test_the_paper_view_of_a_letterbox_camera_has_no_blank_border():
    camera = pinhole(1242, 375, 721.5, 721.5, 609.6, 172.9)
    assert Rectifier(camera, make_view(Rig(camera, FORWARD), "paper")).valid.all()


def test_projection_by_hand():
    view = pinhole(11, 9, 10, 10, 5, 4)
    points = [
        [20, 0, 0], [10, 0, 0], [30, 0, 0],  # the nearest wins, in any order
        [10, 2, 1],  # left and up
        [10, -0.51, 0],  # pixel centres are integers
        [-5, 1, 1], [300, -90, 0], [1, 9, 0], [np.nan, 0, 0],  # behind, past 16 bits, outside, not a number
    ]  # fmt: skip
    expected = np.zeros((9, 11), np.uint16)
    expected[4, 5] = expected[3, 3] = expected[4, 6] = 2560
    assert (render_depth(view, FORWARD, np.array(points)) == expected).all()


def test_cleaning_drops_no_echo_points_and_likely_noise():
    tags = np.array([0x10, 0x11, 0x12, 0x13, 0x14, 0x18, 0x20, 0x10, 0x10], np.uint8)
    xyz = np.ones((9, 3), np.float32)
    xyz[7], xyz[8, 1] = 0, np.nan
    assert Scan(0, xyz, np.arange(9), tags, tags).clean().offset_ns.tolist() == [0, 3, 6]


def test_transforms():
    rng = np.random.default_rng(2)
    for rotation in Rotation.random(20, random_state=3):
        pose, xyz = rigid(rotation.as_matrix(), rng.normal(size=3)), rng.normal(size=(5, 3))
        assert transform(invert(pose), transform(pose, xyz)) == pytest.approx(xyz)
