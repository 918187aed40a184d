import json
import shutil

import pytest

from depthrig.dataset.reader import Dataset


def test_a_drive_moves_whole(data, run, contents):
    before = contents(data / "berkeley")
    assert "pairs to sao-paulo" in run("move", data, "--from", "Berkeley", "--city", "São Paulo")
    assert contents(data / "sao-paulo") == before
    assert not (data / "berkeley").exists()
    run("check", data)
    assert "looks like a path" in run("move", data, "--city", "../x", status=1)
    assert "no frame in oakland" in run("move", data, "--from", "oakland", "--city", "x", status=1)


def test_moving_onto_taken_names_overwrites_nothing(data, originals, run, contents):
    run("move", data, "--city", "unsorted")
    shutil.copytree(originals[1] / "berkeley", data / "berkeley")
    shutil.copytree(next(originals[1].glob("drives/*")), data / "drives" / "other")
    before = contents(data / "berkeley"), contents(data / "unsorted")
    assert "say what to move" in run("move", data, "--city", "berkeley", status=1)
    run("move", data, "--from", "unsorted", "--city", "berkeley")
    after = contents(data / "berkeley")
    assert before[0].items() <= after.items()
    assert sorted(after.values()) == sorted([*before[0].values(), *before[1].values()])
    run("check", data)


def test_positions_sort_a_drive_afterwards(data, run, tmp_path):
    for name, west, east in ("west", -123, -122.2725), ("east", -122.2725, -122):
        ring = [[west, 37], [east, 37], [east, 38], [west, 38]]
        (tmp_path / f"{name}.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    run("move", data, "--cities", tmp_path)
    pairs = Dataset(data, keep_poor=True)
    longitude = pairs.frames.column("longitude")
    assert set(pairs.cities[longitude < -122.2725]) == {"west"}
    assert set(pairs.cities[longitude > -122.2721]) == {"east"}


@pytest.mark.parametrize("renames", [7, 100])
def test_a_move_that_is_killed_loses_nothing(data, run, killed, renames):
    before = sorted(path.read_bytes() for path in data.glob("*/*.png"))
    killed(renames, "move", data, "--city", "albany")
    run("check", data)
    assert sorted(path.read_bytes() for path in data.glob("*/*.png")) == before


def test_withdrawing_keeps_the_files_and_can_be_undone(data, run, contents):
    names, before = Dataset(data, keep_poor=True).names, contents(data)
    assert "no pair named 12" in run("withdraw", data, names[0], 12, status=1)
    assert "not a frame's name" in run("withdraw", data, "tuesday", status=1)
    assert contents(data) == before
    words = names[0], data / "berkeley" / f"{names[1]}_depth.png", f"{names[4]}..berkeley/{names[6]}"
    assert "5 pairs withdrawn" in run("withdraw", data, *words)
    assert Dataset(data, keep_poor=True).names.tolist() == [*names[2:4], *names[7:]]
    run("withdraw", data, f"0..{names[-1]}", "--undo")
    assert contents(data) == before


def test_withdrawing_a_file_spares_its_namesake_but_not_its_copy(data, originals, run):
    name = Dataset(data).names[3]
    for city, original in zip(("copy", "namesake"), originals, strict=True):
        other = shutil.copytree(original, data.with_name(city))
        run("move", other, "--city", city)
        (other / city).rename(data / city)
        next(other.glob("drives/*")).rename(data / "drives" / city)
    assert "2 pairs withdrawn" in run("withdraw", data, data / "berkeley" / f"{name}.png")
    pairs = Dataset(data, keep_poor=True)
    assert pairs.cities[pairs.names == name].tolist() == ["namesake"]
    run("withdraw", data, f"copy/{name}", "--undo")
    assert (Dataset(data, keep_poor=True).names == name).sum() == 3


def test_a_withdrawn_pair_may_be_deleted(data, run, tmp_path):
    (image := Dataset(data).paths(3)["image"]).unlink()
    assert f"{image} is missing" in run("check", data, status=1)
    assert "withdraw the frame" in run("export", data, "--format", "kitti", "--out", tmp_path / "k", status=1)
    run("withdraw", data, image)
    run("move", data, "--city", "albany")
    run("check", data)


def test_a_move_to_a_place_that_cannot_take_the_pairs_changes_nothing(data, run, contents):
    (data / "notes").touch()
    before = contents(data)
    assert "is a file" in run("move", data, "--city", "notes", status=1)
    assert contents(data) == before
