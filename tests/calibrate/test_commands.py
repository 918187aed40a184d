"""`depthrig calibrate intrinsics` and `extrinsics`, on simulated and on real captures."""

import re
import shutil

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from depthrig.calibrate.board import Board
from depthrig.calibrate.extrinsic import Sighting, solve_extrinsic
from depthrig.cli.main import main
from depthrig.formats.rig import load_camera, load_rig
from depthrig.sim.boards import FAULTS, projection_error_px, write_captures


def calibrate(*words):
    return main(["calibrate", *map(str, words)])


def evidence_in(path):
    return yaml.safe_load(path.read_text()).get("evidence")


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures") / "año 1"
    write_captures(folder, seed=41, held=True, faults=FAULTS)
    yield folder
    shutil.rmtree(folder)


def test_bare_board_on_a_pole(tmp_path):
    truth = write_captures(tmp_path / "in", seed=40)
    assert calibrate("extrinsics", tmp_path / "in", "--out", tmp_path / "rig.yaml") == 0
    assert projection_error_px(load_rig(tmp_path / "rig.yaml"), truth) < 0.04
    shutil.rmtree(tmp_path / "in")


def test_hand_held_board_with_bad_views(held, tmp_path, capsys):
    out = tmp_path / "rig.yaml"
    out.write_text("the previous rig")
    assert calibrate("extrinsics", held, "--board", "5x7", "--square", 0.08, "--out", out) == 0
    rig, evidence = load_rig(out), evidence_in(out)["extrinsic"]
    assert rig.camera.size == (1280, 960)
    assert projection_error_px(rig, load_rig(held / "truth.yaml")) < 0.15
    assert len(evidence["views_used"]) == 18
    assert evidence["rms_px"] < evidence["held_out_px"] < 0.15
    expected = [
        "camera and LiDAR: .* moved",
        "camera: .* cut off",
        "LiDAR: .* cut off",
        "camera: no",
        "LiDAR: no",
    ]
    printed, page = capsys.readouterr().out, out.with_suffix(".html").read_text()
    for pattern, reason in zip(expected, evidence["views_rejected"].values(), strict=True):
        assert re.match(pattern, reason)
        assert reason in printed
    assert page.count('src="data:image/jpeg') == page.count("src=") == 23
    assert page.count("<svg") == 2
    assert [kept.read_text() for kept in tmp_path.glob("rig-*.yaml")] == ["the previous rig"]


def some_views(held, folder, count):
    """A flat folder, with names as a camera gives them."""
    folder.mkdir()
    for index in range(count):
        (folder / f"<b>view {index}.PNG").symlink_to(held / f"images/{index:06}.png")
        (folder / f"<b>view {index}.npy").symlink_to(held / f"pcds/{index:06}.npy")
    return ["extrinsics", folder, "--camera", held / "truth.yaml", "--out", folder / "out/rig.yaml"]


@pytest.mark.parametrize("square_m", [0.04, 0.076, 0.1, 0.16])
def test_a_wrong_square_is_refused_with_the_right_one(held, tmp_path, capsys, square_m):
    assert calibrate(*some_views(held, tmp_path / "in", 6), "--square", square_m) == 1
    assert "the LiDAR measures squares of 0.080 m" in capsys.readouterr().err
    assert not (tmp_path / "in/out").exists()


def test_broken_files_cost_only_their_own_views(held, tmp_path, capsys):
    folder = tmp_path / "in"
    words = some_views(held, folder, 10)
    for name in ("0.PNG", "1.npy", "2.npy"):
        (folder / f"<b>view {name}").unlink()
    for name in ("<b>view 0.PNG", "<b>view 1.npy", "._view 3.png"):
        (folder / name).write_text("not what it seems")
    assert calibrate(*words) == 0
    printed = capsys.readouterr().out
    assert re.search(r"0.PNG: camera: .* not a readable image\n.*1.PNG: LiDAR: .* not a whole", printed)
    assert "2.PNG: LiDAR: no cloud" in printed
    assert "7 of 10" in printed
    assert "<b>" not in (folder / "out/rig.html").read_text()


def test_refusals(held, tmp_path, capsys):
    out = ["--out", tmp_path / "rig.yaml"]
    other_size = tmp_path / "other.yaml"
    other_size.write_text((held / "truth.yaml").read_text().replace("1280", "1400"))
    few = some_views(held, tmp_path / "few", 3)
    for words, message in (
        (few, "too few views: 3"),
        (["extrinsics", tmp_path / "few", *out], "give the lens with --camera"),
        ([*few, "--camera", other_size], "1400x960"),
        ([*few, "--square", 80], "in metres"),
        (["extrinsics", held / "lens", *out], "no .npy, .pcd files"),
        (["intrinsics", tmp_path / "none", *out], "not a folder"),
    ):
        assert calibrate(*words) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "rig.yaml").exists()


def test_lens_then_extrinsic(held, tmp_path):
    lens, rig = tmp_path / "camera.yaml", tmp_path / "rig.yaml"
    assert calibrate("intrinsics", held, "--out", lens) == 0
    assert "camera_from_lidar" not in lens.read_text()
    assert calibrate("extrinsics", held, "--camera", lens, "--out", rig) == 0
    assert projection_error_px(load_rig(rig), load_rig(held / "truth.yaml")) < 0.15
    solved = evidence_in(rig)
    assert solved.keys() == {"lens", "extrinsic"} and solved["lens"] == evidence_in(lens)["lens"]
    assert calibrate("import", rig, "--out", copy := tmp_path / "copy.yaml") == 0
    assert evidence_in(copy) == solved
    assert calibrate("import", rig, "--camera", held / "truth.yaml", "--out", rig) == 0
    assert evidence_in(rig) is None
    assert not rig.with_suffix(".html").exists() and any(tmp_path.glob("rig-*.html"))


def test_real_lens_with_odd_images(shared_data, tmp_path, capsys):
    for image in (shared_data / "chessboard-opencv").glob("*.jpg"):
        (tmp_path / image.name).symlink_to(image)
    first = cv2.imread(str(tmp_path / "left01.jpg"))
    cv2.imwrite(str(tmp_path / "a larger.png"), cv2.resize(first, (800, 600)))
    cv2.imwrite(str(tmp_path / "blank.png"), first * 0)
    cv2.imwrite(str(tmp_path / "stretched.png"), cv2.resize(first[:, 90:], (640, 480)))
    assert (
        calibrate("intrinsics", tmp_path, "--board", "9x6", "--square", 0.025, "--out", tmp_path / "c.yaml")
        == 0
    )
    assert "13 of 16" in capsys.readouterr().out
    np.testing.assert_allclose(load_camera(tmp_path / "c.yaml").focal, 535.916, rtol=0.005)


def test_real_spinning_lidar_and_fisheye(shared_data, tmp_path, capsys):
    folder, out = shared_data / "chessboard-vlp16", tmp_path / "rig.yaml"
    options = ["--board", "5x7", "--square", 0.095, "--camera", folder / "camera_info.yaml", "--out", out]
    assert calibrate("extrinsics", folder, *options) == 0
    assert "8 of 8" in capsys.readouterr().out
    published = np.loadtxt(folder / "calibration_quickstart.csv", delimiter=",", skiprows=1)
    middle = np.median(published, axis=0)
    lidar_from_camera = np.linalg.inv(load_rig(out).camera_from_lidar)
    ours = np.append(
        Rotation.from_matrix(lidar_from_camera[:3, :3]).as_euler("xyz"), lidar_from_camera[:3, 3]
    )
    for part in (slice(0, 3), slice(3, 6)):
        assert (
            np.linalg.norm((ours - middle)[part])
            < np.linalg.norm((published - middle)[:, part], axis=1).max()
        )


def test_real_livox_corners_reproject_as_well_as_acsc(shared_data):
    rig, corners = (
        load_rig(shared_data / "acsc-livox-corners"),
        np.load(shared_data / "acsc-livox-corners/corners.npz"),
    )
    xyz, pixels = corners["lidar_xyz"].astype(float), corners["image_uv"].astype(float)
    found = [Sighting(uv, points, np.zeros((0, 35, 3))) for uv, points in zip(pixels, xyz, strict=True)]

    def errors_px(pose):
        turn = cv2.Rodrigues(pose[:3, :3])[0]
        seen = cv2.projectPoints(
            xyz.reshape(-1, 3), turn, pose[:3, 3], rig.camera.matrix, rig.camera.distortion
        )[0]
        return np.linalg.norm(seen.reshape(pixels.shape) - pixels, axis=-1)

    ours, theirs = (
        errors_px(solve_extrinsic(found, rig.camera, Board(7, 5, 0.08)).camera_from_lidar),
        errors_px(rig.camera_from_lidar),
    )
    assert ours.mean() <= theirs.mean()
    assert np.median(ours) <= np.median(theirs)
