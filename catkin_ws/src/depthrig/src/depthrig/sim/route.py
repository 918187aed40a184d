"""The scenario, the road's centre line, and how the rig's car moves along it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from depthrig.core.errors import DepthrigError

SETTINGS = ("street", "open", "tunnel")
LANE_M = 1.8  # from the centre line to the middle of a lane
LIDAR_HEIGHT_M = 1.75
MARGIN_M = 400  # of road before the start and after the end
MAX_DURATION_S = 3600


@dataclass(frozen=True)
class Scenario:
    """What to simulate. Equal scenarios give equal drives."""

    seed: int = 0
    duration_s: float = 30.0
    speed_mps: float = 14.0
    stops: bool = False  # brake to a halt, wait and drive on, again and again
    turns: bool = False  # bends of 40 to 90 degrees, as tight as the speed allows
    setting: str = "street"
    city: str = ""  # picks the style: building heights, colours, trees and light
    traffic: bool = True
    period_s: float | None = None  # the scene and the motion repeat exactly after this time

    def __post_init__(self) -> None:
        if self.setting not in SETTINGS:
            raise DepthrigError(f"the setting must be one of {', '.join(SETTINGS)}, not {self.setting!r}")
        if not 0 <= self.speed_mps <= 40:
            raise DepthrigError(f"the speed must be from 0 to 40 m/s, not {self.speed_mps}")
        if not 0 < self.duration_s <= MAX_DURATION_S:
            raise DepthrigError(f"a drive lasts up to {MAX_DURATION_S} seconds, not {self.duration_s}")
        if self.seed < 0:
            raise DepthrigError(f"the seed must not be negative, but is {self.seed}")
        if self.period_s and (self.stops or self.turns or self.speed_mps * self.period_s < 10):
            raise DepthrigError("a periodic drive has no stops or turns, and covers at least 10 m a period")


class Route:
    """Places are given as metres along the centre line and metres to its left; times as seconds."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        rng = np.random.default_rng([scenario.seed, 1])
        self._phases = rng.uniform(0, 2 * np.pi, 6)
        self.length_m = math.ceil(scenario.speed_mps * (scenario.period_s or scenario.duration_s)) + MARGIN_M
        along = np.arange(-MARGIN_M, self.length_m + 1.0)
        heading = self._bends(along, rng) if scenario.turns else np.zeros_like(along)
        self._heading = CubicSpline(along, heading)
        self._centre = CubicSpline(
            along, np.column_stack([np.cos(heading), np.sin(heading)])
        ).antiderivative()
        self.line = np.column_stack([self._centre(along), np.cos(heading), np.sin(heading)])

    def _bends(self, along: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        radius_m = max(25.0, self.scenario.speed_mps**2 / 4)
        heading, start, side = np.zeros_like(along), rng.uniform(5, 20), rng.choice([-1, 1])
        while start < along[-1]:
            angle = side * np.radians(rng.uniform(40, 90)) - heading[-1] / 2
            length = abs(angle) * radius_m * np.pi / 2
            heading += angle * (1 - np.cos(np.pi * np.clip((along - start) / length, 0, 1))) / 2
            start, side = start + length + rng.uniform(20, 60), -side
        return heading

    def place(self, along_m: np.ndarray, left_m: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """World x, y and the road's heading."""
        centre, heading = self._centre(along_m), self._heading(along_m)
        return centre[..., 0] - left_m * np.sin(heading), centre[..., 1] + left_m * np.cos(heading), heading

    def progress_m(self, t: np.ndarray) -> np.ndarray:
        speed = self.scenario.speed_mps
        if not self.scenario.stops or speed == 0:
            return speed * t
        cruise, ramp, wait = 1.5, speed / 4, 2.0
        laps, t = np.divmod(t, cruise + 2 * ramp + wait)
        braking, leaving = np.clip(t - cruise, 0, ramp), np.clip(t - cruise - ramp - wait, 0, ramp)
        eased = ramp / np.pi * (np.sin(np.pi * braking / ramp) - np.sin(np.pi * leaving / ramp))
        return speed * (laps * (cruise + ramp) + np.minimum(t, cruise) + (braking + leaving + eased) / 2)

    def wave(self, which: int, hertz: float, t: np.ndarray) -> np.ndarray:
        """A sine of about this frequency that fits the period. It rests while the car does."""
        period_s, speed = self.scenario.period_s, self.scenario.speed_mps
        if period_s:
            hertz = max(round(hertz * period_s), 1) / period_s
        driven_s = self.progress_m(t) / speed if speed else 0 * t
        return np.sin(2 * np.pi * hertz * driven_s + self._phases[which])

    def pose(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The LiDAR's rotations (N, 3, 3) and positions (N, 3) in the world, at N times."""
        liveliness = min(self.scenario.speed_mps / 10, 1.0)
        sway_m = 0.3 * min(1.0, ((self.scenario.period_s or 5) / 5) ** 2) * liveliness
        x, y, heading = self.place(self.progress_m(t), sway_m * self.wave(0, 0.2, t) - LANE_M)
        z = LIDAR_HEIGHT_M + 0.012 * liveliness * self.wave(1, 1.3, t)
        yaw = heading + np.radians(1.2) * liveliness * self.wave(2, 0.25, t)
        pitch = np.radians(0.5 * self.wave(3, 1.1, t) + 0.08 * self.wave(4, 3.7, t)) * liveliness
        roll = np.radians(0.4) * liveliness * self.wave(5, 0.8, t)
        rotations = Rotation.from_euler("ZYX", np.column_stack([yaw, pitch, roll])).as_matrix()
        return rotations, np.column_stack([x, y, z])
