"""Scoring a model, or a folder of predictions, against labels."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from depthrig.core.colour import colourise, overlay
from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import in_parallel
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.formats.files import list_files
from depthrig.formats.layout import drive_folders
from depthrig.formats.png import encode_png, read_depth, read_image
from depthrig.formats.split_list import read_split_list
from depthrig.formats.surfaces import Boundaries, read_boundaries, read_normals
from depthrig.learn import surface_metrics
from depthrig.learn.frames import Frame, find_frames
from depthrig.learn.lists import Lists
from depthrig.learn.metrics import METRICS, RANGES, Protocol, average, depth_scores
from depthrig.learn.outputs import NOT_IMAGES, read_maps
from depthrig.learn.runtime import Maps, Predictor


@dataclass(frozen=True)
class Case:
    """Labels, and the way to a prediction for them."""

    city: str
    name: str
    truth: Mapping[str, Path]  # depth; perhaps image, normal and boundary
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


class Truth(NamedTuple):
    """Labels that await a prediction, which is named by one of `keys`: paths with no ending."""

    city: str
    name: str
    paths: Mapping[str, Path]
    keys: list[Path]


def frame_truths(frames: Sequence[Frame]) -> list[Truth]:
    return [Truth(frame.city, frame.name, frame.paths, [Path(frame.key)]) for frame in frames]


def folder_truths(folder: Path, *, keep_poor: bool = False) -> list[Truth]:
    """A dataset's, or any folder's depth PNGs, whose first subfolder counts as their city."""
    if drive_folders(folder):
        return frame_truths(find_frames(folder, keep_poor=keep_poor))
    truths = []
    for key, path in _depth_files(folder).items():
        city = key.parts[0] if key.parent.name else ""
        truths.append(Truth(city, str(key.relative_to(city)), _with_siblings(path), [key]))
    return truths


def listed_truths(lists: Lists, path: Path) -> list[Truth]:
    """A prediction goes by its image's path, its depth's, or DRIVE_FRAME, as BTS and AdaBins save them."""
    if lists.is_dataset:
        return frame_truths(lists.frames(path))
    truths = []
    for line in read_split_list(path):
        if line.depth and (labels := lists.labels(line)):
            image, depth = (_key(file.relative_to(file.anchor)) for file in (line.image, line.depth))
            flat = [Path(f"{drive}_{image.name}") for drive in image.parts[-4:-3]]
            truths.append(Truth("", str(image), labels, [image, depth, *flat]))
    return truths


def folder_cases(predictions: Path, truths: Sequence[Truth]) -> list[Case]:
    """Match depth PNGs by their paths, with or without `_depth`; by name alone where that is unique."""
    offered = _depth_files(predictions)
    offers = Counter(key.name for key in offered)
    claims = Counter(name for truth in truths for name in {key.name for key in truth.keys})
    by_name = {key.name: path for key, path in offered.items() if offers[key.name] == claims[key.name] == 1}
    cases, missing = [], []
    for city, name, paths, keys in truths:
        found = [offered.get(key) for key in keys] + [by_name.get(key.name) for key in keys]
        if path := next(filter(None, found), None):
            cases.append(Case(city, name, paths, partial(_read_prediction, path)))
        else:
            missing.append(paths["depth"])
    if missing:
        raise DepthrigError(
            f"{predictions} lacks {len(missing)} of {len(truths)} predictions, such as that for {missing[0]}"
        )
    return cases


def _read_prediction(path: Path) -> Maps:
    return read_maps(_with_siblings(path))


def _depth_files(folder: Path) -> dict[Path, Path]:
    files = list_files(folder, [".png"], nested=True)
    files = [path for path in files if path.stem.endswith("_depth")] or [
        path for path in files if not path.stem.endswith(NOT_IMAGES)
    ]
    if not files:
        raise DepthrigError(f"{folder} is not a folder with depth PNGs")
    return {_key(path.relative_to(folder)): path for path in files}


def _key(path: Path) -> Path:
    return path.parent / path.stem.removesuffix("_depth")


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


def score_cases(
    cases: Sequence[Case], protocol: Protocol, *, progress: bool = True, strict: bool = True
) -> Scores:
    """Unless `strict`, a frame that cannot be read is named and passed over."""

    def score(case: Case) -> Scores:
        try:
            return score_case(case, protocol)
        except (DepthrigError, OSError) as error:
            if strict:
                raise
            logging.warning("scoring goes on without %s/%s: %s", case.city, case.name, error)
            return Scores()

    scores, results = Scores(), in_parallel(score, cases)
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
