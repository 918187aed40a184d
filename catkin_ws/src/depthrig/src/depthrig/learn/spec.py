"""What a model is, apart from its weights. Checkpoints and exported models carry it as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from depthrig.core.camera import Camera, pinhole
from depthrig.core.errors import DepthrigError
from depthrig.formats.files import check_size

MIN_DEPTH_M = 0.001
MAX_DEPTH_M = 80.0
FORMAT_VERSION = 1
MAX_SIDE_PX = 4096
MAX_SCALE = 16
SPEC_KEY = "depthrig"
CHECKPOINT_NAME, EXPORT_NAME = "model.safetensors", "model.onnx"
MODEL_LIMIT_BYTES = 2 << 30


@dataclass(frozen=True)
class Preset:
    """An architecture. `widths` are the channels of the decoder's entry and of its four blocks."""

    encoder: str
    widths: tuple[int, ...]
    bins: int
    adaptive: bool = False  # AdaBins's one set of bins an image, in place of a set for each pixel
    second_kernel: int = 1
    border: int = 0  # the published decoders pad their 1x1 entry convolution
    learning_rate: float = 2e-4
    losses: tuple[str, ...] = ("silog",)


_B5 = "timm/tf_efficientnet_b5.ap_in1k"
_LIGHT = Preset(
    "timm/efficientnet_lite0.ra_in1k",
    (256, 128, 64, 32, 32),
    bins=32,
    learning_rate=2e-3,
    losses=("silog", "gradient"),
)
PRESETS = {
    "pixelbins": Preset(_B5, (2048, 1024, 512, 256, 128), bins=128, border=1),
    "adabins": Preset(_B5, (2048, 1024, 512, 256, 128), bins=256, adaptive=True, second_kernel=3, border=1),
    "light": _LIGHT,
    "light-adabins": replace(_LIGHT, adaptive=True),
}


@dataclass(frozen=True)
class Geometry:
    """The pinhole view that a model takes. The report's checkpoints do not record their focal length."""

    width: int = 704
    height: int = 352
    focal_px: float | None = None
    centre_x_px: float | None = None
    centre_y_px: float | None = None

    def __post_init__(self) -> None:
        if not all(32 <= side <= MAX_SIDE_PX for side in (self.width, self.height)):
            raise DepthrigError(f"each side of a model's input must be 32 to {MAX_SIDE_PX} pixels")
        if self.focal_px is not None and not 10 <= self.focal_px <= 20_000:
            raise DepthrigError(f"{self.focal_px} is not a plausible focal length in pixels")

    def view(self, camera_focal_px: float) -> Camera:
        """The view to resample a camera's images into. Without a focal length of its own, it is a crop."""
        focal = self.focal_px or camera_focal_px
        centre_x = (self.width - 1) / 2 if self.centre_x_px is None else self.centre_x_px
        centre_y = (self.height - 1) / 2 if self.centre_y_px is None else self.centre_y_px
        return pinhole(self.width, self.height, focal, focal, centre_x, centre_y)

    def scale_from(self, camera: Camera | None) -> tuple[float, float]:
        """What brings a pinhole's images to the model's focal length, along x and y."""
        if camera is None or self.focal_px is None:
            return 1.0, 1.0
        x, y = (self.focal_px / camera.focal).tolist()
        if not 1 / MAX_SCALE <= min(x, y) <= max(x, y) <= MAX_SCALE:
            raise DepthrigError(
                f"focal length {camera.focal[0]:.0f} px is too far from the model's {self.focal_px:.0f} px"
            )
        return (1.0, 1.0) if max(abs(x - 1), abs(y - 1)) < 0.002 else (x, y)


@dataclass(frozen=True)
class Spec:
    preset: str
    encoder: str  # the architecture, by timm's name for it
    geometry: Geometry = field(default_factory=Geometry)
    normals: str | None = None  # the loss that the normal head learns by: "angular" or "dot"
    boundaries: bool = False
    boundary_threshold: float = 0.5  # the best one on the validation frames
    taught_rows: Sequence[Sequence[int]] = ()  # in each band of columns, the first and last labelled row
    steps: int | None = 0  # optimiser steps behind the weights; None where a checkpoint does not say
    simulated: bool = False  # some of the training data was simulated

    def taught(self) -> np.ndarray:
        """Where in its view the model has seen labels. Elsewhere its output is a guess, often a wild one."""
        width, height = self.geometry.width, self.geometry.height
        bands = np.array(self.taught_rows or [(0, height)])
        middles = (np.arange(len(bands)) + 0.5) * width / len(bands)
        first, last = (np.interp(np.arange(width), middles, rows) for rows in bands.T)
        return (np.arange(height)[:, None] >= first) & (np.arange(height)[:, None] <= last)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Spec":
        try:
            values = json.loads(text)
            version = values.pop("format_version")
            if version != FORMAT_VERSION or values["preset"] not in PRESETS:
                raise DepthrigError("the model was made by a newer depthrig; update this one")
            return cls(**{**values, "geometry": Geometry(**values["geometry"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DepthrigError(f"the model's description is damaged ({error!r})") from error


def check_model_size(path: Path) -> None:
    check_size(path, path.stat().st_size, MODEL_LIMIT_BYTES)
