"""`docker compose up` under a real engine, with the car's own services."""

import json
import shutil
import subprocess

import pytest

from docker_harness import OWNER, Compose, require_docker
from harness import change_city, free_port, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500)]


def test_a_drive_that_starts_by_itself_is_unsorted_until_a_city_is_typed(tmp_path):
    require_docker()
    files, data = "docker-compose.yml:docker/simulate.yml", tmp_path / "demo" / "data"

    def pairs_in(city, more_than=0):
        wait_for(lambda: len([*data.glob(f"{city}/*_depth.png")]) > more_than, f"pairs in {city}", 120)
        return [*data.glob(f"{city}/*_depth.png")]

    ports = {"ROS_PORT": free_port(), "PAGE_PORT": free_port()}
    with Compose(tmp_path, "depthrig-car", COMPOSE_FILE=files, **ports) as compose:
        compose("up", "--detach", "--build", CITY="Los Gatos")
        assert pairs_in("los-gatos")[0].stat().st_uid == OWNER
        container = compose("ps", "--quiet", "collect").strip()
        inspected = json.loads(subprocess.check_output(["docker", "inspect", container]))[0]
        health, settings = inspected["Config"]["Healthcheck"]["Test"][1:], inspected["HostConfig"]
        assert compose("exec", "-T", "collect", *health).strip() == "collecting"
        assert (settings["Privileged"], settings["DeviceCgroupRules"]) == (False, ["c 81:* rw", "c 189:* rw"])
        # The network is the host's, but ss names only the container's own processes.
        sockets = compose("exec", "-T", "collect", "docker/entrypoint", "ss", "-Hltnp").splitlines()
        assert {line.split()[3].rpartition(":")[0] for line in sockets if "users:" in line} == {"127.0.0.1"}

        change_city(f"http://127.0.0.1:{ports['PAGE_PORT']}/", "Albany")
        compose("restart", "--no-deps", "collect")
        pairs_in("albany", more_than=len([*data.glob("albany/*_depth.png")]) + 10)

        # A reboot, as the service sees it: the city was noted under another boot's id.
        compose("exec", "-T", "collect", "sed", "-i", "s/^/earlier-/", "/run/depthrig/city")
        pairs_in("unsorted")
        before = len(pairs_in("los-gatos"))
        compose("up", "--detach", CITY="Los Gatos")
        pairs_in("los-gatos", more_than=before)


def test_a_vendor_workspace_that_only_links_to_its_package_gives_way_to_the_built_in_driver(tmp_path):
    require_docker()
    with Compose(tmp_path, "depthrig-car", LIVOX_WS=(workspace := tmp_path / "ws")) as compose:
        package, programs = workspace / "src/livox_ros_driver", workspace / "devel/lib/livox_ros_driver"
        for folder in package.parent, programs:
            folder.mkdir(parents=True)
        (workspace / "devel/.catkin").write_text("/elsewhere/src")
        shutil.copy("/bin/true", programs / "livox_ros_driver_node")
        package.symlink_to("/elsewhere/livox_ros_driver")
        words = "run", "--rm", "--build", "--no-deps", "collect", "docker/collect", "lidar:=vendor", "--nodes"
        assert "/lidar" in compose(*words).split()
        package.unlink()
        package.mkdir()
        (package / "package.xml").write_text("<package><name>livox_ros_driver</name></package>")
        assert "/livox_lidar_publisher" in compose(*words).split()
