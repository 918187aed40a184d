"""Scoring a model, or a folder of predictions, against labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from depthrig.core.colour import colourise, overlay
from depthrig.core.errors import DepthrigError
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.formats.layout import city_slug, drive_folders
from depthrig.formats.png import encode_png, read_depth, read_image
from depthrig.formats.surfaces import Boundaries, read_boundaries, read_normals
from depthrig.learn import surface_metrics
from depthrig.learn.frames import Frame, check_cities, find_frames
from depthrig.learn.loader import in_parallel
from depthrig.learn.metrics import METRICS, RANGES, Protocol, average, depth_scores
from depthrig.learn.outputs import NOT_IMAGES, read_maps
from depthrig.learn.runtime import Maps, Predictor


@dataclass(frozen=True)
class Case:
    """Labels, and the way to a prediction for them."""

    city: str
    name: str
    truth: dict[str, Path]  # depth; perhaps image, normal and boundary
    predict: Callable[[], Maps]


@dataclass
class Scores:
    frames: list[tuple[str, str, np.ndarray]] = field(default_factory=list)  # city, name, `depth_scores`
    counts: surface_metrics.Counts = field(default_factory=dict)

    def add(self, other: "Scores") -> None:
        self.frames += other.frames
        self.counts |= {name: self.counts.get(name, 0) + value for name, value in other.counts.items()}

    def worst(self, count: int) -> list[tuple[str, str, float]]:
        errors = [(city, name, float(rows[0, 0])) for city, name, rows in self.frames if rows[0, 0] >= 0]
        return sorted(errors, key=lambda entry: -entry[2])[:count]

    def summary(self) -> dict[str, Any]:
        cities = defaultdict(list)
        for city, _, rows in self.frames:
            cities[city].append(rows[0])
        overall = average([rows[0] for _, _, rows in self.frames])
        return {
            **overall,
            "frames_without_labels": len(self.frames) - overall["frames"],
            "by_range": {
                name: average([rows[index + 1] for _, _, rows in self.frames])
                for index, name in enumerate(RANGES)
            },
            "by_city": {city: average(rows) for city, rows in sorted(cities.items()) if city},
            **surface_metrics.summarise(self.counts),
        }


def model_cases(predictor: Predictor, frames: Sequence[Frame]) -> list[Case]:
    def predict(frame: Frame) -> Maps:
        maps = predictor(read_image(frame.paths["image"]), frame.camera)
        return maps | {"boundary": surface_metrics.thin(maps["boundary"])} if "boundary" in maps else maps

    return [Case(frame.city, frame.name, frame.paths, partial(predict, frame)) for frame in frames]


def folder_cases(
    predictions: Path, truth: Path, cities: list[str] | None = None, *, keep_poor: bool = False
) -> list[Case]:
    """Match depth PNGs by name, with or without `_depth`; by subfolder too where names repeat."""
    offered = _depth_files(predictions)
    if drive_folders(truth):
        wanted = {Path(frame.key): frame.paths for frame in find_frames(truth, keep_poor=keep_poor)}
    else:
        wanted = {key: _with_siblings(path) for key, path in _depth_files(truth).items()}
    if cities:
        slugs = check_cities({city_slug(key.parts[0]) for key in wanted if key.parent.name}, cities)
        wanted = {
            key: paths
            for key, paths in wanted.items()
            if key.parent.name and city_slug(key.parts[0]) in slugs
        }
    offered_names: dict[str, list[Path]] = defaultdict(list)
    wanted_names: dict[str, list[Path]] = defaultdict(list)
    for keys, names in (offered, offered_names), (wanted, wanted_names):
        for key in keys:
            names[key.name].append(key)
    cases, missing = [], []
    for key, paths in wanted.items():
        unique = len(offered_names[key.name]) == len(wanted_names[key.name]) == 1
        if path := offered.get(offered_names[key.name][0] if unique else key):
            city = key.parts[0] if len(key.parts) > 1 else ""
            name = "/".join(key.parts[bool(city) :])
            cases.append(Case(city, name, paths, partial(_read_prediction, path)))
        else:
            missing.append(paths["depth"])
    if missing:
        raise DepthrigError(
            f"{predictions} lacks {len(missing)} of {len(wanted)} predictions, such as that for {missing[0]}"
        )
    return cases


def _read_prediction(path: Path) -> Maps:
    return read_maps(_with_siblings(path))


def _depth_files(folder: Path) -> dict[Path, Path]:
    files = [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() == ".png"]
    files = [path for path in files if path.stem.endswith("_depth")] or [
        path for path in files if not path.stem.endswith(NOT_IMAGES)
    ]
    if not files:
        raise DepthrigError(f"{folder} is not a folder with depth PNGs")
    return {path.relative_to(folder).with_name(path.stem.removesuffix("_depth")): path for path in files}


def _with_siblings(depth: Path) -> dict[str, Path]:
    stem = depth.stem.removesuffix("_depth")
    names = {"image": stem, **{kind: f"{stem}_{kind}" for kind in ("normal", "boundary", "uncertainty")}}
    paths = {kind: depth.with_stem(name) for kind, name in names.items()}
    return {"depth": depth} | {kind: path for kind, path in paths.items() if path != depth and path.exists()}


def score_case(case: Case, protocol: Protocol) -> Scores:
    maps, stored = case.predict(), read_depth(case.truth["depth"])

    def window(kind: str, truth: np.ndarray) -> tuple[slice, slice]:
        if truth.shape[:2] != maps[kind].shape[:2]:
            sizes = ["{1} x {0}".format(*pixels.shape) for pixels in (truth, maps[kind])]
            raise DepthrigError(f"{case.truth[kind]} is {sizes[0]}, but its prediction is {sizes[1]}")
        return protocol.window(truth.shape)

    window("depth", stored)
    scores = Scores([(case.city, case.name, depth_scores(maps["depth"], stored, protocol))])
    if "normal" in maps and "normal" in case.truth:
        normals = read_normals(case.truth["normal"])
        part = window("normal", normals)
        uncertainty = maps["uncertainty"][part] if "uncertainty" in maps else None
        scores.counts |= surface_metrics.normal_counts(maps["normal"][part], normals[part], uncertainty)
    if "boundary" in maps and "boundary" in case.truth:
        boundaries = read_boundaries(case.truth["boundary"])
        part = window("boundary", boundaries.edge)
        cropped = Boundaries(*(layer[part] for layer in boundaries))
        scores.counts |= surface_metrics.boundary_counts(
            maps["boundary"][part], maps["orientation"][part], cropped
        )
    return scores


def score_cases(cases: Sequence[Case], protocol: Protocol, *, progress: bool = True) -> Scores:
    scores = Scores()
    results = in_parallel(partial(score_case, protocol=protocol), cases)
    for result in tqdm(results, "scoring", len(cases), leave=False, disable=None if progress else True):
        scores.add(result)
    return scores


def picture(case: Case) -> np.ndarray:
    """From the top: the labels on the image, the prediction, and the relative error (white is 50 %)."""
    predicted, stored = case.predict()["depth"], read_depth(case.truth["depth"])
    image = (
        read_image(case.truth["image"]) if "image" in case.truth else np.zeros((*stored.shape, 3), np.uint8)
    )
    error = np.abs(predicted * DEPTH_UNITS_PER_M / np.maximum(stored, 1) - 1) * (stored > 0)
    heat = cv2.dilate((error.clip(0, 0.5) * 510).astype(np.uint8), np.ones((2, 2), np.uint8))
    return np.vstack(
        [overlay(image, stored), colourise(predicted), cv2.applyColorMap(heat, cv2.COLORMAP_HOT)]
    )


def save_worst(folder: Path, cases: Sequence[Case], scores: Scores, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    by_name = {(case.city, case.name): case for case in cases}
    for place, (city, name, error) in enumerate(scores.worst(count), 1):
        title = "_".join(filter(None, [f"{place:02}", f"{error:.3f}", city, name.replace("/", "_")]))
        (folder / f"{title}_preview.png").write_bytes(encode_png(picture(by_name[city, name])))


def format_table(summary: dict[str, Any]) -> str:
    rows = [("all", summary), *summary["by_range"].items(), *summary["by_city"].items()]
    width = max(len(name) for name, _ in rows)
    lines = [" " * width + "".join(f"{name:>9}" for name in ("frames", *METRICS))]
    for name, row in rows:
        if row["frames"]:
            lines.append(
                f"{name:<{width}}{row['frames']:>9}" + "".join(f"{row[key]:>9.4f}" for key in METRICS)
            )
    for part in ("normals", "uncertainty", "boundaries"):
        if part in summary:
            lines.append(
                f"{part}: " + ", ".join(f"{key} {value:.3f}" for key, value in summary[part].items())
            )
    return "\n".join(lines)
