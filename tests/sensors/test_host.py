"""The one-time scripts, with --dry-run and stand-ins for the system's tools; and the launch files."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

from depthrig.formats.rig import load_rig
from depthrig.sim.rig import default_rig
from harness import REPOSITORY


@pytest.fixture
def script(tmp_path):
    def run(name, *words, **tools):
        for tool, body in tools.items():
            (path := tmp_path / tool.replace("_", "-")).write_text(f"#!/bin/sh\n{body}\n")
            path.chmod(0o755)
        command = [REPOSITORY / "scripts" / name, *words, "--dry-run"]
        env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.stdout if done.returncode == 0 else f"refused: {done.stderr}"

    return run


def test_network(script):
    managed = script("setup-network", "lo", systemctl='[ "$3" = NetworkManager ]', nmcli="exit 1", ip="")
    assert "ipv4.addresses 192.168.1.50/24 ipv4.never-default yes" in managed
    plain = script("setup-network", "lo", "10.0.0.9", systemctl="exit 1")
    assert "Address=10.0.0.9/24" in plain and "disable systemd-networkd-wait-online" in plain
    assert "wait-online" not in script("setup-network", "lo", systemctl='[ "$1" = is-enabled ]')
    assert "not an address" in script("setup-network", "lo", "192.168.1.999")
    assert "one of:" in script("setup-network", "no-such-port")
    assert "way to the internet" in script("setup-network", "lo", ip="echo default via 10.0.0.1")


def test_camera(script):
    assert 'ATTR{idVendor}=="2a0b", GROUP="video"' in script("setup-camera")
    assert script("setup-camera", "--help").startswith("Once per computer")


def test_a_setting_joins_the_users_env_file(tmp_path):
    (tmp_path / "scripts").mkdir()
    (env := tmp_path / ".env").write_bytes(b"PAGE_TOKEN=secret\r\nDATA=old\r\nCITY=Jos\xe9")
    env.chmod(0o600)
    lines = 'source "$1" --dry-run; dry_run=; remember DATA "/my disk"'
    command = ["bash", "-c", lines, tmp_path / "scripts" / "setup-disk", REPOSITORY / "scripts" / "host.sh"]
    assert b"secret" not in subprocess.check_output(command, env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert env.read_bytes() == b"PAGE_TOKEN=secret\r\nCITY=Jos\xe9\nDATA='/my disk'\n"
    assert env.stat().st_mode & 0o777 == 0o600


def test_setup_names_a_space_in_its_path(tmp_path):
    (scripts := tmp_path / "my rig" / "scripts").mkdir(parents=True)
    done = subprocess.run([shutil.copy(REPOSITORY / "scripts" / "setup", scripts)], capture_output=True)
    assert done.returncode == 1 and b"a path with a space" in done.stderr


def test_disk(script, tmp_path):
    tools = {"blkid": '[ "$2" = TYPE ] && echo ext4 || echo 1234', "systemd_escape": "echo escaped"}
    plan = script("setup-disk", "/dev/null", tmp_path / "disk", findmnt="exit 1", **tools)
    steps = [plan.index(step) for step in ("disk/DISK_NOT_MOUNTED", "What=/dev/disk/by-uuid/1234", " start ")]
    assert steps == sorted(steps)
    assert f"DATA='{tmp_path}/disk'" in plan
    assert not (tmp_path / "disk").exists()
    assert "the disk would hide" in script("setup-disk", "/dev/null", tmp_path)
    assert "holds exfat" in script("setup-disk", "/dev/null", tmp_path / "disk", blkid="echo exfat")


def test_boot(script):
    assert "\nEnvironment=CITY=\n" in script("setup-boot", docker="")
    assert "Compose plugin" in script("setup-boot", docker="exit 125")


def test_the_city_lasts_until_the_next_boot(tmp_path):
    note, name = tmp_path / "city", "São  Paulo $(id) *"

    def city(verb, name=name):
        env = os.environ | {"CITY_NOTE": str(note), "CITY": name}
        return subprocess.check_output([REPOSITORY / "docker" / "city", verb], env=env).decode()

    assert city("get") == ""
    city("set")
    assert city("get") == name
    note.write_text("an-earlier-boot berkeley")
    assert city("get") == ""
    for garbled in "Jos\udce9", "berkeley\rLIMIT=5":  # from a .env in Latin-1, or with CR line ends
        city("set", garbled)
        assert city("get") == ""


def test_the_simulated_rig_is_the_simulators():
    saved, true = load_rig(REPOSITORY / "launch" / "simulated_rig.yaml"), default_rig()
    np.testing.assert_allclose(saved.camera_from_lidar, true.camera_from_lidar, atol=1e-9)
    np.testing.assert_allclose(saved.camera.matrix, true.camera.matrix)
    np.testing.assert_allclose(saved.camera.distortion, true.camera.distortion)


@pytest.mark.ros
def test_collect_launch_chooses_the_driver_the_rig_and_the_folder(ros):
    def parameters(*words):
        command = ["roslaunch", "--dump-params", "depthrig", "collect.launch", *words]
        return yaml.safe_load(subprocess.check_output(command, env=ros.env))

    real, vendor = parameters("camera:="), parameters("lidar:=Vendor", "limit:=5")
    assert (real["/collector/out"], real["/collector/rig"]) == ("data", "calibration/rig.yaml")
    assert (real["/lidar/simulate"], real["/camera/simulate"]) == (False, False)
    assert (vendor["/xfer_format"], vendor["/collector/limit"]) == (1, "5")
    assert "/lidar/simulate" not in vendor
    simulated = parameters("simulate:=true", "lidar:=vendor", "rig:=mine.yaml")
    assert (simulated["/collector/out"], simulated["/collector/simulated"]) == ("demo/data", True)
    assert simulated["/collector/rig"].endswith("simulated_rig.yaml")
    assert "/xfer_format" not in simulated


@pytest.mark.ros
def test_view_launch_plays_a_bag_away_from_the_sensors_topics(ros):
    def ask(*words):
        return subprocess.check_output(["roslaunch", *words], env=ros.env | {"PWD": "/home/me"}, text=True)

    assert len(ask("--nodes", "depthrig", "view.launch").split()) == 1
    player = ask("--args", "/play_exported", "depthrig", "view.launch", "bag:=my drive.bag")
    assert "--prefix /exported /home/me/my drive.bag" in player


@pytest.mark.ros
def test_no_node_has_spinning_blas_threads(ros):
    code = """
import depthrig.ros.collector, threadpoolctl
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"})
"""
    env = {name: value for name, value in ros.env.items() if name != "OPENBLAS_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "{1}\n"
