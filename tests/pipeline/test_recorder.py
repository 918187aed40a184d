"""The live recorder's faults: a full disk, a power cut, full queues, and a mistake in labelling."""

import errno
import os
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from depthrig.dataset.drive import Drive
from depthrig.dataset.index import Row
from depthrig.dataset.writer import DriveWriter, close_interrupted
from depthrig.formats import messages
from depthrig.formats.rawlog import log_files, read_log
from depthrig.labels.first_pass import FirstPass
from depthrig.pipeline import health, recorder
from depthrig.pipeline.events import Frame
from depthrig.pipeline.gaps import Gaps
from depthrig.pipeline.recorder import Options, Recorder
from harness import wait_for
from recordings import RIG, files, frames_in, looped, recording, run


def new_drive(root):
    return Drive.create(root, "drive", city="here", geometry="paper", simulated=True, source="test")


def start(root, rig=RIG, **options):
    running = Recorder(new_drive(root), rig, Options(**options))
    running.start()
    return running


def feed(running, stream):
    for message in stream:
        if message.type != messages.STRING:
            running.submit(message)


def thirds():
    stream = looped(recording(), 3)
    return [stream[i * len(stream) // 3 : (i + 1) * len(stream) // 3] for i in range(3)]


def test_a_full_disk_raises_the_alarm_and_collection_resumes(tmp_path, monkeypatch):
    disk = SimpleNamespace(total=10**12, free=10**11)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    running, (before, during, after) = start(tmp_path), thirds()
    each = frames_in(before)
    feed(running, before)
    wait_for(lambda: running.status().frames == each and running.status().pairs, "pairs")
    disk.free, kept = 10**8, files(tmp_path / "here")
    wait_for(lambda: "disk is full" in running.status().alarm, "the alarm")
    feed(running, during)
    wait_for(lambda: running.status().dropped.get("disk_full") == each, "the drops")
    disk.free = 10**11
    wait_for(lambda: "disk" not in running.status().alarm, "the alarm to end")
    feed(running, after)
    running.close()
    assert (running.status().pairs, running.status().dropped) == (2 * each, {"disk_full": each})
    assert kept.items() <= files(tmp_path / "here").items() and run("check", tmp_path) == 0


def test_a_write_that_fails_with_no_warning_leaves_no_torn_pair(tmp_path, monkeypatch):
    write, failures = Path.write_bytes, iter([False] * 5 + [True])

    def failing(path, content):
        if path.suffix == ".depth" and next(failures, False):
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", failing)
    running = start(tmp_path)
    feed(running, recording())
    running.close()
    status = running.status()
    assert status.dropped.keys() == {"disk_full"} and status.frames == frames_in(recording())
    assert run("check", tmp_path) == 0


def test_everything_is_synced_within_two_seconds_and_before_it_is_named(tmp_path, monkeypatch):
    """A power cut keeps only what was synced."""
    synced, fsync, rename = {}, os.fsync, Path.replace

    def noting(descriptor):
        status = os.fstat(descriptor)
        fsync(descriptor)
        synced[status.st_ino] = status.st_size

    def checking(path, target):
        assert synced.get(path.stat().st_ino) == path.stat().st_size, (
            f"{target} was named before it was synced"
        )
        return rename(path, target)

    monkeypatch.setattr(os, "fsync", noting)
    monkeypatch.setattr(Path, "replace", checking)
    running = start(tmp_path)
    feed(running, recording())
    wait_for(lambda: running.status().pairs == frames_in(recording()), "the pairs, with the drive still open")
    (log,) = log_files(running.drive.log_folder)
    wait_for(lambda: synced.get(log.stat().st_ino) == log.stat().st_size, "the log's sync")
    assert len(list(read_log([log]))) == len(recording()) - 1
    assert 1.5 * recorder.FLUSH_S + recorder.SYNC_S < 1
    running.close()


@pytest.mark.parametrize("renames", range(4))
def test_a_commit_that_is_cut_short_is_finished_later(tmp_path, monkeypatch, renames):
    writer = DriveWriter(drive := new_drive(tmp_path)).__enter__()
    for frame in 1, 2:
        writer.add(Row(frame, 100, "here"), {"image": b"i%d" % frame, "depth": b"d%d" % frame})
    rename, allowed = Path.replace, iter(range(renames))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "replace", lambda path, target: [next(allowed), rename(path, target)])
        writer.commit()
    writer.add(Row(3, 200, "here"), {"image": b"torn"})
    writer._held.close()  # the lock ends with a killed process
    assert close_interrupted(tmp_path) == [drive.id]
    assert files(tmp_path / "here") == {
        "100.png": b"i1",
        "100_depth.png": b"d1",
        "101.png": b"i2",
        "101_depth.png": b"d2",
    }


def test_slow_labelling_costs_no_raw_data_and_every_frame_is_counted(tmp_path, monkeypatch):
    gate, label = threading.Event(), FirstPass.label
    monkeypatch.setattr(FirstPass, "label", lambda *given: gate.wait() and label(*given))
    monkeypatch.setattr(recorder, "QUEUE_BYTES", 4 << 20)
    running, stream = start(tmp_path), looped(recording(), 3)
    for message in stream:
        feed(running, [message])
        wait_for(lambda: running._inbox._size < 2 << 20, "the log's thread")
    gate.set()
    running.close()
    status = running.status()
    assert status.frames == frames_in(stream) and status.dropped["unfinished"] > 10
    assert run("label", tmp_path) == 0 and len(files(tmp_path / "here")) == 2 * frames_in(stream)


def test_a_full_queue_drops_and_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "QUEUE_BYTES", 2 << 20)
    running = Recorder(new_drive(tmp_path), RIG, Options())
    feed(running, recording())
    running.start()
    running.close()
    assert running.status().frames == frames_in(recording()) and running.status().dropped["queue_full"] > 5


def test_a_fault_in_labelling_does_not_end_the_drive(tmp_path, monkeypatch):
    label, calls = FirstPass.label, iter(range(-3, 99))
    monkeypatch.setattr(FirstPass, "label", lambda *given: 1 / next(calls) and label(*given))
    running = start(tmp_path)
    feed(running, recording())
    running.close()
    assert running.status().dropped == {"label_error": 1}


def test_a_rig_for_another_size_keeps_the_log_and_says_why(tmp_path):
    running = start(tmp_path, RIG.with_size(640, 480))
    feed(running, recording())
    running.close()
    assert "is for 640x480 images" in running.problem and running.drive.rig is None
    assert running.status().dropped == {"wrong_size": frames_in(recording())}


def test_the_limit_pause_and_a_change_of_city(tmp_path):
    first, second, third = thirds()
    each = frames_in(first)
    running = start(tmp_path, limit=each + 3)
    feed(running, first)
    wait_for(lambda: running.status().frames == each, "the first part")
    running.pause()
    feed(running, second)
    wait_for(lambda: running.status().dropped.get("paused") == each, "the paused part")
    running.set_city("Los Gatos")
    running.resume()
    feed(running, third)
    assert running.done.wait(60) and running.drive.info["state"] == "closed"
    assert (len(files(tmp_path / "here")), len(files(tmp_path / "los-gatos"))) == (2 * each, 6)


@pytest.mark.parametrize("moved", [False, True])
def test_frames_left_unfinished_after_a_change_of_city_go_to_the_new_city(tmp_path, moved):
    running, (first, second, _) = start(tmp_path), thirds()
    each = frames_in(first)
    feed(running, first)
    wait_for(lambda: running.status().frames == each, "the first part")
    running.set_city("Los Gatos")
    feed(running, second)
    running.close()
    shutil.rmtree(tmp_path / "los-gatos")
    running.drive.save_rows(running.drive.rows()[:each])
    if moved:
        assert run("move", tmp_path, "--drive", "drive", "--city", "albany") == 0
    assert run("label", tmp_path) == 0
    expected = ["albany"] * 2 * each if moved else ["here"] * each + ["los-gatos"] * each
    assert [row.city for row in running.drive.rows()] == expected


def test_unreadable_messages_are_counted(tmp_path):
    stream = list(recording())
    for type_name in messages.IMAGE, messages.LIVOX_CLOUD:
        at = [i for i, message in enumerate(stream) if message.type == type_name][7]
        stream[at] = replace(stream[at], data=stream[at].data[:999])
    running = start(tmp_path)
    feed(running, stream)
    running.close()
    assert running.status().dropped == {"bad_image": 1}
    assert running.drive.info["messages_lost"] == {"unreadable": 1}


def test_silence_is_explained():
    now = [time.monotonic()]
    watch = health.Health(lambda: now[0])
    now[0] += 4.9
    assert not watch.silent("pairs")
    now[0] += 0.2
    watch.note("camera")
    assert watch.silent("pairs") and "from the LiDAR;" in watch.why("")
    watch.note("lidar")
    watch.last_drop = "no_points"
    assert "covered" in watch.why("")


def test_an_unusable_city_folder_does_not_stop_the_raw_log(tmp_path):
    (tmp_path / "here").symlink_to(tmp_path / "absent disk" / "here")
    running, (before, after, _) = start(tmp_path), thirds()
    feed(running, before)
    wait_for(lambda: "pairs cannot be stored" in running.status().alarm, "the alarm")
    feed(running, after)
    running.close()
    total = frames_in(before + after)
    assert running.status().dropped == {"disk_error": total}
    assert frames_in(list(read_log(log_files(running.drive.log_folder)))) == total


def test_a_pair_whose_sync_failed_is_never_published(tmp_path, monkeypatch):
    sync, failures = os.fsync, [OSError(errno.EIO, "unplugged")]

    def failing(descriptor):
        if failures:
            raise failures.pop()
        sync(descriptor)

    with DriveWriter(drive := new_drive(tmp_path), live=True) as writer:
        writer.add(Row(1, 100, "here"), {"image": b"image", "depth": b"depth"})
        monkeypatch.setattr(os, "fsync", failing)
        writer.commit()
        writer.add(Row(2, 200, "here"), {"image": b"image", "depth": b"depth"})
    assert [row.status for row in drive.rows()] == ["disk_error", "pair"]
    assert files(tmp_path / "here").keys() == {"200.png", "200_depth.png"}


def test_a_slow_cameras_beat_is_no_gap():
    gaps = Gaps()
    for number in (*range(30), *range(36, 60)):
        gaps.frame(Frame(number, None, 10**18 + number * 333_333_333))
    assert [gap["seconds"] for gap in gaps.noted if gap["end_ns"] > 10**18 + 10**9] == [2.333]
