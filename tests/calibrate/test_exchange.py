"""Other tools' files, and the printable board."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from depthrig.cli.main import main
from depthrig.formats.rig import load_camera, load_rig, save_rig

CALIBRATION = Path(__file__).parents[2] / "calibration"
EXAMPLE = CALIBRATION / "example.yaml"


def calibrate(*words):
    return main(["calibrate", *map(str, words)])


def test_acsc_files_round_trip(tmp_path):
    assert calibrate("export", EXAMPLE, "--out", tmp_path / "acsc") == 0
    rig = load_rig(EXAMPLE)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "acsc/intrinsic"), rig.camera.matrix)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "acsc/distortion"), rig.camera.distortion)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "acsc/parameter/extrinsic"), rig.camera_from_lidar)
    assert calibrate("import", tmp_path / "acsc", "--out", tmp_path / "rig.yaml") == 0
    np.testing.assert_array_equal(load_rig(tmp_path / "rig.yaml").camera_from_lidar, rig.camera_from_lidar)


@pytest.mark.parametrize(
    ("source", "fx", "camera_at"),
    [
        ("calib-formats/acsc-m021c-horizon", 667, [0.075, -0.017, 0.056]),
        ("calib-formats/koide3/calib.json", 631.19, [0.038, -0.019, -0.076]),
        ("calib-formats/livox_camera_calib/extrinsic.txt", 667, [0.097, -0.014, 0.034]),
        ("kitti-raw-0048/2011_09_26", 721.54, [0.270, 0.058, -0.072]),
        ("kitti-raw-0048/2011_09_26/calib_velo_to_cam.txt", 721.54, [0.270, 0.058, -0.072]),
    ],
)
def test_imported_rigs_point_the_right_way(shared_data, tmp_path, source, fx, camera_at):
    lens = ["--camera", EXAMPLE] if "livox_camera_calib" in source else []
    assert calibrate("import", shared_data / source, *lens, "--out", tmp_path / "rig.yaml") == 0
    rig = load_rig(tmp_path / "rig.yaml")
    assert rig.camera.focal[0] == pytest.approx(fx, abs=0.01)
    np.testing.assert_allclose(rig.camera_from_lidar @ [*camera_at, 1], [0, 0, 0, 1], atol=0.002)
    np.testing.assert_allclose(rig.camera_from_lidar[:3, :3] @ [10, 2, 1], [-2, -1, 10], atol=0.25)


@pytest.mark.parametrize(
    ("source", "index", "fx", "model", "size"),
    [
        ("calib-formats/kalibr/euroc_camchain.yaml", 0, 461.34, "equidistant", (752, 480)),
        ("calib-formats/kalibr/euroc_camchain.yaml", 1, 459.68, "equidistant", (752, 480)),
        ("calib-formats/ros-camera-info/test_calibration.yaml", 0, 1168.68, "plumb_bob", (640, 480)),
        ("chessboard-vlp16/camera_info.yaml", 0, 1176.93, "equidistant", (1920, 1208)),
        ("livox-mid40-mlcc/left.yaml", 0, 863.59, "plumb_bob", (1280, 1024)),
    ],
)
def test_imported_lenses_bring_no_transform(shared_data, tmp_path, source, index, fx, model, size):
    assert calibrate("import", shared_data / source, "--index", index, "--out", tmp_path / "c.yaml") == 0
    camera = load_camera(tmp_path / "c.yaml")
    assert (round(camera.focal[0], 2), camera.model, camera.size) == (fx, model, size)
    assert "camera_from_lidar" not in (tmp_path / "c.yaml").read_text()


LENS = {"camera_model": "plumb_bob", "intrinsics": [600, 600, 320, 240], "distortion_coeffs": [0] * 5}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.txt", "0,-1,0,0\n0,0,-1,0\n1,0,0,0\n0,0,0,1", "give the lens with --camera"),
        (
            "c.json",
            {"camera": LENS, "results": {"init_T_lidar_camera": [0] * 7}},
            "no results.T_lidar_camera",
        ),
        ("c.json", {"camera": LENS, "results": {"T_lidar_camera": [0] * 7}}, "unit quaternion"),
        ("c.json", {"camera": LENS | {"intrinsics": 3}, "results": {"T_lidar_camera": []}}, "wrong form"),
        ("k.yaml", {"cam0": {"camera_model": "omni"}}, "'omni' model is not supported"),
        ("k.yaml", {"cam0": {"camera_model": "pinhole"}}, "lacks the key 'distortion_model'"),
        ("x.yaml", {"name": "x"}, "is not from"),
    ],
)
def test_bad_imports_name_the_cause(tmp_path, capsys, name, content, message):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    assert calibrate("import", tmp_path / name, "--out", tmp_path / "rig.yaml") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "rig.yaml").exists()


def test_the_printed_board_has_its_true_size(tmp_path):
    assert calibrate("board", "--out", tmp_path / "board.pdf") == 0
    pdf = (tmp_path / "board.pdf").read_text()
    assert pdf == (CALIBRATION / "board-7x5-80mm.pdf").read_text()
    assert float(re.search(r"stream\n([\d.]+) 0 0", pdf)[1]) / 72 * 25.4 == pytest.approx(80)
    assert pdf.count(" 1 1 re") == 8 * 6 / 2
    for number, offset in enumerate(re.findall(r"(\d{10}) 00000 n", pdf), 1):
        assert pdf[int(offset) :].startswith(f"{number} 0 obj")


def test_a_camera_on_its_side_that_looks_right_is_taken_only_as_solved(tmp_path, capsys):
    """Its matrix is that of the usual mounting, inverted."""
    rig, path = load_rig(EXAMPLE), tmp_path / "rig.yaml"
    rig = replace(rig, camera_from_lidar=np.linalg.inv(rig.camera_from_lidar))
    save_rig(path, rig)
    assert calibrate("import", path, "--out", tmp_path / "copy.yaml") == 1
    assert "looks inverted" in capsys.readouterr().err
    save_rig(path, rig, evidence={"extrinsic": {"rms_px": 0.1}})
    assert calibrate("import", path, "--out", tmp_path / "copy.yaml") == 0
    np.testing.assert_array_equal(load_rig(tmp_path / "copy.yaml").camera_from_lidar, rig.camera_from_lidar)
