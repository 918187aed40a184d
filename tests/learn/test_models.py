"""The architectures, their checkpoints and their exported form."""

import json
import lzma
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

import toy_models
from depthrig.core.camera import pinhole
from depthrig.core.errors import DepthrigError
from depthrig.learn.checkpoint import initial_network, load_checkpoint, save_checkpoint
from depthrig.learn.decoder import convolve_resized, resize
from depthrig.learn.encoder import Encoder
from depthrig.learn.export import Finished, export, rearranged
from depthrig.learn.heads import PixelBins
from depthrig.learn.network import Network
from depthrig.learn.recipe import Recipe
from depthrig.learn.runtime import Predictor, open_model
from depthrig.learn.spec import Geometry, Spec
from depthrig.learn.torch_runner import fold_norms
from recordings import run


def photo(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize(("preset", "count"), [("pixelbins", 61_222_320), ("adabins", 78_257_328)])
def test_published_parameter_counts(preset, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in Network(Spec(preset, "tf_efficientnet_b5")).parameters()) == count


def test_the_bin_head_puts_its_edges_where_the_reports_code_does():
    head = PixelBins(1, 3)
    with torch.no_grad():
        head.widths.bias[:], head.weights.bias[:] = (
            torch.tensor([1.0, -5, 3]),
            torch.tensor([1.0, 2, 5]).log(),
        )
    edges = np.cumsum([79.999 / 4, 0, 79.999 * 3 / 4, 0.001])
    expected = (edges[:-1] + edges[1:]) / 2 @ [1 / 8, 2 / 8, 5 / 8]
    assert head(torch.zeros(1, 1, 1, 1))[0].item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("small", "large"), [((5, 7), (10, 14)), ((13, 24), (22, 44)), ((1, 3), (2, 5))])
def test_mixing_before_resizing_changes_nothing(small, large):
    x, weight = torch.randn(2, 5, *small), torch.randn(4, 5, 3, 3)
    expected = F.conv2d(resize(x, large), weight, padding=1)
    torch.testing.assert_close(convolve_resized(x, weight, large), expected, atol=2e-4, rtol=0)


def test_a_state_dict_with_the_reports_names_loads_and_converts(tmp_path, capsys, monkeypatch):
    from depthrig.learn.spec import PRESETS

    small = replace(PRESETS["pixelbins"], encoder="tf_efficientnet_b0", widths=(64, 64, 16, 8, 8))
    monkeypatch.setitem(PRESETS, "pixelbins", small)
    ours = toy_models.network(Geometry(), "pixelbins", encoder="tf_efficientnet_b0")
    layers = {"conv1": 0, "bn1": 1, "conv2": 3, "bn2": 4}
    names = {
        "encoder.": "encoder.original_model.",
        "decoder.entry": "decoder.conv2",
        "decoder.exit": "decoder.conv3",
    }
    names |= {"depth.widths": "bins_out.0", "depth.weights": "conv_out.0"}
    names |= {
        f"decoder.blocks.{i}.{k}": f"decoder.up{i + 1}._net.{v}" for i in range(4) for k, v in layers.items()
    }
    theirs = {
        "module." + re.sub("|".join(map(re.escape, names)), lambda m: names[m[0]], key): value
        for key, value in ours.state_dict().items()
    }
    torch.save(theirs, tmp_path / "theirs.pt")
    assert run("convert", tmp_path / "theirs.pt", "--out", tmp_path / "out") == 1
    assert "--focal" in capsys.readouterr().err
    assert run("convert", tmp_path / "theirs.pt", "--out", tmp_path / "out", "--focal", 721.5) == 0
    loaded, rgb = load_checkpoint(tmp_path / "out" / "model.safetensors"), torch.tensor(photo(704, 352))[None]
    assert loaded.spec.geometry == Geometry(704, 352, 721.5)
    with torch.no_grad():
        expected = ours(rgb).depth
        assert torch.equal(loaded(rgb).depth, expected)
        torch.testing.assert_close(rearranged(loaded)(rgb).depth, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("preset", "geometry"), [("light", Geometry(201, 107, 99.0)), ("light-adabins", Geometry(224, 160))]
)
def test_an_exported_model_gives_every_map(tmp_path, preset, geometry):
    network = toy_models.network(geometry, preset, normals="angular", boundaries=True)
    export(network, tmp_path / "model.onnx")
    predictor, bgr = open_model(tmp_path), photo(geometry.width, geometry.height)
    rgb = torch.tensor(bgr[None, ..., ::-1].copy())
    with torch.no_grad():
        expected, folded = Finished(network)(rgb), Finished(rearranged(network))(rgb)
    maps = predictor(bgr)
    assert (
        predictor.spec.to_json() == network.spec.to_json()
        and maps.keys() == expected.keys()
        and len(maps) == 6
    )
    for name, values in expected.items():
        assert (folded[name] - values).abs().mean() < 1e-3 * values.abs().mean()
        assert (
            np.corrcoef(maps[name].ravel(), values.ravel())[0, 1] > 0.7
        )  # random weights magnify bf16's noise


def test_export_keeps_a_trained_models_depth_within_a_hundredth(trained, cities):
    from depthrig.formats.png import read_image

    bgr = read_image(sorted(cities.glob("willow/*0.png"))[0])
    exact, exported = (
        open_model(trained / name)(bgr)["depth"] for name in ("model.safetensors", "model.onnx")
    )
    assert np.abs(exported / exact - 1).mean() < 0.01


def test_folding_the_norms_changes_nothing():
    network, rgb = toy_models.network(), torch.tensor(photo(96, 64))[None]
    before = network(rgb).depth
    fold_norms(network)
    assert sum(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()) == 2
    torch.testing.assert_close(network(rgb).depth, before, rtol=1e-3, atol=0)


def test_a_format_1_checkpoint_still_opens(tmp_path):
    """The first version wrote it. Its weights are zero, to keep it small, but for one bias."""
    packed = Path(__file__).with_name("format-1.safetensors.xz")
    (tmp_path / "model.safetensors").write_bytes(lzma.decompress(packed.read_bytes()))
    predictor = open_model(tmp_path)
    maps = predictor(photo(96, 64))
    assert len(maps) == 6 and predictor.spec.geometry == Geometry(96, 64, 110.0, 47.5, 30.0)
    np.testing.assert_allclose(maps["depth"], 80 / 32 * 10.5, rtol=1e-3)  # the tenth of 32 equal bins


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_never_runs_code(tmp_path):
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(DepthrigError, match="holds code"):
        open_model(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.pt", "model.onnx", "model.safetensors"])
def test_damaged_and_oversized_models_are_refused(tmp_path, name):
    for content in b"", b"<html>not found</html>":
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DepthrigError, match="damaged"):
            open_model(tmp_path / name)
    os.truncate(tmp_path / name, 3 << 30)
    with pytest.raises(DepthrigError, match="limit"):
        open_model(tmp_path / name)


def test_missing_and_untrained_models_say_how_to_get_weights(tmp_path):
    with pytest.raises(DepthrigError, match=r"no model.*depthrig train"):
        open_model(tmp_path)
    save_checkpoint(tmp_path / "model.safetensors", toy_models.network(steps=0))
    with pytest.raises(DepthrigError, match=r"never trained.*depthrig train"):
        open_model(tmp_path)


def test_an_encoder_comes_from_a_folder_in_timms_format(tmp_path):
    weights = Encoder("efficientnet_b0").state_dict() | {"classifier.weight": torch.zeros(1)}
    save_file(weights, tmp_path / "model.safetensors")

    def start(architecture):
        (tmp_path / "config.json").write_text(json.dumps({"architecture": architecture}), "utf-8-sig")
        return initial_network(Recipe("light", str(tmp_path)), Geometry(), False)

    assert torch.equal(start("efficientnet_b0").encoder.conv_head.weight, weights["conv_head.weight"])
    for architecture, cause in ("efficientnet_b1", "do not fit"), ("resnet18", "must be an EfficientNet"):
        with pytest.raises(DepthrigError, match=cause):
            start(architecture)


class Echo:
    """Answers with each pixel's red level, so a misplaced window shows."""

    spec = Spec("light", "", Geometry(96, 64, 100.0))

    def __call__(self, rgb):
        assert rgb.shape == (64, 96, 3)
        return {"depth": rgb[..., 0].astype(np.float32)}


@pytest.mark.parametrize(
    ("width", "height", "focal"),
    [(96, 64, 100), (250, 70, 100), (50, 131, 100), (250, 150, 170), (80, 60, 45)],
)
def test_images_of_any_size_and_focal_length_come_back_in_place(width, height, focal):
    red = np.add.outer(np.linspace(0, 100, height), np.linspace(0, 150, width))
    bgr = np.dstack([0 * red, 0 * red, red.round()]).astype(np.uint8)
    depth = Predictor(Echo())(bgr, pinhole(width, height, focal, focal, 0, 0))["depth"]
    assert np.abs(depth - red).max() < 1.5
