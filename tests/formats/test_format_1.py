"""What version 0.1.0 stored must open in every later version. The fixtures are never regenerated."""

import shutil
from pathlib import Path

import pytest

from depthrig.dataset.drive import open_drives
from depthrig.dataset.reader import Dataset
from depthrig.formats.rawlog import log_files, read_log
from depthrig.formats.rig import load_rig, rig_to_dict
from recordings import files, run

FIXTURES = Path(__file__).parent.parent / "fixtures" / "format-1"


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(FIXTURES / "data", tmp_path / "data")


def test_the_rig(data):
    rig = load_rig(FIXTURES / "rig.yaml")
    assert rig.camera.size == (128, 96) and rig.camera.focal == pytest.approx([66.7, 66.7])
    assert rig.camera_from_lidar[:3, 3] == pytest.approx([-0.014, 0.057, -0.075])
    assert rig_to_dict(open_drives(data)[0].rig) == rig_to_dict(rig)


def test_the_pairs(data):
    assert run("check", data) == 0
    pairs = Dataset(data, "berkeley", keep_poor=True, surfaces=True)
    assert list(pairs.names) == [1700000000080000000, 1700000000180000000]  # the third is withdrawn
    assert pairs[0]["image"].sum() == 4298794
    assert pairs[0]["depth"].sum() == pytest.approx(16504.34)


def test_the_pairs_can_be_rebuilt_from_the_raw_log(data):
    (drive,) = open_drives(data)
    assert len(list(read_log(log_files(drive.log_folder)))) == 88
    shutil.rmtree(data / "berkeley")
    assert run("label", data, "--jobs", 1) == run("check", data) == 0
    assert files(data / "berkeley").keys() == files(FIXTURES / "data" / "berkeley").keys()
    assert [(row.withdrawn, row.latitude) for row in drive.rows()] == [(0, 37.87), (0, 37.87), (1, 37.87)]
