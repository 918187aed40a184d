"""Metrics for normals and occlusion boundaries. Each image gives counts, which are summed over a dataset."""

import cv2
import numpy as np

from depthrig.formats.surfaces import Boundaries

Counts = dict[str, np.ndarray]
ANGLES_DEG = (5, 7.5, 11.25, 22.5, 30)
TOLERANCE_PX = 2
_BINS_PER_DEG, _LEVELS, _RANKED_PIXELS = 20, 200, 5000
_NEARBY = (
    np.hypot(*np.mgrid[-TOLERANCE_PX : TOLERANCE_PX + 1, -TOLERANCE_PX : TOLERANCE_PX + 1]) <= TOLERANCE_PX
).astype(np.uint8)


def normal_counts(predicted: np.ndarray, truth: np.ndarray, uncertainty: np.ndarray | None) -> Counts:
    labelled = np.flatnonzero(np.einsum("ijk,ijk->ij", truth, truth))
    a, b = (normals.reshape(-1, 3).take(labelled, axis=0) for normals in (predicted, truth))
    angles = np.degrees(np.arccos(np.einsum("ij,ij->i", a, b).clip(-1, 1)), dtype=float)
    counts = {
        "angles": np.bincount((angles * _BINS_PER_DEG).astype(int), minlength=180 * _BINS_PER_DEG + 1),
        "angle_sums": np.array([angles.sum(), np.square(angles).sum()]),
    }
    if uncertainty is not None and len(angles) >= 100:
        stride = max(1, len(angles) // _RANKED_PIXELS)
        expected, angles = uncertainty.ravel()[labelled[::stride]], angles[::stride]
        if np.ptp(expected) and np.ptp(angles):
            quarters = [part.mean() for part in np.array_split(angles[np.argsort(expected)], 4)]
            counts["ranking"] = np.array([1, np.corrcoef(_ranks(expected), _ranks(angles))[0, 1], *quarters])
    return counts


def _ranks(values: np.ndarray) -> np.ndarray:
    _, inverse, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - ties / 2)[inverse]


def thin(score: np.ndarray) -> np.ndarray:
    """Zero all but the crest of each ridge, looking across it along x or y, whichever bends more."""
    smooth = cv2.GaussianBlur(score, (3, 3), 0)
    across_x = cv2.Sobel(smooth, -1, 2, 0) < cv2.Sobel(smooth, -1, 0, 2)
    peak_x, peak_y = (cv2.dilate(score, np.ones(shape, np.uint8)) for shape in ((1, 3), (3, 1)))
    return score * (score >= np.where(across_x, peak_x, peak_y))


def boundary_counts(score: np.ndarray, orientation: np.ndarray, truth: Boundaries) -> Counts:
    """At each threshold: true edge pixels found, predicted ones that are right, and all predicted ones.

    `score` is already thin. Predictions count only where the truth is known.
    """
    levels = np.ceil(score * _LEVELS).astype(np.uint8)
    near_truth = cv2.dilate(truth.edge.astype(np.uint8), _NEARBY) > 0
    groups = cv2.dilate(levels, _NEARBY)[truth.edge], levels[truth.known & near_truth], levels[truth.known]
    above = [len(group) - np.bincount(group, minlength=_LEVELS + 1).cumsum()[:-1] for group in groups]
    angle, vectors = truth.angle[truth.edge], orientation[truth.edge]
    agreement = vectors[:, 0] * np.cos(angle) + vectors[:, 1] * np.sin(angle)
    sides = [len(angle), np.count_nonzero(agreement > 0), np.count_nonzero(vectors.any(axis=1))]
    return {"edges": np.array(above), "sides": np.array(sides)}


def summarise(counts: Counts) -> dict[str, dict]:
    summary: dict[str, dict] = {}
    if "angles" in counts and (total := counts["angles"].sum()):
        under = counts["angles"].cumsum() / total
        summary["normals"] = {
            "mean_deg": float(counts["angle_sums"][0] / total),
            "median_deg": float((np.searchsorted(under, 0.5) + 0.5) / _BINS_PER_DEG),
            "rms_deg": float(np.sqrt(counts["angle_sums"][1] / total)),
            **{f"under_{angle}": float(under[round(angle * _BINS_PER_DEG) - 1]) for angle in ANGLES_DEG},
        }
    if "ranking" in counts:
        correlation, *quarters = (counts["ranking"][1:] / counts["ranking"][0]).tolist()
        summary["uncertainty"] = {"spearman": correlation}
        summary["uncertainty"] |= {f"quarter_{index + 1}_deg": mean for index, mean in enumerate(quarters)}
    if "sides" in counts and counts["sides"][0]:
        (found, right, predicted), (edges, agreeing, oriented) = counts["edges"], counts["sides"]
        precision, recall = right / np.maximum(predicted, 1), found / edges
        scores = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        best = int(scores.argmax())
        summary["boundaries"] = {
            "f_score": float(scores[best]),
            "precision": float(precision[best]),
            "recall": float(recall[best]),
            "threshold": best / _LEVELS,
            "orientation": float(agreeing / max(oriented, 1)),
        }
    return summary
