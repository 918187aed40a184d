"""The package, installed outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

import harness
from recordings import counts, frames_in, recording, save

PACKAGE = harness.REPOSITORY / "catkin_ws" / "src" / "depthrig"
SOURCES = {
    str(path.relative_to(PACKAGE / "src"))
    for path in (PACKAGE / "src" / "depthrig").rglob("*.*")
    if "__pycache__" not in path.parts
}


def copy_package(folder):
    ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(PACKAGE, folder / "catkin_ws" / "src" / "depthrig", symlinks=True, ignore=ignored)
    shutil.copytree(harness.REPOSITORY / "launch", folder / "launch")


def test_the_wheel_holds_every_file(tmp_path):
    copy_package(tmp_path)
    for name in "pyproject.toml", "README.md":
        shutil.copy(harness.REPOSITORY / name, tmp_path)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "."], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("depthrig-*.whl"))) as wheel:
        assert set(wheel.namelist()) >= SOURCES


@pytest.mark.ros
def test_launch_files_run_from_an_install_space(ros, tmp_path):
    copy_package(tmp_path)
    build = ["catkin_make", "-C", tmp_path / "catkin_ws", f"-DPYTHON_EXECUTABLE={sys.executable}", "install"]
    subprocess.run([*build, "-DCATKIN_ENABLE_TESTING=OFF"], check=True)
    for source in "launch", "catkin_ws/src", "catkin_ws/devel":
        shutil.rmtree(tmp_path / source)
    space = tmp_path / "catkin_ws" / "install"
    (modules,) = space.glob("lib/python3*/*-packages")
    assert all((modules / name).exists() for name in SOURCES)
    bag, _ = save(tmp_path, recording())
    alone = [f"--unset={name}" for name in ("CMAKE_PREFIX_PATH", "ROS_PACKAGE_PATH", "PYTHONPATH")]
    words = ["roslaunch", "depthrig", "replay.launch", f"bag:={bag}", f"out:={tmp_path / 'data'}", "rate:=3"]
    launch = ros.start("env", *alone, space / "env.sh", *words)
    assert launch.wait(120) == 0 and str(space / "share") in launch.log.read_text()
    assert counts(tmp_path / "data")["logged"] == frames_in(recording())

    def address(*settings):
        command = ["env", "-i", "PATH=/usr/bin", *settings, space / "env.sh", "sh", "-c", "echo $ROS_IP"]
        return subprocess.check_output(command, text=True).strip()

    assert address() == "127.0.0.1"
    assert address("ROS_IP=10.0.0.2") == "10.0.0.2"
    assert address("ROS_MASTER_URI=http://car:11311") == ""
