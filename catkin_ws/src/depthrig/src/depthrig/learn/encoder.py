"""The EfficientNet family as a depth encoder, with timm's parameter names so that its weights load."""

import math
import re
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import read_json
from depthrig.learn.spec import check_model_size

# Kernel, stride, expansion, channels and repeats of B0's seven stages.
_STAGES = (
    (3, 1, 1, 16, 1),
    (3, 2, 6, 24, 2),
    (5, 2, 6, 40, 2),
    (3, 2, 6, 80, 3),
    (5, 1, 6, 112, 3),
    (5, 2, 6, 192, 4),
    (3, 1, 6, 320, 1),
)
_SKIP_STAGES = (0, 1, 2, 4)
_WIDTH_AND_DEPTH: tuple[tuple[float, float], ...] = (
    (1, 1),
    (1, 1.1),
    (1.1, 1.2),
    (1.2, 1.4),
    (1.4, 1.8),
    (1.6, 2.2),
    (1.8, 2.6),
    (2, 3.1),
)
_NAME = re.compile(r"(tf_)?efficientnet_(b[0-7]|lite[0-4])")


class Family:
    """What an architecture's name says about its layers."""

    def __init__(self, name: str) -> None:
        match = _NAME.fullmatch(name)
        if not match:
            raise DepthrigError(f"the encoder must be an EfficientNet (b0-b7 or lite0-lite4), not {name}")
        self.tensorflow = bool(match[1])
        self.lite = match[2].startswith("lite")
        self.width, self.depth = _WIDTH_AND_DEPTH[int(name[-1])]

    def channels(self, base: int) -> int:
        scaled = base * self.width
        rounded = max(8, int(scaled + 4) // 8 * 8)
        return rounded + 8 if rounded < 0.9 * scaled else rounded

    def norm(self, channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels, eps=1e-3 if self.tensorflow else 1e-5)

    def activation(self) -> nn.Module:
        return nn.ReLU6(inplace=True) if self.lite else nn.SiLU(inplace=True)

    def spatial(self, inputs: int, outputs: int, kernel: int, stride: int, groups: int = 1) -> nn.Module:
        if self.tensorflow and stride > 1:
            return SamePaddedConv(inputs, outputs, kernel, stride, groups=groups, bias=False)
        return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


class SamePaddedConv(nn.Conv2d):
    """TensorFlow's padding, which puts the odd pixel after the image."""

    def forward(self, x: Tensor) -> Tensor:
        pads: list[int] = []
        for side in (int(x.shape[3]), int(x.shape[2])):
            total = (side - 1) // self.stride[0] * self.stride[0] + self.kernel_size[0] - side
            pads += [total // 2, total - total // 2]
        return super().forward(F.pad(x, pads))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv_expand(F.silu(self.conv_reduce(x.mean((2, 3), keepdim=True)))).sigmoid()


class MobileBlock(nn.Sequential):
    """An inverted residual; with an expansion of one, a depthwise separable convolution."""

    def __init__(
        self, family: Family, inputs: int, outputs: int, kernel: int, stride: int, expansion: int
    ) -> None:
        super().__init__()
        self.residual = stride == 1 and inputs == outputs
        wide = inputs * expansion
        norms = iter(("bn1", "bn2", "bn3"))
        if expansion > 1:
            self.add_module("conv_pw", nn.Conv2d(inputs, wide, 1, bias=False))
            self.add_module(next(norms), family.norm(wide))
            self.add_module("act_pw", family.activation())
        self.add_module("conv_dw", family.spatial(wide, wide, kernel, stride, groups=wide))
        self.add_module(next(norms), family.norm(wide))
        self.add_module("act_dw", family.activation())
        if not family.lite:
            self.add_module("se", SqueezeExcite(wide, inputs // 4))
        self.add_module("conv_pwl" if expansion > 1 else "conv_pw", nn.Conv2d(wide, outputs, 1, bias=False))
        self.add_module(next(norms), family.norm(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self:
            y = layer(y)
        return x + y if self.residual else y


class Encoder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        family = Family(name)
        channels = 32 if family.lite else family.channels(32)
        self.conv_stem = family.spatial(3, channels, 3, 2)
        self.bn1 = family.norm(channels)
        self.act1 = family.activation()
        self.blocks = nn.ModuleList()
        for index, (kernel, stride, expansion, base, repeats) in enumerate(_STAGES):
            if not (family.lite and index in (0, len(_STAGES) - 1)):
                repeats = math.ceil(repeats * family.depth)
            stage = nn.Sequential()
            for repeat in range(repeats):
                outputs = family.channels(base)
                stage.append(
                    MobileBlock(family, channels, outputs, kernel, 1 if repeat else stride, expansion)
                )
                channels = outputs
            self.blocks.append(stage)
        self.skip_channels = [family.channels(_STAGES[index][3]) for index in _SKIP_STAGES]
        self.channels = 1280 if family.lite else family.channels(1280)
        self.conv_head: nn.Module = nn.Conv2d(channels, self.channels, 1, bias=False)
        # The decoder taps in before this norm. Checkpoints and the published parameter count include it.
        self.bn2 = family.norm(self.channels).requires_grad_(False)

    def forward(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The bottleneck at 1/32 of the image's size, and the skips at 1/2, 1/4, 1/8 and 1/16."""
        x = self.act1(self.bn1(self.conv_stem(image)))
        skips = []
        for index, stage in enumerate(self.blocks):
            x = stage(x)
            if index in _SKIP_STAGES:
                skips.append(x)
        return self.conv_head(x), skips


def architecture_of(source: str) -> str:
    """`tf_efficientnet_b5` for `timm/tf_efficientnet_b5.ap_in1k`."""
    return source.rpartition("/")[2].partition(".")[0]


def fetch_pretrained(source: str) -> tuple[str, dict[str, Tensor]]:
    """The architecture and weights of a timm model, from a folder or by its name on the hub."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    def locate(name: str) -> Path:
        if Path(source).is_dir():
            return Path(source, name)
        try:
            return Path(hf_hub_download(source, name))
        except (OSError, ValueError) as error:
            raise DepthrigError(
                f"cannot get the encoder {source}: it is neither a folder nor on the hub; pass --encoder "
                "a folder with its config.json and model.safetensors, or 'none' to start from random weights"
            ) from error

    try:
        architecture = read_json(locate("config.json"))["architecture"]
        Family(architecture)
        check_model_size(path := locate("model.safetensors"))
        weights = load_file(path)
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise DepthrigError(f"{source} is not a model in timm's format ({error!r})") from error
    return architecture, {key: value for key, value in weights.items() if not key.startswith("classifier.")}
