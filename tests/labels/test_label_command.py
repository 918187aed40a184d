"""`depthrig label`, as a user runs it."""

import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from depthrig.cli.main import main
from depthrig.core.scan import Scan
from depthrig.dataset.drive import open_drives
from depthrig.formats.png import read_depth, read_image
from depthrig.formats.rawlog import log_files
from depthrig.formats.rig import save_rig
from depthrig.labels.alignment import Alignment, conclude
from depthrig.pipeline import relabel, workers
from depthrig.pipeline.events import Break, Frame, Pairing
from depthrig.pipeline.stretches import cut_stretches
from depthrig.sim.recording import Recording, Sensors
from depthrig.sim.rig import default_rig, knocked
from depthrig.sim.street import Scenario, Street
from harness import wait_for
from scoring import Kitti, ingested, score_drive, truths

RIG = default_rig(0.5)


def recording(seconds=1.2, **sensors):
    return Recording(Street(Scenario(61, seconds)), Sensors(rig=RIG, **sensors))


def label(drive, *words):
    status = main(["label", str(drive.root), *map(str, words)])
    drive.reload()
    return status


def is_whole(drive):
    return main(["check", str(drive.root)]) == 0


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("collected"), recording())


@pytest.fixture
def drive(collected, tmp_path):
    return open_drives(shutil.copytree(collected.root, tmp_path / "my data"))[0]


def test_late_stamps_are_found_and_the_labels_made_right(tmp_path, capsys):
    late = recording(3.0, camera_offset_ms=150)
    drive = ingested(tmp_path, late)
    truth, names = truths(drive, late, every=6), {row.frame: row.name for row in drive.rows() if row.name}
    assert score_drive(drive, truth).share("wrong", "labels") > 0.1
    assert label(drive, "--surfaces") == 0
    score, exposures = score_drive(drive, truth), late.exposures()
    assert score.share("wrong", "labels") < 0.005
    assert score.per_frame("labels") > 60_000
    assert np.median(score.normal_errors_deg) < 2
    assert drive.info["labels"]["applied_offset_ms"] == pytest.approx(150, abs=3)
    assert not drive.info["labels"]["knocked"]
    for row in drive.rows():
        assert row.name == names.get(row.frame, row.stamp_ns)
        assert (row.time_ns - late.sensors.start_ns) / 1e9 == pytest.approx(exposures[row.stamp_ns], abs=3e-3)
    assert "applied" in capsys.readouterr().out
    assert is_whole(drive)


def test_a_frame_that_turns_out_to_have_no_points_loses_its_wrong_pair(tmp_path):
    source = recording(3.0, camera_offset_ms=250)
    stream = [
        m
        for m in source.messages()
        if "Custom" not in m.type or m.arrival_ns > source.sensors.start_ns + 3.5e8
    ]
    source.messages = lambda: stream
    drive = ingested(tmp_path, source)
    first = drive.rows()[0]
    assert drive.path(first).exists()
    assert label(drive) == 0
    assert (drive.rows()[0].status, drive.rows()[0].name) == ("no_lidar", None)
    assert not drive.path(first).exists()
    assert is_whole(drive)


def test_a_knocked_rig_is_flagged_and_a_new_calibration_clears_it(tmp_path, capsys):
    drive = ingested(tmp_path, recording(2.0, knock_deg=0.5))
    save_rig(tmp_path / "new.yaml", knocked(RIG, 0.5))
    assert label(drive, "--rig", tmp_path / "new.yaml") == 0
    printed = capsys.readouterr()
    assert "keeps its own rig" in printed.out
    assert "knocked" in printed.err
    assert drive.info["labels"]["knocked"]
    assert label(drive, "--rig", tmp_path / "new.yaml", "--drive", drive.id) == 0
    assert not drive.info["labels"]["knocked"]


def test_a_drive_with_no_rig_gets_its_pairs_later(tmp_path, capsys):
    drive = ingested(tmp_path, recording(), rig=False)
    assert label(drive) == 1
    assert "--rig" in capsys.readouterr().err
    save_rig(tmp_path / "other.yaml", default_rig(0.25))
    assert label(drive, "--rig", tmp_path / "other.yaml") == 1
    assert "640x480" in capsys.readouterr().err
    assert label(drive, "--rig", tmp_path / "rig.yaml") == 0
    assert drive.info["counts"]["pairs"] == 11
    assert is_whole(drive)


def test_it_keeps_cities_marks_and_surfaces_mends_files_and_repeats_exactly(drive):
    rows = drive.rows()
    rows[2].withdrawn, moved = 1, replace(rows[-1], city="oakland")
    (drive.root / "oakland").mkdir()
    for kind in "image", "depth":
        drive.path(rows[-1], kind).rename(drive.path(moved, kind))
    drive.save_rows([*rows[:-1], moved])
    assert label(drive, "--surfaces") == 0
    assert [(row.city, row.withdrawn) for row in drive.rows()] == [
        (r.city, r.withdrawn) for r in [*rows[:-1], moved]
    ]
    before = contents(drive.root)
    drive.path(rows[0]).write_bytes(b"torn")
    drive.path(rows[1], "depth").unlink()
    assert label(drive, "--jobs", 1) == 0
    assert contents(drive.root) == before


def test_a_drive_with_no_log_is_left_alone(drive, capsys):
    shutil.rmtree(drive.log_folder)
    before = contents(drive.root)
    assert label(drive) == 0
    assert label(drive, "--geometry", "full") == 1
    assert contents(drive.root) == before
    assert "no raw log" in capsys.readouterr().out


def test_pairs_that_a_cut_log_lacks_are_kept_and_hold_the_geometry(drive, capsys):
    (log,) = log_files(drive.log_folder)
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    last = drive.rows()[-1]
    assert label(drive, "--geometry", "full") == 1
    assert "not in its raw log" in capsys.readouterr().err
    assert label(drive) == 0
    assert (drive.rows()[-1], drive.info["counts"]["pairs"], drive.info["geometry"]) == (last, 11, "paper")
    assert is_whole(drive)


def test_pairs_that_miss_the_correction_of_the_time_stay_in_doubt(drive, capsys, monkeypatch):
    (log,) = log_files(drive.log_folder)
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    late = [Alignment(1, 30, 1, np.zeros(3), 0.05)]
    monkeypatch.setattr(relabel, "conclude", lambda _: conclude(late))
    for _ in range(2):
        assert label(drive) == 0
        (doubt,) = drive.info["labels"]["doubts"]
        stale = [row.frame for row in drive.rows() if row.status == "pair" and row.time_ns == row.stamp_ns]
        assert stale == list(range(doubt["from_frame"], doubt["to_frame"] + 1))
        assert "kept out of training" in capsys.readouterr().err


def test_a_damaged_log_is_used_as_far_as_it_goes(drive, capsys):
    (log,) = log_files(drive.log_folder)
    content = bytearray(log.read_bytes())
    content[len(content) * 2 // 3 : len(content) * 2 // 3 + 50] = bytes(50 * [0x55])
    log.write_bytes(content)
    assert label(drive) == 0
    assert "is damaged" in capsys.readouterr().err
    assert drive.info["counts"]["pairs"] == 11
    assert drive.rows()[2].labels > 30_000 > drive.rows()[-1].labels


def test_an_interrupted_change_of_geometry_shows_and_is_finished_by_running_again(drive, monkeypatch):
    def interrupt_later(frames):
        if drive.info["state"] == "rebuilding" and (drive.folder / "staging/5.image").exists():
            raise KeyboardInterrupt

    monkeypatch.setattr(relabel, "_LABEL_S", 0.35)
    with pytest.raises(KeyboardInterrupt), workers.local_workers() as pool:
        relabel.relabel(drive, pool, geometry="full", progress=interrupt_later)
    assert not is_whole(drive)
    assert label(drive) == 0
    assert {read_image(drive.path(row)).shape[:2] for row in drive.rows()} == {(480, 640)}
    assert {read_depth(drive.path(row, "depth")).shape for row in drive.rows()} == {(480, 640)}
    assert is_whole(drive)


def test_a_kill_loses_nothing(drive):
    with subprocess.Popen([sys.executable, "-m", "depthrig", "label", drive.root]) as process:
        wait_for(lambda: process.poll() is not None or any(drive.folder.glob("staging/*")), "files")
        process.send_signal(signal.SIGKILL)
    assert len([read_depth(drive.path(row, "depth")) for row in drive.rows()]) == 11
    assert label(drive) == 0
    assert min(row.labels for row in drive.rows()) > 30_000
    assert is_whole(drive)


def test_a_drive_that_is_being_written_is_refused(drive, capsys):
    with drive.lock():
        assert label(drive) == 1
    assert "another process" in capsys.readouterr().err


def test_a_dask_cluster_writes_the_same_files(drive, tmp_path):
    from distributed import LocalCluster

    twin = open_drives(shutil.copytree(drive.root, tmp_path / "twin"))[0]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        assert label(drive, "--surfaces", "--scheduler", cluster.scheduler_address) == 0
        assert cluster.scheduler.n_tasks >= 2
    assert label(twin, "--surfaces") == 0
    assert contents(drive.root) == contents(twin.root)


def test_a_scheduler_that_is_not_there_is_named(drive, capsys, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_S", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert label(drive, "--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}") == 1
    assert "no Dask scheduler answers" in capsys.readouterr().err


def test_stretches_hold_each_frame_once_with_its_margins_and_never_span_a_break():
    def events():
        for segment in range(2):
            for k in range(600):
                yield (scan := Scan(k * 10**8, np.zeros((0, 3)), None, np.zeros(0), np.full(1, segment)))
                yield Pairing(Frame(600 * segment + k, None, k * 10**8), scan, segment)
            yield Break(0, 0, "clock_jump")

    stretches = list(cut_stretches(events(), 5.0))
    assert [p.frame.number for stretch in stretches for p in stretch.pairings] == list(range(1200))
    for stretch in stretches:
        first, last = stretch.span_ns
        assert {scan.tag[0] for scan in stretch.scans} == {p.segment for p in stretch.pairings}
        assert stretch.scans[0].stamp_ns <= max(first - 13 * 10**8, 0)
        assert stretch.scans[-1].stamp_ns >= min(last + 13 * 10**8, 599 * 10**8)
        assert len(stretch.scans) < 80


def test_kitti(shared_data, tmp_path):
    kitti = Kitti(shared_data / "kitti-raw-0048/2011_09_26")
    found_m, true_m = kitti.distances_m()
    assert found_m == pytest.approx(true_m, rel=0.02)
    gathered, own = kitti.held_out(11)
    assert len(own) > 1500
    assert (np.abs(gathered - own) < 0.05 + 0.01 * own).mean() > 0.85
    assert main(["ingest", str(kitti.folder), "--city", "karlsruhe", "--out", str(tmp_path)]) == 0
    drive = open_drives(tmp_path)[0]
    assert label(drive, "--surfaces") == 0
    assert abs(drive.info["labels"]["applied_offset_ms"]) < 10
    assert drive.info["labels"]["misalignment_deg"] < 0.3
    assert np.median(kitti.road_tilts_deg(drive)) < 3
