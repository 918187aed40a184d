from contextlib import suppress

import numpy as np
import pytest

from depthrig.core.errors import DepthrigError
from depthrig.formats.layout import city_slug
from depthrig.formats.rig import fit_rig, load_camera, load_rig, rig_to_dict, save_rig

RIG = """\
image_width: 1280
image_height: 960
camera_matrix: {rows: 3, cols: 3, data: [667, 0, 640, 0, 667, 480, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients:
  data: [-0.15, 0.05, 1e-3, 0, 0]
camera_from_lidar:
  - [0, -1, 0, 0.01]
  - [0, 0, -1, 0.06]
  - [1, 0, 0, -0.07]
  - [0, 0, 0, 1]
"""


def load(tmp_path, text):
    (tmp_path / "rig.yaml").write_bytes(text.encode())
    return load_rig(tmp_path / "rig.yaml")


@pytest.mark.parametrize(
    "text",
    [
        RIG,
        "\ufeff" + RIG.replace("\n", "\r\n"),
        RIG.replace("\n  ", "\n\t"),
        RIG.replace(" ", "\xa0"),
        RIG + "---\n",
    ],
)
def test_a_rig_reads_the_same_however_it_was_saved(tmp_path, text):
    rig = load(tmp_path, text)
    assert rig.camera.distortion.tolist() == [-0.15, 0.05, 0.001, 0, 0]
    assert rig.camera_from_lidar[:3, 3].tolist() == [0.01, 0.06, -0.07]
    save_rig(tmp_path / "again.yaml", rig)
    assert rig_to_dict(load_rig(tmp_path / "again.yaml")) == rig_to_dict(rig)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0, 667, 480", "0, 11039, 480", "fy = 11039"),
        ("0.06]", "60]", "metres"),
        ("[0, -1, 0,", "[0, 1, 0,", "rotation"),
        ("-0.15, 0.05", "-0,15, 0,05", "decimal points"),
        ("-0.15, 0.05, 1e-3, 0, 0", "-0,15, 0,05, 0,001, 0,002", "decimal points"),
        ("image_width: 1280", "day: 2021-13-45", "not valid YAML"),
        ("-0.15,", "-3.0,", "folds"),
        ("plumb_bob", "omni", "omni"),
        ("camera_from_lidar", "lidar_from_camera", "no camera_from_lidar"),
        ("image_height: 960", "image_width: 640", "twice"),
        ("image_width: 1280", "image_width: [", "not valid YAML"),
        ("image_width", "#" * 2**20 + "\nimage_width", "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_rig_is_refused_in_one_line(tmp_path, old, new, cause):
    with pytest.raises(DepthrigError, match=cause) as refusal:
        load(tmp_path, RIG.replace(old, new))
    assert "\n" not in str(refusal.value)


def test_acscs_distortion_is_never_lost_in_silence(tmp_path):
    (tmp_path / "intrinsic").write_text("667 0 640 0 667 480 0 0 1")
    (tmp_path / "distortion").write_bytes(b"# k1 k2 p1 p2\r-0.15,\t0.05,\t0,\t0\r")
    assert load_camera(tmp_path).distortion.tolist() == [-0.15, 0.05, 0, 0, 0]
    for text, cause in ("", "no numbers"), ("-1,5e-01 5,1e-02 1,2e-03 2,5e-04", "decimal points"):
        (tmp_path / "distortion").write_text(text)
        with pytest.raises(DepthrigError, match=cause):
            load_camera(tmp_path)


def test_the_reports_own_files(shared_data):
    folder = shared_data / "calib-formats" / "acsc-m021c-horizon"
    rig = load_rig(folder)
    assert fit_rig(rig, 1280, 960).camera.size == (1280, 960)
    assert rig.camera_from_lidar == pytest.approx(np.loadtxt(folder / "parameter" / "extrinsic"))
    for size in (640, 480), (1280, 720), (1920, 1080):
        with pytest.raises(DepthrigError, match="about 1280x960"):
            fit_rig(rig, *size)
    with pytest.raises(DepthrigError, match="fy = 11039"):
        load_rig(folder / "calibration_matrix.yaml")


@pytest.mark.parametrize(
    ("names", "slug"),
    [
        (["Los Gatos", "los gatos", " LOS_GATOS ", "los-gatos"], "los-gatos"),
        (["San José", "San Jose\u0301", "san jose"], "san-jose"),
        (["東京"], "東京"),
        (["", "  "], "unsorted"),
    ],
)
def test_one_city_has_one_folder(names, slug):
    assert {city_slug(name) for name in [*names, slug]} == {slug}


@pytest.mark.parametrize("name", ["../x", "/tmp", "a\\b", "..", "?!", "Drives", "x" * 300])
def test_a_city_is_not_a_path(name):
    with pytest.raises(DepthrigError, match="city name"):
        city_slug(name)


def test_a_folders_name_is_its_own_city():
    for code in range(0x20, 0x3400):
        with suppress(DepthrigError):
            slug = city_slug(f"a{chr(code)}b {chr(code)}")
            assert city_slug(slug) == slug
