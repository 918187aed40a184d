"""The README's demo, under Docker and on the machine itself."""

import subprocess

import cv2
import pytest

from depthrig.dataset.drive import open_drives
from docker_harness import OWNER, Compose, require_docker
from harness import REPOSITORY


def assert_demo(folder, output):
    (drive,) = open_drives(folder / "data")
    assert drive.simulated and drive.info["counts"]["pairs"] == 50
    assert cv2.imread(str(folder / "overlay.png")).shape == (352, 704, 3)
    assert "demo/data/demo" in output and "demo/overlay.png" in output.splitlines()[-1]


@pytest.mark.docker
@pytest.mark.timeout(1500)
def test_the_demo_under_docker(tmp_path):
    require_docker()
    with Compose(tmp_path) as compose:
        output = compose("run", "--rm", "--build", "demo")
    assert_demo(tmp_path / "demo", output)
    assert {path.stat().st_uid for path in (tmp_path / "demo" / "data").rglob("*")} == {OWNER}
    assert not (tmp_path / "data").exists()


@pytest.mark.ros
def test_the_demo_script(ros, tmp_path):
    """In a folder of links to the checkout, so that the user's own demo is left alone."""
    for name in ".venv", "catkin_ws":
        (tmp_path / name).symlink_to(REPOSITORY / name)
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "demo").write_bytes((REPOSITORY / "scripts" / "demo").read_bytes())
    env = ros.env | {"DEPTHRIG_IMAGE": "1"}  # as in the image: already set up
    assert_demo(
        tmp_path / "demo",
        subprocess.check_output(["bash", tmp_path / "scripts" / "demo"], env=env, text=True),
    )
    assert not ros.subscribers("/livox/lidar")
