"""A trained network as an ONNX file, rearranged to do the same sums in half the work."""

import copy
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from depthrig.formats.files import write_atomic
from depthrig.learn.decoder import UpBlock, tap_matrix
from depthrig.learn.heads import PixelBins
from depthrig.learn.network import Network, finish
from depthrig.learn.spec import SPEC_KEY

_BAND_ROWS, _BAND_COLUMNS = 44, 44
_HEAD_PIXELS = 4096  # so many at a time stay in the cache from step to step
_MIX_FIRST_CHANNELS = 64  # with fewer, resizing the nine taps costs more than mixing first saves


class MixFirstBlock(nn.Module):
    """An `UpBlock` by the method of `convolve_resized`, for one size and with its norms folded in.

    The resizing matrices are nearly empty, so they are cut into bands along their diagonals. A linear
    map that comes before the block (`entry`: matrix, bias, border) is folded into the taps.
    """

    def __init__(
        self, block: UpBlock, x: Sequence[int], skip: Sequence[int], entry: tuple[Tensor, Tensor, int] | None
    ) -> None:
        super().__init__()
        first = fuse_conv_bn_eval(block.conv1, block.bn1)
        self.second = fuse_conv_bn_eval(block.conv2, block.bn2)
        of_x, of_skip = first.weight.detach().split([x[1], skip[1]], dim=1)
        self.skip_weight, self.bias = of_skip.contiguous(), first.bias
        taps = of_x.permute(2, 1, 3, 0).flatten(2)
        self.border = entry[2] if entry else 0
        self.taps = [
            ((tap.T @ entry[0], entry[1] @ tap) if entry else (tap.T.contiguous(), None)) for tap in taps
        ]
        self.columns, self.outputs = x[3], len(of_x)
        self.down = [(span, band.flatten(1)) for span, band in _bands(x[2], skip[2], _BAND_ROWS)]
        self.along = [(span, band.mT.flatten(1)) for span, band in _bands(x[3], skip[3], _BAND_COLUMNS)]

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        if self.border:
            x = F.pad(x, [self.border] * 4)
        pixels = x.permute(0, 2, 3, 1).reshape(-1, self.taps[0][0].shape[1])
        # OpenVINO keeps a constant left operand, and so the whole product, in fp32. This makes it a variable.
        zero = pixels[:1, :1] * 0
        strips = []
        for (top, bottom), down in self.down:
            part = pixels[top * self.columns : bottom * self.columns]
            taps = torch.cat([F.linear(part, weight, bias) for weight, bias in self.taps])
            tall = (down + zero) @ taps.reshape(3 * (bottom - top), -1)
            tall = tall.reshape(1, -1, 3 * self.columns, self.outputs)
            tiles = [(along + zero) @ tall[:, :, 3 * left : 3 * right] for (left, right), along in self.along]
            strips.append(torch.cat(tiles, dim=2))
        mixed = torch.cat(strips, dim=1).permute(0, 3, 1, 2)
        x = F.conv2d(skip, self.skip_weight, self.bias, padding=1) + mixed
        return F.leaky_relu(self.second(F.leaky_relu(x)))


def _bands(source: int, target: int, size: int) -> list[tuple[tuple[int, int], Tensor]]:
    bands = []
    for part in tap_matrix(source, target, torch.device("cpu")).split(size):
        used = part.sum((0, 1)).nonzero()
        first, end = int(used[0]), int(used[-1]) + 1
        bands.append(((first, end), part[:, :, first:end].contiguous()))
    return bands


class FlatPixelBins(nn.Module):
    """`PixelBins` on a list of pixels, so that each step runs along contiguous memory."""

    def __init__(self, head: PixelBins) -> None:
        super().__init__()
        self.widths, self.weights = (
            (conv.weight.flatten(1), conv.bias) for conv in (head.widths, head.weights)
        )
        self.matrix = head.centres_from_widths

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        pixels = x.permute(0, 2, 3, 1).reshape(-1, int(x.shape[1]))
        starts = range(0, int(pixels.shape[0]), _HEAD_PIXELS)
        depth = torch.cat([self._depth(pixels[start : start + _HEAD_PIXELS]) for start in starts])
        return depth.reshape(1, 1, int(x.shape[2]), int(x.shape[3])), None

    def _depth(self, pixels: Tensor) -> Tensor:
        widths = F.linear(pixels, *self.widths).relu() + 1e-6
        weights = F.linear(pixels, *self.weights).softmax(-1)
        return ((widths @ self.matrix) * weights).sum(-1) / widths.sum(-1)


class Finished(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> dict[str, Tensor]:
        return finish(self.network(rgb), self.network.spec)


def blank_input(network: Network) -> Tensor:
    geometry = network.spec.geometry
    return torch.zeros(1, geometry.height, geometry.width, 3, dtype=torch.uint8)


def rearranged(network: Network) -> Network:
    """A copy for inference on one image of the model's size."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    encoder: Any = network.encoder
    decoder: Any = network.decoder
    x, skips = encoder(blank_input(network).permute(0, 3, 1, 2).float())
    shape = decoder.entry(x).shape
    # Nothing non-linear lies between the encoder's head, the decoder's entry and the first block's taps.
    matrix = decoder.entry.weight.flatten(1) @ encoder.conv_head.weight.flatten(1)
    entry = matrix, decoder.entry.bias, decoder.entry.padding[0]
    encoder.conv_head = decoder.entry = nn.Identity()
    for index, skip in enumerate(reversed(skips)):
        block = decoder.blocks[index]
        if shape[1] >= _MIX_FIRST_CHANNELS:
            decoder.blocks[index] = MixFirstBlock(block, shape, skip.shape, None if index else entry)
        shape = (1, block.conv2.out_channels, *skip.shape[2:])
    if isinstance(network.depth, PixelBins):
        network.depth = FlatPixelBins(network.depth)
    return network


def to_onnx(module: nn.Module, example: Tensor, outputs: list[str]) -> onnx.ModelProto:
    buffer: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that sizes become constants, which is meant
        torch.onnx.export(
            module.eval(), (example,), buffer, input_names=["rgb"], output_names=outputs, dynamo=False
        )
    return onnx.load_from_string(buffer.getvalue())


def export(network: Network, path: Path) -> None:
    module, example = Finished(rearranged(network)), blank_input(network)
    model = to_onnx(module, example, list(module(example)))
    model.metadata_props.add(key=SPEC_KEY, value=network.spec.to_json())
    write_atomic(path, model.SerializeToString())
