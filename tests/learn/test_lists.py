"""Split lists, through `train` and `evaluate`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from depthrig.core.errors import DepthrigError
from depthrig.formats.png import encode_png, read_depth, read_image
from depthrig.formats.split_list import read_split_list
from depthrig.learn.frames import find_frames
from depthrig.learn.lists import Lists
from recordings import run
from toy_models import TRAIN


@pytest.fixture(scope="module")
def exported(cities, tmp_path_factory):
    root = tmp_path_factory.mktemp("mes données") / "kitti"
    assert run("export", cities, "--format", "kitti", "--out", root) == 0
    return root


def evaluate(capsys, *words):
    capsys.readouterr()
    assert run("evaluate", *words, "--json") == 0
    return json.loads(capsys.readouterr().out)


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "Ma rue/é 1.JPG vrai, ici/1.png 721.5\nb.png None 700\n",
        "\ufeffMa rue\\é 1.JPG\tvrai, ici\\1.png\t721.5 \r\n\r\n./b.png\tNone\t700",
        '# mine\rimage,depth,focal\r"Ma rue/é 1.JPG","vrai, ici/1.png",721.5,\rb.png, none, 700\r,,\r',
        "Ma rue/é 1.JPG;vrai, ici/1.png;721,5\nb.png;None;700\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert [line[1:] for line in read_split_list(tmp_path / "list")] == [
        (Path("Ma rue/é 1.JPG"), Path("vrai, ici/1.png"), 721.5),
        (Path("b.png"), None, 700),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "lists no frames"),
        ("day/drive 69 l", "line 2.* is not 'IMAGE"),
        ("a.png a_depth.png -5", "line 2.* is not 'IMAGE"),
        ("a.png", "line 2.*focal length"),
        ("b.png a_depth.png 700", "line 2: b.png is not under"),
        ("a.png b.png 700", "line 2: b.png is not under"),
        ("a.png None 700", "no depth"),
        ("/room/rgb_1.jpg /room/sync_depth_1.png 518.8", "millimetres"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    for name in "a.png", "a_depth.png":
        (tmp_path / name).write_bytes(encode_png(np.ones((4, 4), np.uint16)))
    with pytest.raises(DepthrigError, match=cause):
        Lists(tmp_path).frames(write(tmp_path / "list", ["", line]))


def test_training_keeps_to_the_exports_lists(exported, tmp_path, capsys):
    lists = {part: exported / f"{part}_files_with_gt.txt" for part in ("train", "val", "test")}
    counts = {part: len(path.read_text().splitlines()) for part, path in lists.items()}
    words = "train", exported, *TRAIN, "--steps", 1, "--normals", "--train-list", lists["train"]
    assert run(*words, "--out", tmp_path, "--val-list", lists["val"], "--test-list", lists["test"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert [result["pairs"], result["validation"]["frames"], result["test"]["frames"]] == [*counts.values()]
    again = evaluate(
        capsys, "--model", tmp_path, "--truth", exported, "--list", lists["test"], "--protocol", "kitti-garg"
    )
    assert again["abs_rel"] == pytest.approx(result["test"]["abs_rel"], rel=0.05) and "normals" in again
    for more, cause in (("--test-list", lists["train"]), "shares"), (("--cities", "alder"), "not both"):
        assert run(*words, "--out", tmp_path / "other", *more) == 1 and cause in capsys.readouterr().err


@pytest.mark.parametrize("naming", ["{image}_depth.png", "{depth}.png", "{drive}_{frame}.png"])
def test_predictions_for_an_eigen_list(exported, tmp_path, capsys, naming):
    """Its depth paths leave out train/ and val/, and its frame numbers repeat from drive to drive."""
    lines = ["day/drive/image_02/data/0000000000.png None 721.5"]
    for line in (exported / "train_files_with_gt.txt").read_text().splitlines():
        image, depth, focal = (word.removeprefix("train/").removesuffix(".png") for word in line.split())
        lines.append(f"{image}.png {depth}.png {focal}")
        name = naming.format(image=image, depth=depth, drive=image.split("/")[1], frame=image[-10:])
        (path := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        truth = read_depth(exported / "data_depth_annotated" / "train" / f"{depth}.png")
        path.write_bytes(encode_png(np.rint(truth * 0.9).astype(np.uint16)))
    words = "--truth", exported, "--list", write(tmp_path / "list", lines)
    result = evaluate(capsys, "--predictions", tmp_path / "out", *words)
    assert (result["frames"], result["abs_rel"]) == (len(lines) - 1, pytest.approx(0.1, abs=1e-3))


def test_a_list_in_a_dataset_and_in_a_plain_folder(cities, trained, tmp_path, capsys):
    data, loose = shutil.copytree(cities, tmp_path / "data"), tmp_path / "loose"
    frames, lines = find_frames(data)[:3], []
    loose.mkdir()
    for number, frame in enumerate(frames[1:]):
        cv2.imwrite(str(loose / f"rue {number}.BMP"), read_image(frame.paths["image"]))
        shutil.copy(frame.paths["depth"], loose / f"{number}.png")
        lines.append(f"/rue {number}.BMP {loose}/{number}.png {frame.camera.focal[0]}")
    assert run("withdraw", data, frames[0].paths["image"]) == 0
    names = write(tmp_path / "names", [f"data/{frame.key}.png" for frame in frames])
    collected = evaluate(capsys, "--model", trained, "--truth", data, "--list", names)
    plain = evaluate(capsys, "--model", trained, "--truth", loose, "--list", write(tmp_path / "list", lines))
    assert collected["frames"] == plain["frames"] == 2
    assert collected["abs_rel"] == pytest.approx(plain["abs_rel"], abs=1e-3)
