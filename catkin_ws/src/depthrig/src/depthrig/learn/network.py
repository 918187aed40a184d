"""One network for every preset: an encoder, a decoder, a depth head and the optional surface heads."""

import os
from typing import NamedTuple

import torch
from torch import Tensor, nn

from depthrig.core.errors import DepthrigError
from depthrig.learn.decoder import Decoder, resize
from depthrig.learn.encoder import Encoder
from depthrig.learn.heads import AdaBins, Boundaries, Normals, PixelBins, expected_angle
from depthrig.learn.heads import normal_and_concentration as split_normal
from depthrig.learn.spec import PRESETS, Spec


class Outputs(NamedTuple):
    depth: Tensor  # (N, H, W) metres
    centres: Tensor | None  # (N, bins), from AdaBins
    normals: list[Tensor] | None  # see `Normals`
    far: Tensor | None  # (N, 1, H / 2, W / 2), the logit of sky or out of range
    edges: Tensor | None  # see `Boundaries`
    orientation: Tensor | None


class Network(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        preset = PRESETS[spec.preset]
        levels = preset.widths[1:]
        self.encoder = Encoder(spec.encoder)
        self.decoder = Decoder(preset, self.encoder.channels, self.encoder.skip_channels)
        self.depth: nn.Module = (
            AdaBins(levels[-1], preset.bins, spec.geometry)
            if preset.adaptive
            else PixelBins(levels[-1], preset.bins)
        )
        self.normals = Normals(levels) if spec.normals else None
        self.far = nn.Conv2d(levels[-1], 1, 1) if spec.normals else None
        self.boundaries = Boundaries(levels) if spec.boundaries else None
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None], False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225])[:, None, None], False)

    def forward(self, rgb: Tensor) -> Outputs:
        """Take (N, H, W, 3) uint8. Every output is float32, whatever the precision inside."""
        image = (rgb.permute(0, 3, 1, 2) / 255 - self.mean) / self.deviation
        features, levels = self.decoder(*self.encoder(image))
        depth, centres = self.depth(features)
        edges, orientation = self.boundaries(levels) if self.boundaries else (None, None)
        normals = self.normals(levels) if self.normals else None
        far = self.far(levels[-1]).float() if self.far else None
        return Outputs(resize(depth, image.shape[2:])[:, 0], centres, normals, far, edges, orientation)


def finish(outputs: Outputs, spec: Spec) -> dict[str, Tensor]:
    """The maps that users get, at the input's size, channels last. `Predictor` describes them."""
    maps = {"depth": outputs.depth}
    small: dict[str, Tensor] = {}
    if outputs.normals and outputs.far is not None:
        small |= {"normal": outputs.normals[-1], "far": outputs.far.sigmoid()}
    if outputs.edges is not None and outputs.orientation is not None:
        small |= {"boundary": outputs.edges[:, -1:], "orientation": outputs.orientation}
    if not small:
        return maps
    # A resize costs by the pixel, hardly by the channel, so they all go at once.
    together = resize(torch.cat(list(small.values()), dim=1), outputs.depth.shape[1:])
    large = dict(zip(small, together.split([int(x.shape[1]) for x in small.values()], dim=1), strict=True))
    if "normal" in large:
        normal, concentration = split_normal(large["normal"])
        maps |= {"normal": normal.permute(0, 2, 3, 1), "far": large["far"][:, 0]}
        if spec.normals == "angular":
            maps["uncertainty"] = expected_angle(concentration) * (180 / torch.pi)
    if "boundary" in large:
        maps["boundary"] = large["boundary"][:, 0].sigmoid()
        maps["orientation"] = large["orientation"].permute(0, 2, 3, 1)
    return maps


def choose_device(name: str) -> torch.device:
    """`cpu`, `cuda` or, for the GPU if there is one, `auto`. Under torchrun, a GPU to a process."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise DepthrigError("PyTorch finds no NVIDIA GPU; check the driver, and that this is a CUDA build")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    return device


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 on a GPU that has it and fp16 on older ones; on the CPU, plain fp32."""
    gpu = device.type == "cuda"
    dtype = torch.float16 if gpu and torch.cuda.get_device_capability(device)[0] < 8 else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=gpu, cache_enabled=False)
