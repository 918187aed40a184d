"""calibrate.launch and the rig's tf, under a real master."""

import json
import re
import urllib.request

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from depthrig.core.view import make_view
from depthrig.formats.rig import load_rig, save_rig
from depthrig.sim.boards import projection_error_px
from depthrig.sim.recording import Recording, Sensors, write_bag
from depthrig.sim.rig import default_rig, knocked
from depthrig.sim.street import Scenario, Street
from harness import wait_for

pytestmark = pytest.mark.ros


def test_calibrate_then_collect(ros, tmp_path):
    launch = ros.launch("calibrate.launch", cwd=tmp_path, simulate="true", page_port=0)
    url = wait_for(lambda: re.search(r"Open (http://127.0.0.1:\d+/)", launch.log.read_text()), "the page")[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pressed = set()

    def done():
        """Press the page's button as soon as each stage has enough, to keep the test short."""
        status = json.load(opener.open(url + "status"))
        if status["taken"] >= (9 if status["stage"] == "Lens" else 6) and status["judged"] not in pressed:
            pressed.add(status["judged"])
            opener.open(urllib.request.Request(url + "finish", b"{}", {"Content-Type": "application/json"}))
        return status["done"]

    wait_for(done, "the calibration", timeout_s=400)
    ros.stop(launch)
    assert "Held-out error" in launch.log.read_text()
    assert "Traceback" not in launch.log.read_text()
    assert not (tmp_path / "calibration").exists()
    written, truth = tmp_path / "demo/calibration/rig.yaml", default_rig()
    assert projection_error_px(load_rig(written), truth) < 0.3

    recording = Recording(Street(Scenario(duration_s=0.6, speed_mps=0, traffic=0)), Sensors(truth))
    write_bag(tmp_path / "street.bag", recording.messages())
    replay = ros.launch("replay.launch", cwd=tmp_path, bag="street.bag", city="yard", rig=written, out="data")
    assert replay.wait(200) == 0
    view, exposures = make_view(load_rig(written), "paper"), recording.exposures()
    labels = sorted((tmp_path / "data/yard").glob("*_depth.png"))
    assert len(labels) >= 3
    for path in labels:
        depth, t = cv2.imread(str(path), cv2.IMREAD_UNCHANGED), exposures[int(path.name.split("_")[0])]
        wrong, wrong_if_knocked = (
            recording.street.truth(view, rig.camera_from_lidar, t).wrong(depth).sum()
            / np.count_nonzero(depth)
            for rig in (truth, knocked(truth, 0.5))
        )
        assert np.count_nonzero(depth) > 10_000
        assert wrong < min(0.02, wrong_if_knocked / 4)


def test_a_bad_setting_ends_the_launch_with_one_line(ros, tmp_path):
    launch = ros.launch("calibrate.launch", cwd=tmp_path, drivers="false", square="8cm", page_port=0)
    launch.wait(200)
    assert "square must be metres" in launch.log.read_text()
    assert "Traceback" not in launch.log.read_text()


def test_tf_holds_the_camera_in_the_lidar_frame(ros, tmp_path):
    rig = default_rig()
    save_rig(tmp_path / "rig.yaml", rig)
    ros.node("rig_tf", rig=tmp_path / "rig.yaml")
    wait_for(lambda: "/tf_static" in dict(ros.master.getSystemState("/test")[2][0]), "the tf publisher")
    echo = ros.start("rostopic", "echo", "-n", 1, "/tf_static")
    assert echo.wait(200) == 0
    (tf,) = next(yaml.safe_load_all(echo.log.read_text()))["transforms"]
    assert (tf["header"]["frame_id"], tf["child_frame_id"]) == ("livox_frame", "camera")
    rotation, translation = (
        [float(v) for v in tf["transform"][key].values()] for key in ("rotation", "translation")
    )
    in_camera = (rig.camera_from_lidar @ [10, 2, 1, 1])[:3]
    np.testing.assert_allclose(Rotation.from_quat(rotation).apply(in_camera) + translation, [10, 2, 1])
