"""One run of collect.launch on simulated devices, left to itself, through every fault in turn."""

import os
import shutil
import signal
import struct
import subprocess
import time
import xmlrpc.client
from pathlib import Path

import pytest
import yaml

from depthrig.formats.layout import NOT_MOUNTED
from harness import Ros, depthrig, unavailable, wait_for
from sensors.simulated_drive import DEVICE_FAULTS, SimulatedDrive, act_out

pytestmark = pytest.mark.ros

STEPS_NS = (0, 3_600_730_000_000, -1_800_310_000_000)
RECOVERY_S = 3


class Car(SimulatedDrive):
    """It starts with neither sensor plugged in, and no data disk."""

    def __init__(self, ros, folder):
        super().__init__(folder / "data", STEPS_NS)
        self.ros, self._step = ros, folder / "step"
        self.root.mkdir()
        (self.root / NOT_MOUNTED).touch()
        self._step.write_bytes(bytes(8))
        source, library = Path(__file__).with_name("step_clock.c"), folder / "step_clock.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        self.launch = ros.launch(
            "collect.launch",
            env={"LD_PRELOAD": str(library), "CLOCK_STEP_FILE": str(self._step)},
            simulate="true",
            out=self.root,
            page_port="off",
            city="Los Gatos",
            faults="camera unplug 600, lidar unplug 600",
        )
        for text in ("waiting for the disk", "no Leopard camera", "no LiDAR heard"):
            wait_for(lambda text=text: text in self.launch.log.read_text(), text)
        self.fault()  # waits until both devices listen
        for node in ("camera", "simulated_horizon"):
            ros.master.setParam("/test", f"/{node}/faults", "")  # for when they are restarted
        self.drives_with_no_disk = self.drives()
        (self.root / NOT_MOUNTED).unlink()
        wait_for(lambda: ros.subscribers("/livox/lidar"), "the collector")
        plugged_in = self.fault("camera unplug 0", "lidar reboot 0")
        self.first_pair_s = self.flows_again(plugged_in + 1)  # by then the LiDAR has broadcast

    def fault(self, *faults):
        return act_out(self.ros.uri, self.ros.home, *faults)

    def step_clock(self, step_ns):
        with self._step.open("r+b") as file:
            file.write(struct.pack("q", step_ns))
        return time.monotonic()

    def pid(self, node):
        uri = self.ros.master.lookupNode("/test", f"/{node}")[2]
        try:
            return xmlrpc.client.ServerProxy(uri).getPid("/test")[2]
        except OSError:
            return None


@pytest.fixture(scope="module")
def car(tmp_path_factory, loop, loop_cache):
    if not Ros.installed() or not shutil.which("cc"):
        unavailable("ROS 1, the built workspace or a C compiler is missing; run scripts/setup --test")
    folder = tmp_path_factory.mktemp("car")
    with Ros(folder / "ros") as ros:
        (ros.home / "depthrig").symlink_to(loop_cache)
        yield Car(ros, folder)
    shutil.rmtree(folder / "data")


def test_the_disk_and_the_sensors_may_appear_after_start_up(car):
    assert car.drives_with_no_disk == []
    assert car.first_pair_s < RECOVERY_S


def test_other_ros_tools_can_read_the_topics(car):
    def echo(topic, *options):
        command = ["rostopic", "echo", "-n", "1", *options, topic]
        return next(yaml.safe_load_all(subprocess.check_output(command, env=car.ros.env, timeout=60)))

    info, cloud = echo("/camera/camera_info"), echo("/livox/lidar", "--noarr")
    assert (info["width"], info["height"], info["K"][0], info["P"][0]) == (1280, 960, 667, 667)
    assert (cloud["header"]["frame_id"], cloud["row_step"]) == ("livox_frame", 22 * cloud["width"])
    assert echo("/livox/imu")["linear_acceleration"]["z"] == pytest.approx(1, abs=0.5)
    (status,) = echo("/diagnostics", "--filter", "m.status[0].name == 'depthrig: lidar'")["status"]
    assert {"key": "status_word", "value": "0x00000000"} in status["values"]


@pytest.mark.parametrize(("fault", "ready_after_s"), DEVICE_FAULTS.items())
def test_device_faults(car, fault, ready_after_s):
    gaps = len(car.gaps())
    recovery_s = car.flows_again(car.fault(fault) + ready_after_s)
    assert recovery_s < RECOVERY_S
    assert len(car.gaps()) > gaps


@pytest.mark.parametrize("step_ns", [*STEPS_NS[1:], 0])
def test_the_hosts_clock_steps(car, step_ns):
    gaps = len(car.gaps())
    recovery_s = car.flows_again(car.step_clock(step_ns))
    assert recovery_s < RECOVERY_S
    assert "clock_jump" in [gap["reason"] for gap in car.gaps()[gaps:]]


@pytest.mark.parametrize("node", ["camera", "lidar", "collector"])
def test_a_node_is_killed(car, node):
    gaps, victim = len(car.gaps()), car.pid(node)
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: car.pid(node) not in (None, victim), "its successor")
    started = time.monotonic()  # loading Python is the one part that depends on the machine's speed
    recovery_s = car.flows_again(started)
    assert recovery_s < RECOVERY_S
    if node == "collector":
        before, after = car.drives()
        assert after.info["follows_interrupted"] == [before.id]
        assert before.info["interrupted"] and before.info["state"] == "closed"
    else:
        assert len(car.gaps()) > gaps


def test_no_fault_left_a_wrong_label_or_a_damaged_dataset(car, loop):
    assert "Traceback" not in car.launch.log.read_text()
    car.ros.stop(car.launch)
    _, errors_ms = car.stamp_errors_ms(loop).T
    assert len(errors_ms) >= len(car.pair_times()) > 10
    assert errors_ms.max() < 10
    assert all(drive.simulated and drive.info["city"] == "los-gatos" for drive in car.drives())
    check = depthrig("check", car.root)
    assert check.returncode == 0, check.stdout + check.stderr
