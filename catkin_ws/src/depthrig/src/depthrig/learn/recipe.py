"""The settings of a training run. The defaults are the report's."""

import math
from dataclasses import dataclass

from depthrig.core.errors import DepthrigError
from depthrig.learn.spec import PRESETS

# The terms that `--loss` may name, with their usual weights. `silog` has its factor of ten inside.
DEPTH_LOSSES = {"silog": 1.0, "eigen": 10.0, "gradient": 5.0, "ordinal": 1.0}
NORMAL_LOSSES = ("angular", "dot")
RANDOM_ENCODER = "none"


def split_commas(words: list[str]) -> list[str]:
    """An option's values, whether spaces or commas were typed between them."""
    return [word.strip() for word in ",".join(words).split(",") if word.strip()]


@dataclass(frozen=True)
class Recipe:
    preset: str = "pixelbins"
    encoder: str | None = None  # a name on the hub, a folder or RANDOM_ENCODER; by default the preset's
    init: str | None = None  # a checkpoint to start from
    size: tuple[int, int] = (704, 352)
    cities: tuple[str, ...] = ()
    test_city: str | None = None
    train_list: str | None = None  # split lists, in place of cities
    val_list: str | None = None
    test_list: str | None = None
    validation: float = 0.1
    epochs: int = 25
    steps: int | None = None  # in place of epochs
    batch: int = 16  # over all processes
    learning_rate: float | None = None  # by default the preset's
    weight_decay: float = 0.01
    losses: tuple[str, ...] = ()  # NAME or NAME:WEIGHT; by default the preset's
    normals: str | None = None
    boundaries: bool = False
    hard_weight: float = 4.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "steps", "batch", "learning_rate", "hard_weight"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise DepthrigError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        for name, limit in ("validation", 1), ("weight_decay", 1), ("seed", 2**31):
            if not 0 <= (value := getattr(self, name)) < limit:
                raise DepthrigError(
                    f"--{name.replace('_', '-')} must be from 0 to under {limit}, not {value}"
                )
        if (self.val_list or self.test_list) and not self.train_list:
            raise DepthrigError("--val-list and --test-list go with --train-list")
        if self.train_list and (self.cities or self.test_city):
            raise DepthrigError("choose the frames either by --train-list or by city, not both")
        if not self.depth_weights().keys() & {"silog", "eigen"}:
            raise DepthrigError("--loss needs silog or eigen: the other terms say nothing of depth in metres")

    def depth_weights(self) -> dict[str, float]:
        weights = {}
        for term in self.losses or PRESETS[self.preset].losses:
            name, _, weight = term.partition(":")
            try:
                weights[name] = float(weight or 1) * DEPTH_LOSSES[name]
            except (KeyError, ValueError):
                weights[name] = math.nan
            if not 0 < weights[name] < math.inf:
                raise DepthrigError(f"--loss takes {', '.join(DEPTH_LOSSES)} or NAME:FACTOR, not {term!r}")
        return weights

    def label_kinds(self) -> list[str]:
        return ["depth"] + ["normal"] * bool(self.normals) + ["boundary"] * self.boundaries

    def schedule(self, step: int, steps: int) -> tuple[float, float]:
        """The learning rate and Adam's first beta: one cosine cycle, rising for 30 % of the steps."""
        peak = self.learning_rate or PRESETS[self.preset].learning_rate
        top = 0.3 * steps - 1
        if step < top:
            away, floor = 1 - step / top, peak / 25
        else:
            away, floor = (step - top) / (steps - 1 - top), peak / 2500
        height = (1 + math.cos(math.pi * away)) / 2
        return floor + (peak - floor) * height, 0.95 - 0.1 * height
