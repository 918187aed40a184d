"""What stands along the road and what drives on it, as rows of solids for the ray caster."""

import itertools
import zlib
from collections.abc import Iterator

import numpy as np

from depthrig.sim import raycast as rc
from depthrig.sim.route import LANE_M, MARGIN_M, Route
from depthrig.sim.shading import BODY, FACADE, GLASS, KERB_M, LEAVES, PAVING, PLAIN

GROUND_ID = 1  # the sky is 0
_DARK = (0.08, 0.08, 0.08)
Colour = tuple[float, ...] | np.ndarray


class Style:
    """A city's look, drawn from its name."""

    def __init__(self, city: str) -> None:
        rng = np.random.default_rng(zlib.crc32(city.casefold().encode()))
        self.height_m = rng.uniform(7, 18)
        self.setback_m = rng.uniform(8.5, 11.5)
        self.tree_share = rng.uniform(0.1, 0.6)
        self.parked_share = rng.uniform(0.35, 0.7)
        self.palette = rng.uniform(0.5, 0.85, (6, 1)) + rng.uniform(-0.14, 0.14, (6, 3))
        self.sky = np.array([0.92, rng.uniform(0.6, 0.8), rng.uniform(0.35, 0.7)])
        bearing, height = rng.uniform(0, 2 * np.pi), rng.uniform(0.6, 1.1)
        self.sun = np.array([np.cos(bearing), np.sin(bearing), np.tan(height)]) * np.cos(height)


def _solid(
    shape: int,
    at: tuple[float, float],
    size: tuple[float, float],
    z: tuple[float, float],
    look: int,
    colour: Colour,
) -> list[float]:
    """A row whose x and y are still along and across the road."""
    return [shape, *at, *z, size[0] / 2, size[1] / 2, 1, 0, 0, 0, look, *colour, 0]


def _car(rng: np.random.Generator) -> np.ndarray:
    """A saloon or a van at the origin, heading along x."""
    paint = np.clip(rng.uniform(0.15, 0.85) + rng.uniform(-0.25, 0.25, 3), 0.05, 0.95)
    length, width = rng.uniform(4.0, 4.9), rng.uniform(1.7, 1.9)
    roof, cabin = (rng.uniform(1.9, 2.3), 0.75) if rng.random() < 0.2 else (rng.uniform(1.4, 1.65), 0.55)
    parts = [
        _solid(rc.BOX, (0, 0), (length, width), (0.28, 0.95), BODY, paint),
        _solid(rc.BOX, (-0.1 * length, 0), (cabin * length, width - 0.16), (0.95, roof), GLASS, paint),
    ]
    for x, y in itertools.product((-0.3 * length, 0.3 * length), (0.14 - width / 2, width / 2 - 0.14)):
        parts.append(_solid(rc.BOX, (x, y), (0.6, 0.22), (0, 0.3), PLAIN, _DARK))
    return np.array(parts)


def _moved(parts: np.ndarray, x: np.ndarray, y: np.ndarray, heading: np.ndarray) -> np.ndarray:
    cos, sin, moved = np.cos(heading), np.sin(heading), parts.copy()
    moved[:, rc.X] = x + cos * parts[:, rc.X] - sin * parts[:, rc.Y]
    moved[:, rc.Y] = y + sin * parts[:, rc.X] + cos * parts[:, rc.Y]
    moved[:, rc.COS], moved[:, rc.SIN] = cos, sin
    return moved


class Scenery:
    def __init__(self, route: Route) -> None:
        scenario = route.scenario
        self.route, self.style = route, Style(scenario.city)
        self.tile_m = scenario.speed_mps * scenario.period_s if scenario.period_s else 9000.0
        self._ids = itertools.count(GROUND_ID + 1)
        self._seed = [scenario.seed, zlib.crc32(scenario.city.casefold().encode())]
        self._plan_traffic(np.random.default_rng([*self._seed, 0]))
        start, end = (0.0, self.tile_m) if scenario.period_s else (-60.0, route.length_m - 100.0)
        things = [thing for side in (-1, 1) for thing in self._roadside(side, start, end)]
        sizes = [len(parts) for _, _, parts in things]
        parts = np.concatenate([np.zeros((0, rc.COLUMNS)), *(parts for _, _, parts in things)])
        along, left = (np.repeat([thing[k] for thing in things], sizes) for k in (0, 1))
        if scenario.period_s:
            shifts = np.arange(-np.ceil(60 / self.tile_m), 1 + np.ceil(300 / self.tile_m)) * self.tile_m
            along = np.add.outer(shifts, along).ravel()
            parts, left = np.tile(parts, (len(shifts), 1)), np.tile(left, len(shifts))
        order = np.argsort(along, kind="stable")
        self._along = along[order]
        self._fixed = _moved(parts, *route.place(along, left))[order]

    def solids(self, t: float) -> np.ndarray:
        """Everything in sight at time t."""
        here = float(self.route.progress_m(np.array(t)))
        first, last = np.searchsorted(self._along, [here - 30, here + rc.FAR_M + 30])
        fixed = self._fixed[first:last]
        return np.concatenate([fixed, self._traffic(t, here)]) if self.route.scenario.traffic else fixed

    def _named(self, parts: np.ndarray | list[list[float]], name: int | None = None) -> np.ndarray:
        named = np.array(parts, float)
        named[:, rc.OBJECT] = name or next(self._ids)
        return named

    def _roadside(self, side: int, start: float, end: float) -> Iterator[tuple[float, float, np.ndarray]]:
        """Each thing on one side of the road: where along, how far left, and its parts."""
        setting, style = self.route.scenario.setting, self.style
        if setting == "open":
            return
        step = (end - start) / round((end - start) / 5)
        for along in np.arange(start, end - step / 2, step):
            if setting == "tunnel":
                wall = _solid(rc.BOX, (0, 0), (step + 1.5, 1), (0, 5.5), PAVING, (0.55, 0.6, 0.62))
                roof = _solid(rc.BOX, (0, -3 * side), (step + 1.5, 7), (5.5, 6), PAVING, (0.4, 0.42, 0.45))
                yield along, side * (KERB_M + 0.5), self._named([wall, roof], GROUND_ID)
            else:
                walk = _solid(rc.BOX, (0, 0), (step + 1.2, 2.4), (0, 0.12), PAVING, (0.58, 0.6, 0.6))
                yield along, side * (KERB_M + 1.2), self._named([walk], GROUND_ID)
        if setting == "tunnel":
            return
        houses, kerbside, parking = (np.random.default_rng([*self._seed, 2 + side, k]) for k in range(3))
        along = start
        while along < end - 3:
            width, height = min(houses.uniform(8, 18), end - along), style.height_m * houses.uniform(0.5, 1.4)
            colour = style.palette[houses.integers(len(style.palette))]
            house = _solid(rc.BOX, (0, 0), (width, 10), (0, height), FACADE, colour)
            yield along + width / 2, side * (style.setback_m + houses.uniform(5, 8)), self._named([house])
            along += width + (houses.uniform(2, 8) if houses.random() < 0.3 else 0)
        along = start + kerbside.uniform(0, 8)
        while along < end:
            yield along, side * (KERB_M + kerbside.uniform(0.5, 1.2)), self._named(self._upright(kerbside))
            along += kerbside.uniform(8, 22)
        for along in np.arange(start + parking.uniform(2.5, 5), end - 2.5, 6.5):
            if parking.random() < style.parked_share:
                yield along, side * parking.uniform(4.6, 4.8), self._named(_car(parking))

    def _upright(self, rng: np.random.Generator) -> list[list[float]]:
        """A tree, a lamp post or a sign."""
        if rng.random() < self.style.tree_share:
            crown, leaves = rng.uniform(2.5, 4), (0.15, rng.uniform(0.35, 0.55), rng.uniform(0.15, 0.35))
            return [
                _solid(rc.CYLINDER, (0, 0), (0.35, 0.35), (0, 3.5), PLAIN, (0.15, 0.22, 0.3)),
                _solid(rc.ELLIPSOID, (0, 0), (crown, crown), (2.7, 2.7 + 1.2 * crown), LEAVES, leaves),
            ]
        if rng.random() < 0.6:
            return [_solid(rc.CYLINDER, (0, 0), (0.22, 0.22), (0, rng.uniform(5, 8)), PLAIN, (0.2, 0.2, 0.2))]
        return [
            _solid(rc.CYLINDER, (0, 0), (0.1, 0.1), (0, 2.6), PLAIN, (0.3, 0.3, 0.3)),
            _solid(rc.BOX, (-0.07, 0), (0.04, 0.7), (2.3, 3.0), PLAIN, rng.uniform(0.1, 0.95, 3)),
        ]

    def _plan_traffic(self, rng: np.random.Generator) -> None:
        period_s = self.route.scenario.period_s
        self._gap_m, self._oncoming_mps = rng.uniform(9, 13), rng.uniform(9, 15)
        self._spacing_m, self._first_m = rng.uniform(40, 70), rng.uniform(0, 70)
        if period_s:  # each car takes the place of the one before it, as the rig sees them
            self._spacing_m = (self._oncoming_mps + self.route.scenario.speed_mps) * period_s
        self._leader = self._named(_car(rng))
        self._models = [self._named(_car(rng)) for _ in range(1 if period_s else 12)]

    def _traffic(self, t: float, here: float) -> np.ndarray:
        """The car ahead and the oncoming cars, with their velocities."""
        route, step_s = self.route, 1e-3
        times = np.array([t - step_s, t, t + step_s])
        surge_m = 0.0 if route.scenario.period_s else 2.0 * route.wave(0, 0.11, times)
        cars = [(self._leader, route.progress_m(times + 0.5) + self._gap_m + surge_m, -LANE_M, 0.0)]
        head = self._first_m - self._oncoming_mps * times
        first, last = (int((here + d - head[1]) // self._spacing_m) for d in (-20, min(rc.FAR_M, MARGIN_M)))
        for k in range(first + 1, last + 1):
            cars.append((self._models[k % len(self._models)], head + k * self._spacing_m, LANE_M, np.pi))
        x, y, heading = route.place(np.array([car[1] for car in cars]), np.array([[car[2]] for car in cars]))
        placed = []
        for k, (parts, _, _, turned) in enumerate(cars):
            placed.append(_moved(parts, x[k, 1], y[k, 1], heading[k, 1] + turned))
            placed[-1][:, rc.VX] = (x[k, 2] - x[k, 0]) / (2 * step_s)
            placed[-1][:, rc.VY] = (y[k, 2] - y[k, 0]) / (2 * step_s)
        return np.concatenate(placed)
