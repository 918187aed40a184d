import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

from depthrig.dataset.drive import open_drives
from depthrig.dataset.index import checksum


def flip(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 4
    path.write_bytes(content)


def test_a_whole_dataset_passes_unchanged_and_pandas_opens_its_tables(data, run, contents, tmp_path):
    before = contents(data)
    assert "is whole" in run("check", data, "--scores", tmp_path / "scores.csv")
    assert contents(data) == before
    index = pd.read_csv(next(data.glob("drives/*/frames.csv")), dtype={"name": "Int64"}).query(
        "status == 'pair'"
    )
    scores = pd.read_csv(tmp_path / "scores.csv")
    names = sorted(int(path.name.split("_")[0]) for path in data.glob("berkeley/*_depth.png"))
    assert index["name"].tolist() == scores["name"].tolist() == names
    assert scores.good.sum() >= 15


def test_every_bad_file_is_named(data, run):
    bad = [sorted(data.glob(f"berkeley/*{end}"))[3] for end in ("_depth.png", "_normal.png", "_boundary.png")]
    bad += [min(data.glob("berkeley/*")), next(data.glob("drives/*/raw/*.mcap"))]
    for path in bad:
        flip(path)
    (missing := max(data.glob("berkeley/*_depth.png"))).unlink()
    (stray := data / "berkeley" / "5.png").write_bytes(b"")
    (data / "berkeley" / "notes.txt").write_text("not a pair")
    output = run("check", data, status=1)
    assert all(str(path) in output for path in [*bad, missing, stray])
    assert "7 problem(s)" in output


def test_a_depth_map_of_the_wrong_form_fails_despite_its_checksum(data, run):
    (drive,) = open_drives(data)
    rows = drive.rows()
    for row, pixels in (rows[3], np.ones((352, 704), np.uint8)), (rows[4], np.ones((35, 70), np.uint16)):
        cv2.imwrite(str(drive.path(row, "depth")), pixels)
        row.depth_crc32 = checksum(drive.path(row, "depth").read_bytes())
    drive.save_rows(rows)
    assert run("check", data, status=1).count("_depth.png is not a 704x352 PNG of 16 bits") == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "is format 2"),
        ({"geometry": "full"}, "does not follow from its rig"),
        ({"view": None}, "no view"),
        ({"view": {"width": 704}}, "damaged"),
        ({"view": {"width": "704", "height": None, "camera_matrix": []}}, "camera matrix"),
        ({"counts": None}, "damaged"),
        ({"labels": 3}, "damaged"),
        ({"clock": None}, "damaged"),
        ({"depth_units_per_m": 100}, "depth_units_per_m"),
        ({"state": "rebuilding"}, "run it again"),
    ],
)
def test_a_wrong_description_is_named(data, run, change, cause):
    path = next(data.glob("drives/*/drive.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    output = run("check", data, status=1)
    assert str(path) in output and cause in output


def test_the_index_as_an_editor_saves_it_passes_and_as_a_spreadsheet_rounds_it_fails(data, run):
    path = next(data.glob("drives/*/frames.csv"))
    text = path.read_text()
    path.write_text(text + "\n", "utf-8-sig", newline="\r\n")
    run("check", data)
    path.write_text(text.rstrip())
    run("check", data)
    path.write_text(text.replace(text.splitlines()[3].split(",")[1], "1.7E+18"))
    assert f"{path} is damaged" in run("check", data, status=1)
    path.write_text(text[: len(text) // 2])
    assert f"{path} has" in run("check", data, status=1)


def test_a_copied_drive_and_a_folder_that_is_no_dataset(data, run):
    shutil.copytree(next(data.glob("drives/*")), data / "drives" / "copy")
    assert "is in the indexes 2 times" in run("check", data, status=1)
    assert "not a dataset" in run("check", data / "berkeley", status=1)


def test_a_drive_that_is_being_written_is_not_called_whole_or_broken(data, run):
    (drive,) = open_drives(data)
    with drive.lock():
        assert "being written" in run("check", data)
