"""Recordings as users keep them."""

import shutil

import cv2
import pytest

from recordings import counts, run


@pytest.fixture
def kitti(shared_data, tmp_path):
    """Three frames, with the images turned into JPEGs as monodepth's instructions have it."""
    day = shutil.copytree(
        shared_data / "kitti-raw-0048" / "2011_09_26",
        tmp_path / "mes données [1]",
        ignore=lambda _, names: [name for name in names if name[:10].isdecimal() and int(name[:10]) > 2],
    )
    (images,) = day.glob("*/image_02/data")
    for path in list(images.iterdir()):
        cv2.imwrite(str(path.with_suffix(".JPG")), cv2.imread(str(path)))
        path.unlink()
    return images.parent.parent


def test_kittis_images_as_jpegs(kitti, tmp_path):
    assert run("ingest", kitti, "--out", tmp_path / "data") == 0
    assert counts(tmp_path / "data")["pairs"] == 3


def test_an_image_with_no_time_is_not_passed_over(kitti, tmp_path, capsys):
    times = kitti / "image_02" / "timestamps.txt"
    times.write_text("\n" + times.read_text())
    assert run("ingest", kitti, "--out", tmp_path / "data") == 1
    assert "no time for 0000000000.JPG" in capsys.readouterr().err
