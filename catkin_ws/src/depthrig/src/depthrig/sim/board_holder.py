"""A simulated person who carries the board from place to place, for the guided calibration."""

import itertools

import numpy as np

from depthrig.core.camera import Rig
from depthrig.core.transforms import rigid
from depthrig.sim import horizon_pattern
from depthrig.sim.board_scene import BoardScene
from depthrig.sim.boards import near_poses, place

FRAME_S = 0.1
_SCAN_POINTS = round(FRAME_S * horizon_pattern.POINTS_PER_SECOND)
_WALK_FRAMES = 1
_PATIENCE_FRAMES = 150


class BoardHolder:
    """Holds the board still until the guide gives a verdict, then walks to the next place."""

    def __init__(self, rig: Rig, seed: int = 0) -> None:
        self._rig, self._rng = rig, np.random.default_rng(seed)
        far = [
            place(azimuth, self._rng.uniform(-4, 4), range_m, self._rng.uniform(-20, 20, 3))
            for range_m in (3.5, 6.0, 4.5, 6.8)
            for azimuth in np.array([25, 0, -25]) + self._rng.uniform(-4, 4, 3)
        ]
        self._poses = {True: itertools.cycle(near_poses(self._rng, 18)), False: itertools.cycle(far)}
        self._cue: tuple[bool, int] | None = None
        self._frames = self._frames_here = 0
        self._pose, self._image = np.eye(4), np.empty(0)

    def frame(self, close: bool, verdicts: int) -> tuple[np.ndarray, np.ndarray]:
        """The next FRAME_S as (image, cloud), given whether the guide wants close views and its count."""
        if (close, verdicts) != self._cue or self._frames_here > _PATIENCE_FRAMES:
            self._cue, self._pose, self._frames_here = (close, verdicts), next(self._poses[close]), 0
        to_go_m = 0.1 * max(_WALK_FRAMES - self._frames_here, 0)
        scene = BoardScene(rigid(np.eye(3), [0, to_go_m, 0]) @ self._pose, held=True)
        if self._frames_here <= _WALK_FRAMES:
            self._image = scene.image(self._rig, self._rng)
        directions = horizon_pattern.directions(self._frames * _SCAN_POINTS, _SCAN_POINTS)
        self._frames += 1
        self._frames_here += 1
        return self._image, scene.cloud(directions, self._rng)
