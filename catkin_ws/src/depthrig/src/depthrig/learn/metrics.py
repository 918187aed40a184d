"""Depth metrics under a named protocol. They are worked out for each image and then averaged."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numba
import numpy as np

from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.learn.spec import MAX_DEPTH_M, MIN_DEPTH_M

METRICS = ("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "d1", "d2", "d3", "si_rmse", "sdr")
RANGE_EDGES_M = (0, 10, 20, 40, 80)
RANGES = tuple(f"{near}-{far} m" for near, far in pairwise(RANGE_EDGES_M))
SDR_PAIRS, SDR_TOLERANCE = 20_000, 0.1
_PAIR_FRACTIONS = np.random.default_rng(0).random((SDR_PAIRS, 2))
_RANGE_OF_LABEL = np.repeat(
    np.arange(len(RANGES), dtype=np.uint8), np.diff(RANGE_EDGES_M) * DEPTH_UNITS_PER_M
)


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
    depths, starts = _by_range(
        np.ascontiguousarray(predicted_m[window]), np.ascontiguousarray(stored[window]), _RANGE_OF_LABEL
    )
    errors = np.log(depths[:, 0] / depths[:, 1])
    scores = np.full((1 + len(RANGES), len(METRICS)), np.nan)
    parts = [slice(*ends) for ends in pairwise(starts)]
    sums = [_sums(depths[part], errors[part]) for part in parts]
    for row, part, total in zip(scores, [slice(None), *parts], [np.sum(sums, axis=0), *sums], strict=True):
        if count := len(errors[part]):
            *means, bias = total / count
            row[:8] = means
            row[2:5] = math.sqrt(means[2]), math.sqrt(means[3]), means[4] / math.log(10)
            row[8:] = math.sqrt(max(0, means[3] - bias**2)), _disagreement(depths[part], _PAIR_FRACTIONS)
    return scores


@numba.njit(cache=True, nogil=True)
def _by_range(
    predicted: np.ndarray, stored: np.ndarray, range_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(N, 2) predicted and true depths at the labels, range by range, and where each range starts."""
    found = np.empty(stored.size + 1, np.int32)
    count, columns = 0, stored.shape[1]
    for y in range(len(stored)):
        for x in range(columns):
            found[count] = y * columns + x
            count += 0 < stored[y, x] < len(range_of)
    found = found[:count]
    labels, guesses = stored.ravel()[found], predicted.ravel()[found]
    starts = np.zeros(len(RANGE_EDGES_M), np.int64)
    for label in labels:
        starts[range_of[label] + 1] += 1
    starts = starts.cumsum()
    depths, free = np.empty((count, 2)), starts.copy()
    for i in range(count):
        which, guess = range_of[labels[i]], float(guesses[i])
        depths[free[which], 0] = min(guess, MAX_DEPTH_M) if guess > MIN_DEPTH_M else MIN_DEPTH_M
        depths[free[which], 1] = labels[i] / DEPTH_UNITS_PER_M
        free[which] += 1
    return depths, starts


@numba.njit(cache=True, nogil=True)
def _sums(depths: np.ndarray, errors: np.ndarray) -> np.ndarray:
    sums = np.zeros(9)
    for i in range(len(errors)):
        p, y, e = depths[i, 0], depths[i, 1], errors[i]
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
    return sums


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
