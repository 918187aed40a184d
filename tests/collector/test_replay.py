"""`rosbag play` into the node, under a real master, against `ingest` of the same bag."""

import random
import signal
import time

import cv2
import pytest

from depthrig.dataset.drive import open_drives
from depthrig.formats.rawlog import log_files, read_log
from depthrig.sim.recording import CLOUD_FORMATS
from harness import wait_for
from recordings import assert_same_pairs, counts, files, frames_in, looped, recording, run, save

pytestmark = pytest.mark.ros
TOPICS = ["/camera/image_raw", "/livox/lidar", "/livox/imu"]


def collector(ros, **parameters):
    node = ros.node("collector", **parameters)
    wait_for(lambda: ros.subscribers("/depthrig/simulated"), "the collector")
    return node


def play(ros, bag, *options):
    return ros.start("rosbag", "play", "-q", "--wait-for-subscribers", *options, bag, "--topics", *TOPICS)


def ingested(folder, bag, rig):
    assert run("ingest", bag, "--rig", rig, "--out", folder / "ingested") == 0
    return folder / "ingested" / "unsorted"


@pytest.mark.parametrize(
    ("cloud", "phase_ms", "loops"), [*zip(CLOUD_FORMATS, (0, 25, 50, 75, 100), (1, 1, 3, 1, 1), strict=True)]
)
def test_replay_gives_what_ingest_gives(ros, tmp_path, cloud, phase_ms, loops):
    bag, rig = save(
        tmp_path, stream := looped(recording(cloud=cloud, phase_ms=phase_ms, jitter_ms=15), loops)
    )
    reference = ingested(tmp_path, bag, rig)
    launch = ros.launch(
        "replay.launch", bag=bag.name, rig=rig.name, out="my data", city="Los Gatos", rate=2, cwd=tmp_path
    )
    assert launch.wait(90) == 0
    assert counts(tmp_path / "my data")["pairs"] == frames_in(stream)
    assert_same_pairs(tmp_path / "my data" / "los-gatos", reference)
    assert open_drives(tmp_path / "my data")[0].simulated


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_looping_bag_into_the_live_node_and_a_signal_flushes_everything(ros, tmp_path, how):
    bag, rig = save(tmp_path, stream := recording(boot_s=None, phase_ms=50))
    reference = ingested(tmp_path, bag, rig)
    node = collector(ros, rig=rig, out=(data := tmp_path / "data"))
    play(ros, bag, "--loop")
    wait_for(lambda: counts(data)["pairs"] > frames_in(stream) + 3, "the second loop")
    assert ros.stop(node, how) == 0
    (drive,) = open_drives(data)
    logged = sum(bool(message.frame) for message in read_log(log_files(drive.log_folder)))
    assert drive.info["state"] == "closed" and len(drive.rows()) == logged == counts(data)["frames"]
    assert logged - counts(data)["pairs"] <= 2 and run("check", data) == 0
    for row in drive.rows()[frames_in(stream) :]:
        for kind in row.checksums():
            drive.path(row, kind).unlink()
    assert_same_pairs(data / "unsorted", reference)


def test_kill_at_random_moments_tears_nothing_and_loses_under_a_second(ros, tmp_path):
    bag, rig = save(tmp_path, recording(boot_s=None))
    data, rng, earlier = tmp_path / "data", random.Random(5), {}
    play(ros, bag, "--loop")
    for attempt in range(1, 5):
        node = ros.node("collector", rig=rig, out=data)
        wait_for(
            lambda n=attempt: counts(data) and len(open_drives(data)) == n and counts(data)["pairs"], "pairs"
        )
        time.sleep(rng.random() * 0.6)
        killed_ns = time.time_ns()
        ros.stop(node, signal.SIGKILL)
        assert (
            killed_ns - max(m.arrival_ns for m in read_log(log_files(open_drives(data)[-1].log_folder))) < 1e9
        )
        now = files(data / "unsorted")
        assert earlier.items() <= now.items()
        assert all(
            cv2.imread(str(data / "unsorted" / name)) is not None for name in now.keys() - earlier.keys()
        )
        earlier = now
    assert run("check", data) == 0


def test_at_the_limit_the_collector_finishes_its_files_and_idles(ros, tmp_path):
    bag, rig = save(tmp_path, recording(boot_s=None))
    node = collector(ros, rig=rig, out=tmp_path / "data", limit=4)
    play(ros, bag, "--loop")
    wait_for(lambda: "done" in node.log.read_text(), "the limit")
    assert (
        open_drives(tmp_path / "data")[0].info["state"] == "closed"
        and len(files(tmp_path / "data" / "unsorted")) == 8
    )
    assert ros.node("health").wait(30) == 0 and node.poll() is None


def test_mistakes_are_said_and_the_drive_is_kept(ros, tmp_path):
    bag, rig = save(tmp_path, stream := recording())
    node = collector(ros, rig=tmp_path / "absent.yaml", city="../x", out=(data := tmp_path / "data"))
    play(ros, bag, "--keep-alive")
    echo = ros.start("rostopic", "echo", "/diagnostics")
    wait_for(lambda: "nothing is arriving from the camera or the LiDAR" in node.log.read_text(), "the reason")
    assert "looks like a path" in node.log.read_text() and "no calibration" in node.log.read_text()
    assert "dropped no_rig" in echo.log.read_text() and ros.node("health").wait(30) == 1
    assert ros.stop(node) == run("label", data, "--rig", rig) == 0
    assert len(files(data / "unsorted")) == 2 * frames_in(stream)


def test_replay_refuses_a_cut_off_bag(ros, tmp_path):
    bag, rig = save(tmp_path, recording())
    bag.write_bytes(bag.read_bytes()[:1_000_000])
    node = ros.node("replay", bag=bag, rig=rig, out=tmp_path / "data")
    assert node.wait(60) == 1
    (line,) = node.log.read_text().splitlines()
    assert "cut off" in line
