import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from depthrig.dataset.contribution import archive
from depthrig.dataset.drive import open_drives
from depthrig.dataset.marks import mark_hard
from depthrig.dataset.reader import Dataset

QUICK = "--simulated", "--no-blur"


@pytest.fixture
def tar(data, run, tmp_path):
    run("pack", data, "--out", tmp_path / "mine.tar", *QUICK, "--author", "Zoë")
    return tmp_path / "mine.tar"


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def rebuild(path, files, extra=None):
    """Write a tar whose sums are right, so that only the guard under test can refuse it."""
    files = {name: content for name, content in files.items() if name != "SHA256SUMS"}
    files["SHA256SUMS"] = "".join(
        f"{hashlib.sha256(v).hexdigest()}  {k}\n" for k, v in files.items()
    ).encode()
    with tarfile.open(path, "w") as tar:
        if extra:
            tar.addfile(extra)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def test_two_rigs_merge_into_one_dataset_that_trains(originals, detectors, run, contents, tmp_path):
    both = tmp_path / "both"
    for number, root in enumerate(originals):
        run("pack", root, "--out", tmp_path / f"{number}.tar", "--simulated")
        before = contents(both / "berkeley")
        output = run("merge", tmp_path / f"{number}.tar", both)
        assert before.items() <= contents(both / "berkeley").items()
    assert "names were taken" in output
    run("check", both)
    merged, apart = Dataset(both), [Dataset(root) for root in originals]
    assert len(merged) == len(apart[0]) + len(apart[1])
    assert abs(apart[0].camera(0).focal[0] - apart[1].camera(0).focal[0]) > 20
    focals = {
        part.paths(i)["depth"].read_bytes(): part.camera(i).focal[0]
        for part in apart
        for i in range(len(part))
    }
    assert all(
        focals[merged.paths(i)["depth"].read_bytes()] == merged.camera(i).focal[0] for i in range(len(merged))
    )
    assert len(Dataset(both, surfaces=True)) == len(apart[0])
    pytest.importorskip("torch")
    small = "--preset", "light", "--encoder", "none", "--size", "128x64", "--batch", 2, "--workers", 0
    run("train", both, "--out", tmp_path / "run", "--test-city", "none", "--steps", 2, *small)
    assert any(tmp_path.glob("run/*.pt"))


def test_what_is_private_stays_at_home(data, tar, run, tmp_path):
    text = b"".join(
        name.encode() + (b"" if name.endswith(".png") else content) for name, content in members(tar).items()
    )
    for secret in b"37.8715", b"-122.27", b"home-to-work", b"kitchen", b".mcap", str(tmp_path).encode():
        assert secret not in text
    assert b"rms_px: 0.21" in members(tar)["DATASHEET.md"]
    assert "Zoë".encode() in members(tar)["LICENSE"]
    run("pack", data, "--out", tar, *QUICK, "--keep-positions", "--force")
    assert b"37.8715" in b"".join(members(tar).values())


def test_standard_tools_unpack_and_verify_it(tar, run, tmp_path):
    (folder := tmp_path / "unpacked").mkdir()
    subprocess.run(["tar", "-xf", tar], cwd=folder, check=True)
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=folder, check=True)
    run("check", folder)
    subprocess.run(["tar", "-cf", tar, "."], cwd=folder, check=True)
    run("merge", tar, tmp_path / "theirs")


def test_pack_refuses_rather_than_leak_or_launder(data, run, tmp_path, monkeypatch):
    out = tmp_path / "out" / "c.tar"
    assert "is simulated" in run("pack", data, "--out", out, status=1)
    monkeypatch.setenv("DEPTHRIG_DETECTORS", str(tmp_path))
    assert "scripts/setup" in run("pack", data, "--out", out, "--simulated", status=1)
    (damaged := Dataset(data).paths(5)["depth"]).write_bytes(b"x")
    assert str(damaged) in run("pack", data, "--out", out, *QUICK, status=1)
    assert not any(out.parent.iterdir())
    out.write_text("precious")
    assert "--force" in run("pack", data, "--out", out, *QUICK, status=1)


def test_what_the_lidar_marks_is_blurred_and_the_originals_are_kept(data, detectors, run, contents, tmp_path):
    (drive,) = open_drives(data)
    rows, name = drive.rows(), Dataset(data).names[4]
    next(row for row in rows if row.name == name).reflectors = "-5 60 150 160"
    drive.save_rows(rows)
    mark_hard(data, name + 1000, 0.5)
    before = contents(data)
    assert ": 1 pairs" in run("pack", data, "--out", tmp_path / "c.tar", "--simulated", "--hard")
    packed, image = members(tmp_path / "c.tar"), f"berkeley/{name}.png"
    patches = (
        cv2.imdecode(np.frombuffer(file, np.uint8), 0)[60:160, :150]
        for file in (packed[image], before[Path(image)])
    )
    blurred, sharp = (np.abs(np.diff(patch.astype(int))).max() for patch in patches)
    assert blurred < 10 < sharp
    assert contents(data) == before


def test_merging_again_changes_nothing_and_a_later_pack_adds_only_what_is_new(data, run, contents, tmp_path):
    names, theirs, tar = Dataset(data).names, tmp_path / "theirs", tmp_path / "c.tar"
    run("withdraw", data, names[0])
    assert "1 withdrawn" in run("pack", data, "--out", tar, *QUICK)
    run("merge", tar, theirs)
    for root in theirs, data:
        before = contents(root)
        assert ": 0 pairs added" in run("merge", tar, root)
        assert contents(root) == before
    run("withdraw", data, names[0], "--undo")
    run("withdraw", data, names[9])
    run("pack", data, "--out", tar, *QUICK, "--force")
    assert ": 1 pairs added" in run("merge", tar, theirs)
    assert "1 pairs restored" in run("withdraw", theirs, names[0], "--undo")
    assert sorted(Dataset(theirs, keep_poor=True).names) == np.delete(names, 9).tolist()
    run("check", theirs)
    assert "contributed by others" in run("pack", theirs, "--out", tmp_path / "d.tar", *QUICK, status=1)


def test_an_older_tar_does_not_bring_a_withdrawn_frame_back(data, tar, run, tmp_path):
    names, theirs = Dataset(data).names, tmp_path / "theirs"
    run("withdraw", data, names[3])
    run("pack", data, "--out", tmp_path / "later.tar", *QUICK)
    run("merge", tmp_path / "later.tar", theirs)
    assert "1 pairs are now withdrawn" in run("merge", tar, theirs)
    assert names[3] not in Dataset(theirs, keep_poor=True).names
    run("check", theirs)


def test_a_drive_withdrawn_whole_is_withdrawn_where_it_was_merged(data, originals, tar, run, tmp_path):
    names, theirs = Dataset(data, keep_poor=True).names, tmp_path / "theirs"
    run("merge", tar, theirs)
    run("withdraw", data, f"{names[0]}..{names[-1]}")
    run("move", data, "--city", "albany")
    shutil.copytree(originals[1] / "berkeley", data / "berkeley")
    shutil.copytree(next(originals[1].glob("drives/*")), data / "drives" / "other")
    run("pack", data, "--out", tar, *QUICK, "--force")
    run("merge", tar, theirs)
    assert len(Dataset(theirs)) == len(Dataset(originals[1]))


def test_one_flipped_bit_is_caught_and_named(tar, run, contents, tmp_path):
    whole = tar.read_bytes()
    with tarfile.open(tar) as opened:
        listed = opened.getmembers()
    for member in listed[0], listed[9], *listed[-6:-1]:
        damaged = bytearray(whole)
        damaged[member.offset_data + member.size // 2] ^= 1
        tar.write_bytes(damaged)
        assert member.name in run("merge", tar, tmp_path / "theirs", status=1)
    for broken in whole[: len(whole) // 2], whole[: listed[9].offset], b"", b"PK" * 999:
        tar.write_bytes(broken)
        assert str(tar) in run("merge", tar, tmp_path / "theirs", status=1)
    assert not contents(tmp_path / "theirs")


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("../1.png", tarfile.REGTYPE, "not a path"),
        ("{tmp}/1.png", tarfile.REGTYPE, "not a path"),
        ("drives/../drive.json", tarfile.REGTYPE, "not a path"),
        ("berkeley/run.sh", tarfile.REGTYPE, "not a path"),
        ("berkeley/1.png", tarfile.SYMTYPE, "link"),
        ("berkeley/1.png", tarfile.LNKTYPE, "link"),
        ("berkeley/1.png", tarfile.FIFOTYPE, "special"),
        ("LICENSE", tarfile.REGTYPE, "twice"),
    ],
)
def test_a_member_that_does_not_belong_is_refused(tar, run, contents, tmp_path, name, kind, cause):
    member = tarfile.TarInfo(name.format(tmp=tmp_path))
    member.type, member.linkname = kind, "LICENSE"
    rebuild(tar, members(tar), member)
    before = contents(tmp_path)
    assert cause in run("merge", tar, tmp_path / "theirs", status=1)
    assert contents(tmp_path) == before


def test_oversized_unlisted_and_misdescribed_contents_are_refused(tar, run, contents, tmp_path):
    files = members(tar)
    info = next(name for name in files if name.endswith("drive.json"))
    cases = {
        "over the limit": {"LICENSE": bytes(archive.TEXT_LIMIT_BYTES + 1)},
        "in no drive's index": {"berkeley/1.png": b""},
        "does not match its checksum": {next(iter(files)): b""},
        "is format 2": {info: json.dumps(json.loads(files[info]) | {"format_version": 2}).encode()},
        "withdrawn.json is damaged": {"drives/withdrawn.json": b"[1]"},
        "not written by": {info: json.dumps(json.loads(files[info]) | {"contribution": 1}).encode()},
    }
    for cause, change in cases.items():
        rebuild(tar, files | change)
        assert cause in run("merge", tar, tmp_path / "theirs", status=1)
    assert not contents(tmp_path / "theirs")


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE])
def test_a_member_that_claims_gigabytes_is_refused_unread(run, tmp_path, kind):
    member = tarfile.TarInfo("berkeley/1.png")
    member.type, member.size = kind, 4 << 30
    (tmp_path / "c.tar").write_bytes(member.tobuf() + bytes(1024))
    assert "over" in run("merge", tmp_path / "c.tar", tmp_path / "theirs", status=1).partition("c.tar")[2]


def test_simulated_pairs_never_join_real_ones(data, tar, run):
    (drive,) = open_drives(data)
    drive.info["simulated"] = False
    drive.save()
    assert "would mix simulated and real" in run("merge", tar, data, status=1)


@pytest.mark.parametrize(("share", "arrived"), [(0.5, False), (1.5, True)])
def test_a_killed_merge_is_all_or_nothing(
    data, originals, tar, run, killed, tmp_path, caplog, share, arrived
):
    theirs, offered = tmp_path / "theirs", len(Dataset(data))
    run("pack", originals[1], "--out", tmp_path / "other.tar", *QUICK)
    run("merge", tmp_path / "other.tar", theirs)
    had = len(Dataset(theirs))
    killed(int(share * 4 * offered), "merge", tar, theirs)
    assert f"the merge of {tar} is unfinished" in run("check", theirs)
    assert len(Dataset(theirs)) == had + arrived * offered
    run("merge", tmp_path / "other.tar", theirs)
    assert f"the merge of {tar} was interrupted" in caplog.text
    run("merge", tar, theirs)
    assert len(Dataset(theirs)) == had + offered
    assert not any(theirs.glob(".*"))


def test_withdrawals_reach_the_maintainer_when_no_pair_is_left(data, tar, run, tmp_path):
    names, early, late = Dataset(data, keep_poor=True).names, tmp_path / "early", tmp_path / "late"
    run("merge", tar, early)
    first = shutil.copy(tar, tmp_path / "first.tar")
    run("withdraw", data, f"{names[0]}..{names[-1]}")
    assert f"withdraws {len(names)} frames" in run("pack", data, "--out", tar, "--force")
    assert not any(name.endswith(".png") for name in members(tar))
    assert not any(tmp_path.glob("mine.review*"))
    assert "now withdrawn" in run("merge", tar, early)
    run("merge", tar, late)
    run("merge", first, late)
    for root in early, late:
        run("check", root)
        assert not len(Dataset(root, keep_poor=True))
    rebuild(tar, members(tar) | {"berkeley/1.png": b""})
    assert "holds no drive" in run("merge", tar, early, status=1)


@pytest.mark.parametrize("stop", [OSError("no space left"), KeyboardInterrupt()])
def test_a_merge_that_stops_between_drives_says_so_and_a_rerun_completes_it(
    data, originals, run, tmp_path, monkeypatch, stop
):
    other = shutil.copytree(originals[1], tmp_path / "other")
    run("move", other, "--city", "albany")
    (other / "albany").rename(data / "albany")
    next(other.glob("drives/*")).rename(data / "drives" / "other")
    tar, theirs, rename = tmp_path / "two.tar", tmp_path / "theirs", Path.rename
    run("pack", data, "--out", tar, *QUICK)

    def stop_at_the_second_drive(old, new):
        if new.parent == theirs / "drives" and any(theirs.glob("drives/*/drive.json")):
            raise stop
        return rename(old, new)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", stop_at_the_second_drive)
        assert "partly merged: merge it again" in run("merge", tar, theirs, status=1)
    assert "in 1 drive(s)" in run("check", theirs)
    run("merge", tar, theirs)
    assert "in 2 drive(s)" in run("check", theirs)
    assert len(Dataset(theirs)) == len(Dataset(data))
