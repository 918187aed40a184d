"""Weights on disk. Nothing that is read here can run code: safetensors, or tensors-only pickles."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import write_atomic
from depthrig.learn.encoder import architecture_of, fetch_pretrained
from depthrig.learn.network import Network
from depthrig.learn.recipe import RANDOM_ENCODER, Recipe
from depthrig.learn.spec import CHECKPOINT_NAME, PRESETS, SPEC_KEY, Geometry, Spec, check_model_size

# The names in the report's state dicts, and ours.
_RENAMES = (
    (r"^module\.", ""),
    (r"^encoder\.original_model\.", "encoder."),
    (r"^decoder\.conv2\.", "decoder.entry."),
    (r"^decoder\.conv3\.", "decoder.exit."),
    *((rf"^decoder\.up{index + 1}\.", f"decoder.blocks.{index}.") for index in range(4)),
    *(
        (rf"_net\.{index}\.", f"{name}.")
        for index, name in ((0, "conv1"), (1, "bn1"), (3, "conv2"), (4, "bn2"))
    ),
    (r"^bins_out\.0\.", "depth.widths."),
    (r"^conv_out\.0\.", "depth.weights."),
    (r"^adaptive_bins_layer\.(patch_transformer\.)?", "depth."),
    (r"embedding_convPxP", "embed"),
    (r"positional_encodings", "positions"),
    (r"transformer_encoder", "transformer"),
    (r"conv3x3", "keys"),
    (r"regressor", "widths"),
)


def save_checkpoint(path: Path, network: Network) -> None:
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    write_atomic(path, save(weights, {SPEC_KEY: network.spec.to_json()}))


def load_checkpoint(path: Path) -> Network:
    """A run's folder or its `.safetensors`, or a PixelBins or AdaBins state dict from the report's code."""
    path = path / CHECKPOINT_NAME if path.is_dir() else path
    spec, weights = _read_own(path) if path.suffix.lower() == ".safetensors" else _read_published(path)
    network = Network(spec)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise DepthrigError(f"{path} does not hold the weights of the {spec.preset} preset") from error
    return network.eval()


def read_tensors(path: Path) -> Any:
    """What `torch.save` wrote, provided that it is only tensors and plain values."""
    check_model_size(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler raises nearly anything on a damaged file
        raise DepthrigError(
            f"{path} is damaged, or holds code as well as weights; it was not loaded"
        ) from error


def _read_own(path: Path) -> tuple[Spec, dict[str, Tensor]]:
    check_model_size(path)
    try:
        with safe_open(path, "pt") as file:
            return Spec.from_json((file.metadata() or {})[SPEC_KEY]), load_file(path)
    except (SafetensorError, KeyError) as error:
        raise DepthrigError(f"{path} is damaged, or was not written by `depthrig train`") from error


def _read_published(path: Path) -> tuple[Spec, dict[str, Tensor]]:
    saved = read_tensors(path)
    saved = saved.get("model", saved) if isinstance(saved, dict) else None
    if not isinstance(saved, dict):
        raise DepthrigError(f"{path} is not a state dict")
    weights = {}
    for key, value in saved.items():
        name = str(key)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = value
    preset = "adabins" if "depth.positions" in weights else "pixelbins"
    return Spec(preset, architecture_of(PRESETS[preset].encoder), steps=None), weights


def initial_network(recipe: Recipe, geometry: Geometry, simulated: bool) -> Network:
    """A run's starting point: another checkpoint, a pretrained encoder, or random weights."""
    source = recipe.encoder or PRESETS[recipe.preset].encoder
    architecture, weights = architecture_of(PRESETS[recipe.preset].encoder), {}
    if recipe.init:
        earlier = load_checkpoint(Path(recipe.init))
        if earlier.spec.preset != recipe.preset:
            raise DepthrigError(f"{recipe.init} needs --preset {earlier.spec.preset}")
        architecture, weights, simulated = (
            earlier.spec.encoder,
            earlier.state_dict(),
            simulated or earlier.spec.simulated,
        )
    elif source != RANDOM_ENCODER:
        architecture, pretrained = fetch_pretrained(source)
        weights = {f"encoder.{name}": value for name, value in pretrained.items()}
    network = Network(
        Spec(recipe.preset, architecture, geometry, recipe.normals, recipe.boundaries, simulated=simulated)
    )
    mismatch = f"the weights of {recipe.init or source} do not fit an {architecture}"
    try:
        missing = network.load_state_dict(weights, strict=False).missing_keys
    except RuntimeError as error:
        raise DepthrigError(mismatch) from error
    if weights and any(name.startswith("encoder.") for name in missing):
        raise DepthrigError(mismatch)
    return network
