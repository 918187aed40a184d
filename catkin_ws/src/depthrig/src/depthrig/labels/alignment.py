"""Do the LiDAR's edges fall on the image's? The time offset and the turn of the camera that make them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numba import njit
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from depthrig.core.camera import Camera
from depthrig.core.transforms import transform
from depthrig.labels.gather import Gatherer
from depthrig.labels.sweep import CELL
from depthrig.labels.trajectory import move

MAX_OFFSET_MS = 300
KNOCK_DEG = 0.3
_WELL_DETERMINED_MS = 3.0
_FEWEST_FRAMES = 3
_FEWEST_MISSES = 3  # stretches at a drive's end that must all fail to match, for its labels to be doubted
# How far a peak must stand over other scores, in their standard deviations: to be followed up, and to be
# believed. Images of another street reach 7; real and simulated drives, 16 to 29.
_SIGNIFICANT, _UNMISTAKABLE = 5.0, 10.0
_ROUGH_PX, _SHARP_PX = 3.0, 1.2
_ROUGH_EDGES = 300  # a frame
_SEARCHES = ((10, 1.6, 0.4), (30, 5.0, 0.5))  # step in ms; reach and step in degrees
_STEPS = np.array([4.0, 0.08, 0.08, 0.15])  # about half a pixel each: ms, and degrees about x, y and z
_RING_DEG = np.array(
    [(a, b, 0) for a in (-2, -1.4, -0.8, 0.8, 1.4, 2) for b in (-2, -1.4, -0.8, 0.8, 1.4, 2)]
)
_PEAK_DROP = 0.005  # the uncertainty is how far it takes the score to fall by this share


@dataclass(frozen=True)
class Alignment:
    """What a few seconds of a drive show. The sigmas are infinite if nothing clearly fits."""

    frame: int  # where they start
    offset_ms: float  # the images' stamps, less their exposures
    offset_sigma_ms: float
    turn_deg: np.ndarray  # the camera's rotation vector, from where the rig says it points
    turn_sigma_deg: float


class _Score:
    """The mean edge strength of some images under the LiDAR's edges. Parameters are as in `_STEPS`."""

    def __init__(
        self, gatherer: Gatherer, view: Camera, times: np.ndarray, maps: np.ndarray, edges: list[np.ndarray]
    ) -> None:
        self._trajectory, self._matrix, self._times, self._maps = (
            gatherer.odometry.trajectory,
            view.matrix,
            times,
            maps,
        )
        self._edges, self._ends = np.concatenate(edges), np.cumsum([len(part) for part in edges])

    def over(self, offset_ms: float, turns_deg: np.ndarray) -> np.ndarray:
        camera_from_world = np.linalg.inv(self._trajectory.poses(self._times - offset_ms / 1e3))
        lenses = self._matrix @ Rotation.from_rotvec(turns_deg, degrees=True).as_matrix()
        return _sample(self._maps, self._edges, self._ends, lenses[:, None] @ camera_from_world[:, :3])

    def __call__(self, parameters: np.ndarray) -> float:
        return float(self.over(parameters[0], parameters[None, 1:])[0])


def align(
    gatherer: Gatherer, view: Camera, frame: int, images: Sequence[tuple[float, np.ndarray]]
) -> Alignment | None:
    """Compare rectified images, each with its stamped time, with the sweeps. None if the odometry is weak."""
    odometry = gatherer.odometry
    images = [(t, image) for t, image in images if odometry.is_sure_at(t)]
    if len(images) < _FEWEST_FRAMES:
        return None
    times, slopes = np.array([t for t, _ in images]), [_slopes(image) for _, image in images]
    sweep_times = np.array([sweep.time for sweep in odometry.sweeps])

    def score(offset_ms: float, sweeps: int, blur_px: float, limit: int) -> _Score:
        nearest = np.argsort(np.abs(sweep_times - (times - offset_ms / 1e3)[:, None]))[:, :sweeps]
        edges = [np.concatenate([_still_edges(gatherer, k) for k in row]) for row in nearest]
        maps = np.array([[_ridges(slope, blur_px) for slope in pair] for pair in slopes])
        return _Score(gatherer, view, times, maps, [part[:: 1 + len(part) // limit] for part in edges])

    rough, miss = score(0.0, 1, _ROUGH_PX, _ROUGH_EDGES), Alignment(frame, 0.0, np.inf, np.zeros(3), np.inf)
    if (guess := _search(rough)) is None:
        return miss
    guess = _climb(rough, guess, 2.5)
    sharp = score(guess[0], 3, _SHARP_PX, 10 * _ROUGH_EDGES)
    best = _climb(sharp, guess, 1.0)
    beside = sharp.over(best[0], best[1:] + _RING_DEG)
    if sharp(best) - beside.mean() <= _UNMISTAKABLE * beside.std():
        return miss
    sigmas = _sigmas(sharp, best)
    return Alignment(frame, float(best[0]), float(sigmas[0]), best[1:], float(sigmas[1:].max()))


def conclude(alignments: Sequence[Alignment]) -> dict[str, Any]:
    """A drive's time offset and whether its rig was knocked, as drive.json records them."""
    found: dict[str, Any] = {"time_offset_ms": None, "time_offset_sigma_ms": None, "applied_offset_ms": 0.0}
    timed = [a for a in alignments if a.offset_sigma_ms < 4 * _WELL_DETERMINED_MS]
    if timed:
        offsets, sigmas = np.array([(a.offset_ms, a.offset_sigma_ms) for a in timed], float).T
        middle = offsets[np.argmin(np.abs(offsets[:, None] - offsets) @ sigmas**-2)]  # the weighted median
        agree = np.abs(offsets - middle) < 3 * np.maximum(sigmas, _WELL_DETERMINED_MS)
        weights = agree / sigmas**2
        offset, sigma = float(offsets @ weights / weights.sum()), float(weights.sum() ** -0.5)
        if agree.mean() > 0.6 and sigma <= max(_WELL_DETERMINED_MS, abs(offset) / 5):
            found.update(time_offset_ms=round(offset, 1), time_offset_sigma_ms=round(sigma, 1))
            found["applied_offset_ms"] = round(offset, 1) if abs(offset) > max(2 * sigma, 1) else 0.0
    aimed = [a for a in alignments if a.turn_sigma_deg < KNOCK_DEG / 2]
    # One stretch may be misled, so the next must agree with it, if there is a next.
    first = next(
        (
            k
            for k, (a, b) in enumerate(itertools.pairwise(aimed + aimed[-1:]))
            if np.linalg.norm(a.turn_deg) > KNOCK_DEG > np.linalg.norm(a.turn_deg - b.turn_deg)
            and np.linalg.norm(b.turn_deg) > KNOCK_DEG
        ),
        None,
    )
    typical = np.median([a.turn_deg for a in aimed[first:]], axis=0) if aimed else None
    found["misalignment_deg"] = None if typical is None else round(float(np.linalg.norm(typical)), 2)
    found["knocked"] = first is not None
    found["knocked_from_frame"] = None if first is None else aimed[first - 1].frame if first else 1
    found["doubts"] = _mistimed(timed, found["applied_offset_ms"]) + _lost(alignments)
    return found


def doubt(first: int, last: int | None, why: str) -> dict[str, Any]:
    """Frames whose labels should not be trusted, as drive.json records them. No last one: to the end."""
    return {"from_frame": first, "to_frame": last, "why": why}


def _mistimed(timed: Sequence[Alignment], applied_ms: float) -> list[dict[str, Any]]:
    """Where two stretches in a row agree on another offset than the drive's; between the good ones beside."""

    def agrees(a: Alignment, offset_ms: float) -> bool:
        return abs(a.offset_ms - offset_ms) < 3 * max(a.offset_sigma_ms, _WELL_DETERMINED_MS)

    doubts, end = [], 0
    for good, stretches in itertools.groupby(timed, lambda a: agrees(a, applied_ms)):
        start, end = end, end + len(run := list(stretches))
        if not good and any(agrees(a, b.offset_ms) for a, b in itertools.pairwise(run)):
            first, last = (
                timed[start - 1].frame if start else 1,
                timed[end].frame if end < len(timed) else None,
            )
            doubts.append(doubt(first, last, "the camera's time offset is not the drive's"))
    return doubts


def _lost(alignments: Sequence[Alignment]) -> list[dict[str, Any]]:
    """A knock beyond the search's reach shows only in that nothing matches any more."""
    matched = [k for k, a in enumerate(alignments) if np.isfinite(a.turn_sigma_deg)]
    if not matched or len(alignments) - 1 - matched[-1] < _FEWEST_MISSES:
        return []
    why = "image and LiDAR edges no longer match, as after a hard knock"
    return [doubt(alignments[matched[-1]].frame, None, why)]


def _search(score: _Score) -> np.ndarray | None:
    """The best offset, pitch and yaw of a fine grid or else of a wide one, if it stands out."""
    for step_ms, reach_deg, step_deg in _SEARCHES:
        offsets = np.arange(-MAX_OFFSET_MS, MAX_OFFSET_MS + 1, step_ms)
        angles = np.arange(-reach_deg, reach_deg + step_deg / 2, step_deg)
        turns = np.array([(pitch, yaw, 0.0) for pitch in angles for yaw in angles])
        scores = np.array([score.over(offset, turns) for offset in offsets])
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        spread = 1.48 * np.median(np.abs(scores - np.median(scores)))
        if scores.max() - np.median(scores) > _SIGNIFICANT * spread > 0:
            return np.array([offsets[row], *turns[column]])
    return None


def _climb(score: _Score, start: np.ndarray, size: float) -> np.ndarray:
    simplex = np.vstack([np.zeros(4), size * np.eye(4)]) + start / _STEPS
    options = {"initial_simplex": simplex, "xatol": 0.05 * size, "fatol": np.inf, "maxfev": 250}
    return (
        minimize(lambda x: -score(x * _STEPS), simplex[0], method="Nelder-Mead", options=options).x * _STEPS
    )


def _sigmas(score: _Score, best: np.ndarray) -> np.ndarray:
    """From the curvature of the peak. A direction in which it is flat gets a very large sigma."""
    moves = np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=4)))
    terms = np.column_stack(
        [np.ones(len(moves)), moves, (moves[:, :, None] * moves[:, None]).reshape(-1, 16)]
    )
    fit = np.linalg.lstsq(terms, [score(best + step * _STEPS) for step in moves], rcond=None)[0]
    if fit[0] <= 0:
        return np.full(4, np.inf)
    curvatures, axes = np.linalg.eigh(-fit[5:].reshape(4, 4) / fit[0])
    return np.sqrt(axes**2 @ (_PEAK_DROP / np.maximum(curvatures, 1e-5))) * _STEPS


def _slopes(image: np.ndarray) -> list[np.ndarray]:
    """Edge strength across columns and across rows, compressed so that faint edges count too."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    return [np.sqrt(np.abs(cv2.Sobel(grey, cv2.CV_32F, dx, 1 - dx)) + 8) for dx in (1, 0)]


def _ridges(slope: np.ndarray, blur_px: float) -> np.ndarray:
    """Blurred, less the local mean: points that are placed at random score zero."""
    width = 2 * round(5 * blur_px) + 1
    return cv2.GaussianBlur(slope, (0, 0), blur_px) - cv2.blur(slope, (width, width))


def _still_edges(gatherer: Gatherer, k: int) -> np.ndarray:
    """(E, 4): a sweep's edges in the world, and the image axis that each lies across."""
    points = gatherer.points(k)
    sweep, still = points.sweep, (points.owners < 0) & (points.lifetimes > 0.1)
    edges = _edges(sweep.xyz, sweep.times, sweep.reflectivity, still, sweep.depth, sweep.index)
    edges[:, :3] = transform(sweep.pose, edges[:, :3])
    return edges


@njit(cache=True, nogil=True)
def _edges(
    xyz: np.ndarray,
    times: np.ndarray,
    shine: np.ndarray,
    still: np.ndarray,
    depth: np.ndarray,
    index: np.ndarray,
) -> np.ndarray:
    """The places half way between neighbouring points that differ sharply in depth or in reflectivity.

    The next point on each side must bear the difference out, which rules out foliage, glass and noise.
    """
    edges, count = np.empty((2 * len(xyz), 4)), 0
    for row in range(3, depth.shape[0] - 6):
        for column in range(3, depth.shape[1] - 6):
            for axis in range(2 if depth[row, column] > 0 else 0):
                a, (a2, _, _) = index[row, column], _next(depth, index, row, column, axis, -1)
                b, r, c = _next(depth, index, row, column, axis, 1)
                b2 = _next(depth, index, r, c, axis, 1)[0]
                if min(a2, b, b2) < 0 or r + c - row - column > 2:
                    continue
                if xyz[b, 2] < xyz[a, 2]:
                    a, a2, b, b2 = b, b2, a, a2
                z, behind = xyz[a, 2], xyz[b, 2]
                front, back = max(z, xyz[a2, 2]), min(behind, xyz[b2, 2])
                slant = 3 * CELL / (1.2 if axis else 3.0)  # of the road, or of a wall
                step = back > 1.05 * front + 0.3 and 1 / front - 1 / back > slant
                dull, bright = min(shine[a], shine[a2]), min(shine[b], shine[b2])
                contrast = max(
                    float(bright) - max(shine[a], shine[a2]), float(dull) - max(shine[b], shine[b2])
                )
                mark = min(dull, bright) > 0 and contrast > 12 + 0.25 * max(dull, bright)
                together = abs(times[a] - times[b]) < 0.012 or behind < 1.05 * z
                if still[a] and together and (step or mark):
                    for j in range(3):
                        edges[count, j] = (xyz[a, j] + xyz[b, j] * z / behind) / 2
                    edges[count, 3] = axis
                    count += 1
    return edges[:count]


@njit(cache=True, nogil=True)
def _next(
    depth: np.ndarray, index: np.ndarray, row: int, column: int, axis: int, sign: int
) -> tuple[int, int, int]:
    """The next point within three cells along a row (axis 0) or a column, or -1; and its cell."""
    for gap in range(1, 4):
        r, c = row + sign * gap * axis, column + sign * gap * (1 - axis)
        if depth[r, c] > 0:
            return index[r, c], r, c
    return -1, row, column


@njit(cache=True, nogil=True, fastmath=True)
def _sample(maps: np.ndarray, edges: np.ndarray, ends: np.ndarray, projections: np.ndarray) -> np.ndarray:
    """For each row of `projections`, a 3 x 4 matrix a frame, the mean of the maps under the edges."""
    scores = np.zeros(len(projections))
    for n in range(len(projections)):
        total = 0.0
        for f in range(len(ends)):
            projection = projections[n, f]
            for i in range(ends[f - 1] if f else 0, ends[f]):
                u, v, z = move(projection, edges[i, 0], edges[i, 1], edges[i, 2])
                u, v = u / max(z, 1e-3), v / max(z, 1e-3)
                if z > 1 and 0 <= u < maps.shape[3] - 1 and 0 <= v < maps.shape[2] - 1:
                    m, r, c = int(edges[i, 3]), int(v), int(u)
                    top = maps[f, m, r, c] + (u - c) * (maps[f, m, r, c + 1] - maps[f, m, r, c])
                    low = maps[f, m, r + 1, c] + (u - c) * (maps[f, m, r + 1, c + 1] - maps[f, m, r + 1, c])
                    total += top + (v - r) * (low - top)
        scores[n] = total / max(len(edges), 1)
    return scores
