"""`depthrig ingest` on every kind of recording, and on bad ones."""

import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2

from depthrig.core.scan import Fix
from depthrig.dataset.drive import open_drives
from depthrig.dataset.frames import Frames
from depthrig.dataset.quality import faults
from depthrig.formats import clouds, messages
from depthrig.formats.messages import Message
from depthrig.formats.png import read_depth
from depthrig.formats.rawlog import log_files, read_log
from depthrig.formats.rig import save_rig
from depthrig.sim.recording import write_bag
from depthrig.sim.rig import default_rig
from harness import wait_for
from recordings import (
    assert_same_pairs,
    counts,
    files,
    frames_in,
    looped,
    recording,
    ros2_types,
    run,
    save,
    to_cdr,
)


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ingested")
    bag, rig = save(folder, recording())
    assert run("ingest", bag, "--rig", rig, "--city", "Los Gatos", "--out", folder / "data") == 0
    return bag, rig, folder / "data"


def test_a_bag_becomes_pairs_named_by_their_stamps(ingested):
    _, _, data = ingested
    stamps = [
        messages.nanoseconds(messages.parse(m).header.stamp) for m in recording() if m.type == messages.IMAGE
    ]
    assert files(data / "los-gatos").keys() == {
        f"{stamp}{end}.png" for stamp in stamps for end in ("", "_depth")
    }
    assert cv2.imread(str(data / "los-gatos" / f"{stamps[0]}.png")).shape == (352, 704, 3)
    (drive,) = open_drives(data)
    assert drive.simulated and drive.info["state"] == "closed" and drive.info["clock"]["lidar"] == "fitted"
    assert run("check", data) == 0


def test_the_raw_log_keeps_every_message_and_can_be_ingested(ingested, tmp_path):
    _, rig, data = ingested
    (log,) = log_files(open_drives(data)[0].log_folder)
    assert [m.arrival_ns for m in read_log([log])] == [m.arrival_ns for m in recording()[1:]]
    assert run("ingest", log, "--rig", rig, "--out", tmp_path) == 0
    assert files(tmp_path / "unsorted") == files(data / "los-gatos")


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_ros2_bags(ingested, tmp_path, storage):
    _, rig, data = ingested
    topics = {messages.IMAGE: "/cam/image", messages.IMU: "/livox/imu", messages.LIVOX_CLOUD: "/livox/lidar"}
    with rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=rosbag2.StoragePlugin[storage]) as bag:
        links = {
            t: bag.add_connection(name, messages.long_name(t), typestore=ros2_types())
            for t, name in topics.items()
        }
        for step, message in enumerate(recording()[1:]):
            bag.write(links[message.type], message.arrival_ns + step, to_cdr(message.type, message.data))
    (part,) = (path for path in (tmp_path / "bag").iterdir() if path.suffix != ".yaml")
    for source, out in (tmp_path / "bag", tmp_path / "folder"), (part, tmp_path / "file"):
        assert run("ingest", source, "--rig", rig, "--out", out) == 0
        assert_same_pairs(out / "unsorted", data / "los-gatos")


def test_a_faster_camera_gives_ten_pairs_a_second(tmp_path):
    bag, rig = save(tmp_path, stream := recording(2, camera_hz=30))
    assert run("ingest", bag, "--rig", rig, "--out", tmp_path / "data") == 0
    found = counts(tmp_path / "data")
    assert 19 <= found["pairs"] <= 21 and found["dropped"] == {"surplus": frames_in(stream) - found["pairs"]}


def test_repeated_stamps_take_the_next_free_nanosecond(tmp_path):
    bag, rig = save(tmp_path, stream := looped(recording(), 3))
    assert run("ingest", bag, "--rig", rig, "--out", tmp_path / "data") == 0
    rows = open_drives(tmp_path / "data")[0].rows()
    assert [(row.name - row.stamp_ns, row.segment) for row in rows] == [
        (loop, loop) for loop in range(3) for _ in range(frames_in(stream) // 3)
    ]


def test_with_no_rig_the_log_is_kept_for_label(ingested, tmp_path, capsys):
    bag, rig, data = ingested
    assert run("ingest", bag, "--out", tmp_path) == 0
    assert "no calibration" in capsys.readouterr().err and not (tmp_path / "unsorted").exists()
    assert counts(tmp_path)["dropped"] == {"no_rig": frames_in(recording())}
    assert run("label", tmp_path, "--rig", rig) == 0
    assert files(tmp_path / "unsorted").keys() == files(data / "los-gatos").keys()
    assert run("check", tmp_path) == 0


def test_running_again_changes_nothing(ingested, tmp_path, capsys):
    bag, rig, data = ingested
    shutil.copytree(data, tmp_path / "data")
    again = ["ingest", shutil.copy(bag, tmp_path / "renamed.bag"), "--rig", rig, "--out", tmp_path / "data"]
    assert run(*again, "--city", "los gatos") == 0
    assert run(*again, "--city", "los gatos", "--geometry", "full") == 1
    assert "depthrig label" in capsys.readouterr().err
    assert len(open_drives(tmp_path / "data")) == 1
    assert files(tmp_path / "data" / "los-gatos") == files(data / "los-gatos")
    assert run("move", tmp_path / "data", "--from", "los gatos", "--city", "Campbell") == 0
    assert run(*again, "--city", "los gatos") == run(*again, "--city", "campbell") == 0
    assert len(open_drives(tmp_path / "data")) == 1


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_an_interrupted_run_is_finished_by_the_next(tmp_path, how):
    bag, rig = save(tmp_path, stream := looped(recording(), 6))
    words = ["ingest", bag, "--rig", rig, "--out"]
    with subprocess.Popen([sys.executable, "-m", "depthrig", *words, tmp_path / "data"]) as first:
        wait_for(
            lambda: len(list(tmp_path.glob("data/drives/*/staging/*"))) > 20 or first.poll() is not None,
            "pairs",
        )
        first.send_signal(how)
    assert (
        run(*words, tmp_path / "data")
        == run(*words, tmp_path / "whole")
        == run("check", tmp_path / "data")
        == 0
    )
    assert_same_pairs(tmp_path / "data" / "unsorted", tmp_path / "whole" / "unsorted")
    (drive,) = open_drives(tmp_path / "data")
    assert [m.arrival_ns for m in read_log(log_files(drive.log_folder))] == [
        m.arrival_ns for m in stream if m.type != messages.STRING
    ]


def test_the_reports_city_folder(tmp_path):
    (city := tmp_path / "Palo Alto").mkdir()
    save_rig(tmp_path / "rig.yaml", default_rig(0.25))
    for count, distance in enumerate([10.0, 20.0]):
        name = f"{count:09}_{1618097868559354454 + count * 10**8}"
        for end in (".png", "_depth.png"):
            cv2.imwrite(str(city / f"{name}{end}"), np.full((240, 320, 3), 90, np.uint8))
        np.save(city / f"{name}.npy", [[distance, 0, 0, 7], [0, 0, 0, 0]])
    assert run("ingest", city, "--rig", tmp_path / "rig.yaml", "--out", tmp_path / "data") == 0
    depths = [read_depth(path) for path in sorted(tmp_path.glob("data/unsorted/16180978*_depth.png"))]
    assert [depth[depth > 0].item() / 256 for depth in depths] == pytest.approx([10, 20], abs=0.2)


@pytest.mark.parametrize("spinning", [False, True])
def test_untimed_livox_sweeps_of_a_moving_car_are_rated_smeared(tmp_path, spinning):
    def untimed(message):
        xyz = np.vstack([clouds.parse_cloud(message)[0].xyz, [[-9, 0, 0]] if spinning else [[9, 0, 0]]])
        points = xyz.astype("<f4").view([(axis, "<f4") for axis in "xyz"]).ravel()
        return replace(
            message, type=messages.POINT_CLOUD, data=clouds.cloud_bytes(message.arrival_ns, points)
        )

    stream = [untimed(m) if m.type in messages.CLOUD_TYPES else m for m in recording(boot_s=None)]
    bag, rig = save(tmp_path, stream)
    assert run("ingest", bag, "--rig", rig, "--out", tmp_path / "data") == 0
    smeared = faults(Frames.open(tmp_path / "data"))["smeared"]
    assert not smeared.any() if spinning else smeared.mean() > 0.7
    (drive,) = open_drives(tmp_path / "data")
    del drive.info["clock"]["smeared"]  # as 0.1.0 wrote it
    drive.save()
    assert run("label", tmp_path / "data") == 0
    assert open_drives(tmp_path / "data")[0].info["clock"]["smeared"] is not spinning


def test_several_cameras_need_a_choice(ingested, tmp_path, capsys):
    bag, rig, _ = ingested
    with rosbag1.Reader(bag) as source, rosbag1.Writer(tmp_path / "two.bag") as copy:
        for c in source.connections:
            for topic in ["/left", "/right"] if "image" in c.topic else [c.topic]:
                link = copy.add_connection(topic, c.msgtype, typestore=messages.typestore())
                for _, time_ns, data in source.messages([c]):
                    copy.write(link, time_ns, data)
    words = ["ingest", tmp_path / "two.bag", "--rig", rig, "--out", tmp_path / "data"]
    assert run(*words) == 1 and "/left, /right" in capsys.readouterr().err
    assert run(*words, "--image-topic", "right") == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("no bytes", "is empty"),
        ("no messages", "is empty"),
        ("cut bag", "cut off"),
        ("cut mcap", "cut off"),
        ("no lidar", "no lidar topic"),
        ("size", "is for 1280x960 images but the camera's are 320x240"),
        ("city", "looks like a path"),
        ("missing", "does not exist"),
    ],
)
def test_a_fault_gets_one_line_and_leaves_nothing(ingested, tmp_path, capsys, fault, cause):
    good, rig, data = ingested
    bag, city = (
        tmp_path / ("bad.mcap" if fault == "cut mcap" else "bad.bag"),
        "../x" if fault == "city" else "x",
    )
    if fault in ("no messages", "no lidar"):
        write_bag(bag, [m for m in recording() if fault == "no lidar" and m.type == messages.IMAGE])
    elif fault != "missing":
        whole = (next(data.glob("drives/*/raw/*.mcap")) if fault == "cut mcap" else good).read_bytes()
        bag.write_bytes(whole[: 0 if fault == "no bytes" else len(whole) // 2 if "cut" in fault else None])
    if fault == "size":
        save_rig(rig := tmp_path / "large.yaml", default_rig())
    assert run("ingest", bag, "--rig", rig, "--city", city, "--out", tmp_path / "data") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not any(path.is_file() for path in (tmp_path / "data").rglob("*"))


def test_simulated_data_is_kept_out_of_a_real_dataset(ingested, tmp_path, capsys):
    simulated, rig, _ = ingested
    write_bag(tmp_path / "unmarked.bag", recording()[1:])
    assert run("ingest", tmp_path / "unmarked.bag", "--rig", rig, "--out", tmp_path / "data") == 0
    assert run("ingest", simulated, "--rig", rig, "--city", "x", "--out", tmp_path / "data") == 1
    assert "holds real drives" in capsys.readouterr().err


def test_gps_sorts_a_recording_into_cities_and_a_silence_is_noted(tmp_path):
    (cities := tmp_path / "cities").mkdir()
    ring = [[10, 50], [11, 50], [11, 51], [10, 51], [10, 50]]
    (cities / "Erfurt.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    start_ns = recording()[0].arrival_ns
    fix = Message(messages.FIX, messages.fix_bytes(Fix(start_ns, 50.5, 10.5)), start_ns)
    heard = [m for m in recording() if m.type != messages.IMAGE or not 5e8 < m.arrival_ns - start_ns < 8.5e8]
    bag, rig = save(tmp_path, [fix, *heard])
    assert run("ingest", bag, "--rig", rig, "--cities", cities, "--out", tmp_path / "data") == 0
    (drive,) = open_drives(tmp_path / "data")
    assert {(row.city, row.latitude) for row in drive.rows()} == {("erfurt", 50.5)}
    assert [(gap["reason"], gap["seconds"]) for gap in drive.info["gaps"]] == [("no_frames", 0.5)]
