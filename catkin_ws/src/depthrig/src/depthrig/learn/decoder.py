"""The decoder that PixelBins, AdaBins and the surface heads share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depthrig.learn.spec import Preset


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear with the corners aligned, as the published models resize everywhere."""
    return F.interpolate(x, [int(side) for side in size], mode="bilinear", align_corners=True)


def tap_matrix(source: int, target: int, device: torch.device) -> Tensor:
    """(target, 3, source): row [i, t] interpolates the zero-padded, resized axis at i + t - 1."""
    index = torch.arange(target, device=device)[:, None, None] + torch.arange(-1, 2, device=device)[:, None]
    position = index * ((source - 1) / (target - 1))
    weights = (1 - (position - torch.arange(source, device=device)).abs()).clamp(min=0)
    return weights * ((index >= 0) & (index < target))


def convolve_resized(x: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
    """`conv2d(resize(x, size), weight, padding=1)` for a 3x3 kernel, in about a third of the arithmetic.

    Both steps are linear, so each of the nine taps mixes its channels at the small size. Two matrix
    products then resize, shift and sum the taps, down the columns and along the rows.
    """
    count, _, rows, columns = x.shape
    outputs = weight.shape[0]
    taps = F.linear(x.permute(0, 2, 3, 1), weight.permute(2, 3, 0, 1).flatten(0, 2))
    taps = taps.unflatten(3, (3, -1)).transpose(2, 3).reshape(count, 3 * rows, -1)
    down = tap_matrix(rows, size[0], x.device).mT.flatten(1).to(taps.dtype)
    along = tap_matrix(columns, size[1], x.device).mT.flatten(1).to(taps.dtype)
    tall = torch.bmm(down.expand(count, -1, -1), taps)
    wide = torch.bmm(along.expand(count * size[0], -1, -1), tall.reshape(-1, 3 * columns, outputs))
    return wide.reshape(count, size[0], size[1], outputs).permute(0, 3, 1, 2)


class UpBlock(nn.Module):
    def __init__(self, inputs: int, skip: int, outputs: int, second_kernel: int) -> None:
        super().__init__()
        bias = second_kernel == 3  # AdaBins's blocks have biases, and PixelBins's none
        self.conv1 = nn.Conv2d(inputs + skip, outputs, 3, padding=1, bias=bias)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, second_kernel, padding=second_kernel // 2, bias=bias)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        if x.is_cuda:
            of_x, of_skip = self.conv1.weight.split([x.shape[1], skip.shape[1]], dim=1)
            x = convolve_resized(x, of_x, skip.shape[2:]) + F.conv2d(
                skip, of_skip, self.conv1.bias, padding=1
            )
        else:
            x = self.conv1(torch.cat([resize(x, skip.shape[2:]), skip], dim=1))
        return F.leaky_relu(self.bn2(self.conv2(F.leaky_relu(self.bn1(x)))))


class Decoder(nn.Module):
    def __init__(self, preset: Preset, bottleneck: int, skips: Sequence[int]) -> None:
        super().__init__()
        widths = preset.widths
        self.entry: nn.Module = nn.Conv2d(bottleneck, widths[0], 1, padding=preset.border)
        self.blocks = nn.ModuleList(
            UpBlock(inputs, skip, outputs, preset.second_kernel)
            for inputs, skip, outputs in zip(widths, reversed(skips), widths[1:], strict=False)
        )
        self.exit = nn.Conv2d(widths[-1], widths[-1], 3, padding=1)

    def forward(self, bottleneck: Tensor, skips: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The depth head's features at 1/2 of the image's size, and each block's, from 1/16 to 1/2."""
        x = self.entry(bottleneck)
        levels = []
        for block, skip in zip(self.blocks, reversed(skips), strict=True):
            x = block(x, skip)
            levels.append(x)
        return self.exit(x), levels
