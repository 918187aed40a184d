"""Automatic exposure for a linear sensor.

Brightness is proportional to exposure time x gain, so one frame whose settings are known gives the right
settings outright. There is no loop gain to tune, and the sensor's delay cannot make it oscillate.
"""

import math
from dataclasses import dataclass

import numpy as np

TARGET = 0.12  # of white, at the road's 60th percentile: asphalt is darker than mid-grey
MAX_DIGITAL_GAIN = 8.0

_CLIPPED = 0.97
_BLINDED_STEP = 64  # twelve bits can measure a frame that is far too dark, but not one that is too bright
_TOLERANCE = math.log(1.15)  # each register write risks a split frame


@dataclass(frozen=True)
class Setting:
    rows: int
    gain: float

    @property
    def light(self) -> float:
        return self.rows * self.gain


@dataclass(frozen=True)
class Limits:
    fewest_rows: int
    most_rows: int
    gains: tuple[float, ...]  # ascending


class AutoExposure:
    def __init__(self) -> None:
        self.level = 0.0  # the road's brightness in the last frame, before digital gain
        self._light = 0.0  # the rows x gain that would put it on target

    def meter(self, green: np.ndarray, taken_with: Setting, limits: Limits) -> None:
        self.level = float(np.partition(green, rank := len(green) * 6 // 10)[rank])
        if self.level > _CLIPPED:
            light = taken_with.light / _BLINDED_STEP
        else:
            light = taken_with.light * TARGET / max(self.level, 2e-4)
        most = limits.most_rows * limits.gains[-1] * MAX_DIGITAL_GAIN
        light = min(max(light, limits.fewest_rows * limits.gains[0]), most)
        if not self._light or abs(math.log(light / self._light)) > _TOLERANCE:
            self._light = light

    def setting(self, limits: Limits) -> Setting:
        """Time first, as far as the cap on blur allows, and only then gain."""
        gain = next(
            (gain for gain in limits.gains if limits.most_rows * gain >= self._light), limits.gains[-1]
        )
        return Setting(min(max(int(self._light / gain), limits.fewest_rows), limits.most_rows), gain)

    def digital_gain(self, taken_with: Setting) -> float:
        """Makes up what the sensor's settings lack, at night and until new ones take effect."""
        return min(max(self._light / taken_with.light, 1.0), MAX_DIGITAL_GAIN)
