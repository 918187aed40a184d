import os
import shutil
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest

from depthrig.cli.main import main
from depthrig.formats.layout import NOT_MOUNTED
from depthrig.formats.png import read_image
from depthrig.sensors.doctor import devices, host
from depthrig.sensors.health import Level
from depthrig.sim.devices import loop as loop_module
from depthrig.sim.devices.cameras import SimulatedLeopard
from depthrig.sim.devices.horizon import running_horizon
from harness import REPOSITORY
from sensors.virtual_camera import Bench

RIG = REPOSITORY / "launch" / "simulated_rig.yaml"


@pytest.fixture
def hasty(monkeypatch):
    """For a device that will never answer."""
    monkeypatch.setattr(devices, "_PATIENCE_S", 0.5)


@pytest.mark.parametrize("mounted", [True, False])
def test_the_command_checks_everything(loop, tmp_path, capsys, monkeypatch, mounted):
    monkeypatch.setattr(loop_module, "load_loop", lambda _: loop)
    monkeypatch.setattr(host, "write_speed", lambda _: 3e8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 102e9))
    if not mounted:
        (tmp_path / NOT_MOUNTED).touch()
    words = ["doctor", "--simulate", "--rig", RIG, "--out", tmp_path, "--snapshot", tmp_path / "seen.png"]
    assert main([*map(str, words)]) == (0 if mounted else 1)
    out = capsys.readouterr().out
    for name in ("USB link", "frame rate", "exposure", "focus", "LiDAR status", "calibration"):
        assert f"ok    {name}" in out
    assert ("100 minutes" if mounted else "Not ready: fix disk.") in out
    assert read_image(tmp_path / "seen.png").shape == (960, 1280, 3)


def test_usb_2_fails(loop, hasty):
    bench = Bench(SimulatedLeopard(loop))
    bench.kernel.speed_mbps = 480
    checks, _ = devices.check_camera(bench.driver)
    assert (checks["USB link"].level, checks["frame rate"].level) == (Level.ERROR, Level.ERROR)
    assert "USB 3 port" in checks["USB link"].message


def test_a_slow_camera_fails(loop):
    class Slow(SimulatedLeopard):
        def expose(self, stamp_ns):
            return *super().expose(stamp_ns)[:2], 125_000_000

    health = devices.check_camera(Bench(Slow(loop)).driver)[0]["frame rate"]
    assert (health.level, health.message[:6]) == (Level.ERROR, "8.0 Hz")


def test_a_lens_that_is_out_of_focus_or_capped_is_noticed(loop):
    soft = cv2.GaussianBlur(loop.mosaics[0], (0, 0), 3)
    bench = Bench(SimulatedLeopard(replace(loop, mosaics=soft[None])))
    assert "focus it" in devices.check_camera(bench.driver)[0]["focus"].message
    bench.kernel.fault("light", 0)
    checks, _ = devices.check_camera(bench.driver)
    assert "lens cap" in checks["exposure"].message
    assert "no edges" in checks["focus"].message


@pytest.mark.parametrize("sigma", [1, 2, 4])
def test_blur_is_measured_in_pixels_on_a_real_photograph(shared_data, sigma):
    photograph = read_image(shared_data / "kitti-depth-gt" / "rgb" / "0000000050.png")
    assert devices.blur_px(photograph) < devices.SHARP_PX
    assert devices.blur_px(cv2.GaussianBlur(photograph, (0, 0), sigma)) == pytest.approx(sigma, rel=0.2)


def test_a_dirty_or_covered_lidar(loop):
    with running_horizon(replace(loop, xyz_mm=np.zeros_like(loop.xyz_mm))) as (horizon, settings):
        horizon.fault("dirty")
        checks = devices.check_lidar(settings)
    assert "wipe it" in checks["LiDAR status"].message
    assert checks["LiDAR points"].level == Level.ERROR


def test_an_absent_lidar(loop, hasty):
    with running_horizon(loop) as (horizon, settings):
        horizon.fault("unplug", 600)
        (health,) = devices.check_lidar(settings).values()
    assert health.level == Level.ERROR
    assert "scripts/setup-network" in health.message


def test_calibration(tmp_path):
    assert host.check_calibration(tmp_path / "rig.yaml", None).level == Level.WARN
    wrong_size = host.check_calibration(RIG, (1920, 1080))
    assert wrong_size.level == Level.ERROR
    assert "1920" in wrong_size.message


def test_a_clock_that_is_behind_the_last_drive_fails(tmp_path):
    (drive := tmp_path / "drives" / "last").mkdir(parents=True)
    (drive / "drive.json").touch()
    assert host.check_clock(tmp_path).level < Level.ERROR
    os.utime(drive, (0, time.time() + 86_400))
    assert host.check_clock(tmp_path).level == Level.ERROR


def test_a_slow_or_full_disk_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_TRIAL_BLOCKS", 1)
    assert host.write_speed(tmp_path) > 0
    assert not any(tmp_path.iterdir())
    monkeypatch.setattr(host, "write_speed", lambda _: 10e6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 2e9))
    assert [health.level for health in host.check_disk(tmp_path / "new" / "data").values()] == [
        Level.ERROR
    ] * 2
