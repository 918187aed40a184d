"""The metrics against plain arithmetic; `evaluate` and `predict`, whole."""

import itertools
import json
import math
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from pytest import approx

from depthrig.core.camera import pinhole
from depthrig.formats.png import encode_png, read_depth, read_image
from depthrig.formats.surfaces import Boundaries
from depthrig.learn import layout, surface_metrics
from depthrig.learn.metrics import METRICS, PROTOCOLS, depth_scores
from recordings import files, run


def by_hand(pairs):
    def mean(term):
        return sum(term(p, y) for p, y in pairs) / len(pairs)

    def order(ratio):
        return (ratio > 1.1) - (ratio < 0.9)

    bias = mean(lambda p, y: math.log(p / y))
    return [
        mean(lambda p, y: abs(y - p) / y),
        mean(lambda p, y: (y - p) ** 2 / y),
        mean(lambda p, y: (y - p) ** 2) ** 0.5,
        mean(lambda p, y: math.log(p / y) ** 2) ** 0.5,
        mean(lambda p, y: abs(math.log10(p / y))),
        *(mean(lambda p, y, n=n: max(y / p, p / y) < 1.25**n) for n in (1, 2, 3)),
        mean(lambda p, y: (math.log(p / y) - bias) ** 2) ** 0.5,
        np.mean([order(a[0] / b[0]) != order(a[1] / b[1]) for a, b in itertools.permutations(pairs, 2)]),
    ]


@pytest.mark.parametrize(("shape", "sdr_tolerance"), [((9, 14), 1e-9), ((25, 40), 0.01)])
def test_depth_metrics(shape, sdr_tolerance):
    rng = np.random.default_rng(0)
    stored = (rng.uniform(1, 100, shape) * 256 * (rng.random(shape) < 0.7)).astype(np.uint16)
    predicted = stored / 256 * rng.lognormal(0, 0.3, shape) * (rng.random(shape) < 0.98)
    pairs = zip(predicted.clip(0.001, 80).ravel().tolist(), (stored.ravel() / 256).tolist(), strict=True)
    pairs = [(p, y) for p, y in pairs if 0 < y < 80]
    scores = depth_scores(predicted, stored)
    for row, expected in (0, by_hand(pairs)), (3, by_hand([(p, y) for p, y in pairs if 20 <= y < 40])):
        assert scores[row, :-1] == approx(expected[:-1]) and scores[row, -1] == approx(
            expected[-1], abs=sdr_tolerance
        )


def test_gargs_crop():
    assert PROTOCOLS["kitti-garg"].window((375, 1242)) == (slice(153, 371), slice(44, 1197))


def test_angular_metrics_and_the_ranking_of_uncertainty():
    degrees = np.tile([1.0, 6.0, 10.0, 20.0, 40.0, 90.0], (50, 1))
    predicted = np.dstack([np.sin(np.radians(degrees)), 0 * degrees, -np.cos(np.radians(degrees))])
    truth = np.zeros_like(predicted)
    truth[:, :5, 2] = -1
    summary = surface_metrics.summarise(surface_metrics.normal_counts(predicted, truth, degrees**2))
    expected = [77 / 5, 10, math.sqrt(2137 / 5), 0.2, 0.4, 0.6, 0.8, 0.8]
    assert list(summary["normals"].values()) == approx(expected, abs=0.03)
    assert summary["uncertainty"]["spearman"] == approx(1)


def test_boundary_metrics():
    edge, known, score = np.zeros((20, 60), bool), np.ones((20, 60), bool), np.zeros((20, 60), np.float32)
    edge[:, 10] = edge[:, 30] = True
    known[:, 50:] = False
    score[:, 11:14] = 0.5, 0.8, 0.5  # two pixels off, once thinned
    score[:, 33], score[:, 40], score[:, 55] = 0.9, 0.3, 0.9  # three off; faint; where nothing is known
    towards = np.zeros((20, 60, 2), np.float32)
    towards[..., 0] = np.where(np.arange(20) < 15, 1, -1)[:, None]
    truth = Boundaries(known, edge, np.full(edge.shape, 0.5, np.float32))
    result = surface_metrics.summarise(
        surface_metrics.boundary_counts(surface_metrics.thin(score), towards, truth)
    )
    assert result["boundaries"] == approx(
        {"f_score": 0.5, "precision": 0.5, "recall": 0.5, "threshold": 0.3, "orientation": 0.75}, abs=0.006
    )


def test_layout_finds_a_road_a_wall_and_the_sky():
    camera = pinhole(200, 120, 150, 150, 100, 60.5)
    x, y = np.meshgrid((np.arange(200) - 100) / 150, (np.arange(120) - 60.5) / 150)
    road, wall = np.where(y > 0, 1.6 / y, np.inf), np.where(x < 0, -4 / np.minimum(x, -1e-9), np.inf)
    depth = np.minimum(road, wall).clip(max=80).astype(np.float32)
    normals = np.where((road < wall)[..., None], [0, -1, 0], [1, 0, 0]).astype(np.float32)
    maps = {"depth": depth, "normal": normals, "far": depth >= 80}
    classes = layout.classify(maps)
    assert [classes[110, 150], classes[30, 20], classes[10, 150]] == [
        layout.SUPPORT,
        layout.VERTICAL,
        layout.FAR,
    ]
    regions, planes = layout.find_planes(maps, classes, camera)
    assert [(plane["normal"], plane["distance_m"]) for plane in planes] == [([0, -1, 0], 1.6), ([1, 0, 0], 4)]
    assert [regions[110, 150], regions[30, 20], regions[10, 150]] == [1, 2, 0]


def evaluate(capsys, *words):
    capsys.readouterr()
    assert run("evaluate", *words, "--json") == 0
    return json.loads(capsys.readouterr().out)


def put(path, metres, shape=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(np.full(shape, metres * 256, np.uint16)))


def test_folders_are_matched_by_name_and_averaged_by_image(tmp_path, capsys):
    truth, predictions = tmp_path / "vérité", tmp_path / "my model"
    for name, true_m, predicted_m, shape in (
        ("a/1.5", 10, 11, (8, 8)),
        ("b/1.5", 10, 15, (40, 40)),
        ("b/2", 0, 3, (8, 8)),
    ):
        put(truth / f"{name}.PNG", true_m, shape)
        put(predictions / f"{name}_depth.png", predicted_m, shape)
    put(truth / ".ipynb_checkpoints" / "3.png", 1)
    words = "--predictions", predictions, "--truth", truth
    result = evaluate(capsys, *words, "--pictures", tmp_path / "worst", "--worst", 1)
    assert set(METRICS) <= result.keys() and (result["frames"], result["frames_without_labels"]) == (2, 1)
    assert (result["abs_rel"], result["by_city"]["b"]["abs_rel"]) == approx((0.3, 0.5))
    assert result["by_range"]["0-10 m"] == {"frames": 0} and list(files(tmp_path / "worst")) == [
        "01_0.500_b_1.5_preview.png"
    ]
    put(predictions / "b/2_depth.png", 3, (4, 4))
    assert run("evaluate", *words) == 1 and "is 8 x 8, but its prediction is 4 x 4" in capsys.readouterr().err
    (predictions / "b/2_depth.png").unlink()
    assert run("evaluate", *words) == 1 and "lacks 1 of 3 predictions" in capsys.readouterr().err


def test_real_kitti_truth_scaled_by_a_tenth(shared_data, tmp_path, capsys):
    for path in (truth := shared_data / "kitti-depth-gt" / "depth").iterdir():
        (tmp_path / path.name).write_bytes(encode_png(np.rint(read_depth(path) * 0.9).astype(np.uint16)))
    result = evaluate(capsys, "--predictions", tmp_path, "--truth", truth, "--protocol", "kitti-garg")
    assert [result[name] for name in ("abs_rel", "d1", "si_rmse", "sdr")] == approx([0.1, 1, 0, 0], abs=1e-3)


def test_predicted_files_score_as_the_model_does_and_neither_needs_pytorch(cities, trained, tmp_path, capsys):
    script = "import sys; from depthrig.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"

    def without_torch(*words):
        return subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        )

    assert (
        without_torch(
            "predict", cities / "willow", "--model", trained, "--out", tmp_path, "--layout"
        ).returncode
        == 0
    )
    kinds = {name.partition("_")[2].partition(".")[0] for name in files(tmp_path)}
    assert kinds == {"depth", "preview", "normal", "uncertainty", "boundary", "layout", "regions", "planes"}
    truth = "--truth", cities, "--cities", "Willow"
    stored = json.loads(without_torch("evaluate", "--predictions", tmp_path, *truth, "--json").stdout)
    direct = evaluate(capsys, "--model", trained, *truth)
    assert stored["abs_rel"] == approx(direct["abs_rel"], abs=1e-3)
    assert stored["normals"] == approx(direct["normals"], abs=0.3)
    assert 0 < stored["boundaries"]["f_score"] <= direct["boundaries"]["f_score"] + 0.01


def test_training_without_pytorch_names_the_extra(cities, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert (
        run("train", cities, "--out", tmp_path) == 1 and 'pip install ".[train]"' in capsys.readouterr().err
    )


def test_predict_asks_for_the_focal_length_and_allows_for_it(cities, trained, tmp_path, capsys):
    from depthrig.formats.rig import save_camera
    from depthrig.learn.frames import find_frames

    frame, photo = find_frames(cities)[0], tmp_path / "in" / "Ma rue.JPG"
    photo.parent.mkdir()
    cv2.imwrite(
        str(photo), cv2.resize(read_image(frame.paths["image"]), (480, 360)), [cv2.IMWRITE_JPEG_QUALITY, 100]
    )
    words = "--model", trained, "--out", tmp_path / "out"
    assert run("predict", photo, *words) == 1 and "--focal" in capsys.readouterr().err
    assert run("predict", frame.paths["image"], *words) == 0
    expected = read_depth(tmp_path / "out" / f"{frame.name}_depth.png")
    save_camera(
        tmp_path / "rig.yaml", pinhole(480, 360, *3 * frame.camera.focal, *3 * frame.camera.centre + 1)
    )
    for camera in ("--focal", 3 * frame.camera.focal[0]), ("--rig", tmp_path / "rig.yaml"):
        assert run("predict", photo.parent, *words, *camera) == 0
        assert (
            np.median(np.abs(read_depth(tmp_path / "out" / "Ma rue_depth.png")[1::3, 1::3] / expected - 1))
            < 0.03
        )


def test_predict_knows_the_camera_of_a_withdrawn_pair(cities, trained, tmp_path):
    image = min(shutil.copytree(cities, tmp_path / "data").glob("willow/*"))
    assert run("withdraw", tmp_path / "data", image) == 0
    assert run("predict", image, "--model", trained, "--out", tmp_path / "out") == 0


def test_predict_never_overwrites_labels(cities, trained, tmp_path, capsys):
    data, loose = (
        shutil.copytree(source, tmp_path / name)
        for source, name in ((cities, "a/data"), (cities / "willow", "b"))
    )
    before = files(loose)
    for source, out in (data, data), (loose, data / "willow"), (loose, loose):
        assert run("predict", source, "--model", trained, "--out", out, "--focal", 110) == 1
        assert "choose another --out" in capsys.readouterr().err
    assert files(data / "willow") == files(loose) == before
