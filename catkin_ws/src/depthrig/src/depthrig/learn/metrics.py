"""Depth metrics under a named protocol. They are worked out for each image and then averaged."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numba
import numpy as np

from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.learn.spec import MAX_DEPTH_M, MIN_DEPTH_M

METRICS = ("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "d1", "d2", "d3", "si_rmse", "sdr")
RANGE_EDGES_M = (0, 10, 20, 40, 80)
RANGES = tuple(f"{near}-{far} m" for near, far in pairwise(RANGE_EDGES_M))
SDR_PAIRS, SDR_TOLERANCE = 40_000, 0.1


@dataclass(frozen=True)
class Protocol:
    """The part of the image that counts, as fractions of its height and width."""

    top: float = 0.0
    bottom: float = 1.0
    left: float = 0.0
    right: float = 1.0

    def window(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        rows, columns = shape[:2]
        return (
            slice(int(self.top * rows), int(self.bottom * rows)),
            slice(int(self.left * columns), int(self.right * columns)),
        )


PROTOCOLS = {"todd": Protocol(), "kitti-garg": Protocol(0.40810811, 0.99189189, 0.03594771, 0.96405229)}


def depth_scores(
    predicted_m: np.ndarray, stored: np.ndarray, protocol: Protocol = PROTOCOLS["todd"]
) -> np.ndarray:
    """METRICS for a whole image (row 0) and for each of RANGES; NaN in a row with no labels.

    `stored` is the truth as in a depth PNG. A prediction is clipped to the protocol's range, so a hole in
    it counts as an error.
    """
    window = protocol.window(stored.shape)
    labelled = (stored[window] > 0) & (stored[window] < MAX_DEPTH_M * DEPTH_UNITS_PER_M)
    truth = stored[window][labelled] / DEPTH_UNITS_PER_M
    predicted = np.fmin(np.fmax(predicted_m[window][labelled], MIN_DEPTH_M, dtype=float), MAX_DEPTH_M)
    errors = np.log(predicted / truth)
    scores = np.full((1 + len(RANGES), len(METRICS)), np.nan)
    for row, (near, far) in enumerate([(0, MAX_DEPTH_M), *pairwise(RANGE_EDGES_M)]):
        _score(scores[row], predicted, truth, errors, float(near), float(far), _pair_fractions())
    return scores


@cache
def _pair_fractions() -> np.ndarray:
    return np.random.default_rng(0).random((SDR_PAIRS, 2))


@numba.njit(cache=True, nogil=True)
def _score(
    out: np.ndarray,
    predicted: np.ndarray,
    truth: np.ndarray,
    errors: np.ndarray,
    near: float,
    far: float,
    fractions: np.ndarray,
) -> None:
    depths = np.empty((len(truth), 2))
    count, sums = 0, np.zeros(9)
    for i in range(len(truth)):
        p, y, e = predicted[i], truth[i], errors[i]
        if near <= y < far:
            depths[count, 0], depths[count, 1] = p, y
            count += 1
            high, low, relative = max(p, y), min(p, y), abs(p - y) / y
            sums[0] += relative
            sums[1] += relative * abs(p - y)
            sums[2] += (p - y) ** 2
            sums[3] += e * e
            sums[4] += abs(e)
            sums[5] += high < 1.25 * low
            sums[6] += high < 1.25**2 * low
            sums[7] += high < 1.25**3 * low
            sums[8] += e
    if count == 0:
        return
    means = sums / count
    out[:8] = means[:8]
    out[2], out[3], out[4] = np.sqrt(means[2]), np.sqrt(means[3]), means[4] / np.log(10)
    out[8] = np.sqrt(max(0.0, means[3] - means[8] ** 2))
    out[9] = _disagreement(depths[:count], fractions)


@numba.njit(cache=True, nogil=True)
def _disagreement(depths: np.ndarray, fractions: np.ndarray) -> float:
    """SDR: over every ordered pair of different points, or over a fixed sample if there are too many."""
    count = len(depths)
    every = count * (count - 1) <= len(fractions)
    pairs, wrong = count * (count - 1) if every else len(fractions), 0
    for k in range(pairs):
        if every:
            i, j = k // (count - 1), k % (count - 1)
        else:
            i, j = int(fractions[k, 0] * count), int(fractions[k, 1] * (count - 1))
        j += j >= i
        wrong += _order(depths[i, 0], depths[j, 0]) != _order(depths[i, 1], depths[j, 1])
    return wrong / max(pairs, 1)


@numba.njit(cache=True, nogil=True)
def _order(a: float, b: float) -> int:
    return int(a > (1 + SDR_TOLERANCE) * b) - int(a < (1 - SDR_TOLERANCE) * b)


def average(scores: list[np.ndarray]) -> dict[str, float | int]:
    """The mean of one row of `depth_scores` from each image, over the images that have labels."""
    rows = [row for row in scores if not np.isnan(row[0])]
    means = np.mean(rows, axis=0).tolist() if rows else []
    return {**dict(zip(METRICS, means, strict=False)), "frames": len(rows)}
