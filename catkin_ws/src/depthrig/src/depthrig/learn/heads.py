"""The heads: depth from bins, normals with their concentration, and occlusion boundaries."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depthrig.core.errors import DepthrigError
from depthrig.learn.decoder import resize
from depthrig.learn.spec import MAX_DEPTH_M, MIN_DEPTH_M, Geometry

_RANGE_M = MAX_DEPTH_M - MIN_DEPTH_M


class PixelBins(nn.Module):
    """Bins, and weights over them, at each pixel."""

    centres_from_widths: Tensor

    def __init__(self, channels: int, bins: int) -> None:
        super().__init__()
        self.widths = nn.Conv2d(channels, bins, 1)
        self.weights = nn.Conv2d(channels, bins, 1)
        # As in the report's code, the first edge is the first width, and the last bin is MIN_DEPTH_M wide.
        matrix = torch.ones(bins, bins).triu() + torch.diag(torch.full([bins - 1], 0.5), -1)
        self.register_buffer("centres_from_widths", matrix * _RANGE_M, persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        widths, logits = self.widths(x).permute(0, 2, 3, 1), self.weights(x).permute(0, 2, 3, 1)
        with torch.autocast(x.device.type, enabled=False):
            widths, weights = widths.float().relu() + 1e-6, logits.float().softmax(-1)
            depth = ((widths @ self.centres_from_widths) * weights).sum(-1) / widths.sum(-1)
            return (depth + weights[..., -1] * (MIN_DEPTH_M / 2))[:, None], None


class AdaBins(nn.Module):
    """One set of bins an image, chosen by a small transformer."""

    PATCH = 16
    MAX_TOKENS = 500

    def __init__(self, channels: int, bins: int, geometry: Geometry) -> None:
        super().__init__()
        tokens = math.prod((side + 1) // 2 // self.PATCH for side in (geometry.width, geometry.height))
        if not channels < tokens <= self.MAX_TOKENS:
            raise DepthrigError(
                f"AdaBins needs {channels + 1} to {self.MAX_TOKENS} patches of 32 x 32 pixels, and "
                f"{geometry.width} x {geometry.height} has {tokens}"
            )
        self.embed = nn.Conv2d(channels, channels, self.PATCH, self.PATCH)
        self.positions = nn.Parameter(torch.rand(self.MAX_TOKENS, channels))
        layer = nn.TransformerEncoderLayer(channels, 4, dim_feedforward=8 * channels)
        self.transformer = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
        self.keys = nn.Conv2d(channels, channels, 3, padding=1)
        self.widths = nn.Sequential(
            nn.Linear(channels, 256),
            nn.LeakyReLU(),
            nn.Linear(256, 256),
            nn.LeakyReLU(),
            nn.Linear(256, bins),
        )
        self.weights = nn.Conv2d(channels, bins, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Depth, and each image's bin centres."""
        patches = self.embed(x).flatten(2).permute(2, 0, 1)
        tokens = self.transformer(patches + self.positions[: patches.shape[0], None])
        queries = tokens[1 : x.shape[1] + 1].permute(1, 2, 0)
        attention = self.keys(x).permute(0, 2, 3, 1).flatten(1, 2) @ queries
        logits = F.linear(attention, self.weights.weight.flatten(1), self.weights.bias)
        widths = self.widths(tokens[0]).float().relu() + 0.1
        widths = widths * (_RANGE_M / widths.sum(1, keepdim=True))
        centres = MIN_DEPTH_M + widths.cumsum(1) - widths / 2
        depth = (logits.float().softmax(-1) * centres[:, None]).sum(-1)
        return depth.reshape(-1, 1, x.shape[2], x.shape[3]), centres


class Normals(nn.Module):
    """Bae et al.'s coarse-to-fine head: a guess at 1/8 size, refined at 1/4 and 1/2 by pixel-wise MLPs."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        hidden = channels[-1]
        self.coarse = nn.Conv2d(channels[1], 4, 3, padding=1)
        self.refiners = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs + 4, hidden, 1),
                nn.ReLU(inplace=True),
                nn.Conv2d(hidden, hidden, 1),
                nn.ReLU(inplace=True),
                nn.Conv2d(hidden, 4, 1),
            )
            for inputs in channels[2:]
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """At each size, (N, 4, h, w) for `normal_and_concentration`."""
        stages = [self.coarse(levels[1]).float()]
        for refiner, features in zip(self.refiners, levels[2:], strict=True):
            guess = resize(stages[-1], features.shape[2:])
            stages.append(guess + refiner(torch.cat([features, guess.to(features.dtype)], dim=1)))
        return stages


def normal_and_concentration(raw: Tensor) -> tuple[Tensor, Tensor]:
    """Split four channels into a unit normal and a positive concentration."""
    return F.normalize(raw[:, :3], dim=1), raw[:, 3].clamp(max=8).exp()


def expected_angle(concentration: Tensor) -> Tensor:
    """The mean angular error, in radians, that a concentration predicts."""
    return 2 * concentration / (concentration**2 + 1) + math.pi * torch.sigmoid(-math.pi * concentration)


class Boundaries(nn.Module):
    """HED's side output at each scale and their fusion, and DOOBNet's orientation."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.sides = nn.ModuleList(nn.Conv2d(inputs, 1, 1) for inputs in channels)
        self.fusion = nn.Parameter(torch.full([len(channels), 1, 1], 1 / len(channels)))
        self.orientation = nn.Conv2d(channels[-1], 2, 3, padding=1)

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """At 1/2 size: the sides' logits with the fused one last, and the orientation's cosine and sine."""
        size = levels[-1].shape[2:]
        sides = torch.cat(
            [resize(side(x).float(), size) for side, x in zip(self.sides, levels, strict=True)], 1
        )
        fused = (sides * self.fusion).sum(1, keepdim=True)
        return torch.cat([sides, fused], dim=1), self.orientation(levels[-1]).float()
