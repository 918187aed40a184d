"""`depthrig train`, whole."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from depthrig.formats.png import encode_png, read_image
from depthrig.learn.checkpoint import load_checkpoint, read_tensors
from depthrig.learn.trainer import Trainer
from depthrig.sim.cities import write_drive
from harness import free_port, wait_for
from recordings import run
from toy_models import TRAIN

ALL = ["--loss", "silog", "eigen", "gradient", "ordinal", "--normals", "--boundaries"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def curves(folder):
    return EventAccumulator(str(folder / "logs")).Reload()


def test_a_run_learns_logs_and_describes_its_model(trained):
    result, logs = json.loads((trained / "result.json").read_text()), curves(trained)
    assert list(result["test"]["by_city"]) == ["willow"] and "willow" not in result["validation"]["by_city"]
    assert result["test"]["abs_rel"] < 0.5 and result["test"]["normals"]["mean_deg"] < 45
    losses = [event.value for event in logs.Scalars("loss/silog")]
    assert losses[-1] < 0.9 * losses[0] and logs.Images("frame/0") and logs.Scalars("validation/abs_rel")
    spec = load_checkpoint(trained / "model.safetensors").spec
    assert (spec.preset, spec.steps, spec.simulated, spec.geometry.width) == ("light", 40, True, 96)
    assert spec.geometry.focal_px > 0


def test_a_killed_run_resumes_exactly_even_after_more_was_collected(cities, tmp_path):
    data, state = shutil.copytree(cities, tmp_path / "data"), tmp_path / "cut" / "state.pt"
    options = [*TRAIN, *ALL, "--steps", "7"]
    assert run("train", data, "--out", tmp_path / "whole", *options) == 0
    command = [sys.executable, "-m", "depthrig", "train", data, "--out", state.parent, *options]
    with subprocess.Popen([*command, "--save-seconds", "0"], env=ONE_THREAD) as process:
        wait_for(lambda: state.exists() and read_tensors(state)["trainer"]["step"], "a saved step", 300)
        process.kill()
    write_drive(data, "birch", 9, 3, scans=1, scale=0.125)
    assert run("train", data, "--out", state.parent, *options) == 0
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "cut")}) == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_in_hand(cities, tmp_path, monkeypatch, how):
    advance = Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda *both: signal.raise_signal(how) or advance(*both))
    assert run("train", cities, "--out", tmp_path, *TRAIN) == 130
    assert read_tensors(tmp_path / "state.pt")["trainer"]["step"] == 1 and not list(tmp_path.glob("model.*"))


def test_two_processes_under_torchrun_match_one(cities, tmp_path):
    options = [*TRAIN, *ALL, "--steps", "2", "--learning-rate", "1e-6"]
    assert run("train", cities, "--out", tmp_path / "one", *options) == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "-m", "depthrig"]
    command = [*torchrun, "train", cities, "--out", tmp_path / "two", *options]
    subprocess.run(command, env=ONE_THREAD | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    folders = tmp_path / "one", tmp_path / "two"
    one, two = (curves(folder).Scalars("loss/total")[-1].value for folder in folders)
    assert two == pytest.approx(one, rel=1e-3)
    one, two = (load_file(folder / "model.safetensors") for folder in folders)
    assert all(torch.allclose(one[name], two[name], rtol=1e-2, atol=1e-3) for name in one)
    one, two = (
        torch.cat(
            [
                s["exp_avg"].flatten()
                for s in read_tensors(f / "state.pt")["trainer"]["optimiser"]["state"].values()
            ]
        )
        for f in folders
    )
    assert (one - two).norm() < 0.05 * one.norm()  # the gradients


def test_the_study_adds_cities_in_the_order_given(cities, tmp_path):
    assert (
        run(
            "train",
            cities,
            "--out",
            tmp_path,
            *TRAIN,
            "--study",
            "--epochs",
            1,
            "--cities",
            "Los Gatos, alder",
        )
        == 0
    )
    points = json.loads((tmp_path / "study.json").read_text())
    assert [(point["cities"], point["pairs"]) for point in points] == [
        (["los-gatos"], 10),
        (["los-gatos", "alder"], 20),
    ]
    assert read_image(tmp_path / "study.png").std() > 0


def test_a_damaged_validation_or_test_frame_does_not_end_a_run(cities, tmp_path, caplog):
    data = shutil.copytree(cities, tmp_path / "data")
    for city in "alder", "willow":
        max(data.glob(f"{city}/*_depth.png")).write_bytes(b"torn")
    assert run("train", data, "--out", tmp_path / "run", *TRAIN, "--steps", 1) == 0
    assert caplog.text.count("scoring goes on without") == 2


def test_unlabelled_frames_are_survived_but_teach_nothing(cities, tmp_path, capsys):
    data = shutil.copytree(cities, tmp_path / "data")
    for path in data.glob("alder/*_depth.png"):
        path.write_bytes(encode_png(np.zeros((120, 160), np.uint16)))
    assert run("train", data, "--out", tmp_path / "some", *TRAIN, "--batch", 1, "--steps", 8) == 0
    assert all(value.isfinite().all() for value in load_file(tmp_path / "some/model.safetensors").values())
    assert run("train", data, "--out", tmp_path / "none", *TRAIN, "--steps", 2, "--cities", "alder") == 1
    assert "nothing was learnt" in capsys.readouterr().err and not list(tmp_path.glob("none/model.*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--steps", 5], "holds a run with"),
        (["--loss", "gradient"], "needs silog or eigen"),
        (["--loss", "silog:x"], "NAME:FACTOR"),
        (["--batch", 0], "--batch must be above 0"),
    ],
)
def test_refusals_leave_a_run_alone(cities, trained, capsys, options, cause):
    before = (trained / "model.onnx").stat().st_mtime_ns
    assert run("train", cities, "--out", trained, *TRAIN, *options) == 1
    assert cause in capsys.readouterr().err and (trained / "model.onnx").stat().st_mtime_ns == before
