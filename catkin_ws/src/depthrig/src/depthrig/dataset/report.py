"""A dataset on one page. Figures come from the indexes, pictures from an even sample of the pairs."""

import math
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from depthrig.core.colour import overlay
from depthrig.core.errors import DepthrigError
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.dataset import quality
from depthrig.dataset.cities import METRES_PER_DEGREE
from depthrig.dataset.drive import Drive
from depthrig.dataset.each import each_pair
from depthrig.dataset.frames import Frames, read_files
from depthrig.dataset.index import Row
from depthrig.dataset.marks import hard_errors
from depthrig.formats import html
from depthrig.formats.html import Html, card, tag
from depthrig.formats.png import decode_image
from depthrig.formats.surfaces import decode_boundaries

DEPTH_SAMPLE, SHOWN, SHOWN_HARD = 400, 40, 8
ROUTE_POINTS = 8000
WIDTH_PX = 704
DEPTH_EDGES_M = np.linspace(0, 120, 41)
COVERAGE_SIZE = (176, 88)
CITY_COLOURS = ("#58a6ff", "#f0883e", "#56d364", "#db61a2", "#e3b341", "#a371f7", "#39c5cf", "#f85149")


def report(root: Path) -> str:
    frames = Frames.open(root)
    verdicts = quality.verdicts(frames)
    errors = hard_errors(root, frames.names)
    usable = np.flatnonzero(~np.isin(verdicts, (quality.WITHDRAWN, quality.UNFINISHED)))
    sample = frames.take(_evenly(usable, DEPTH_SAMPLE))
    hard = usable[np.argsort(-errors[usable])][:SHOWN_HARD]
    shown = np.union1d(_evenly(usable, SHOWN), hard[np.isfinite(errors[hard])])
    dropped = sum((Counter(drive.info["counts"]["dropped"]) for drive in frames.drives), Counter[str]())
    title = f"Dataset {root.resolve().name}"
    headline = {"Pairs": len(frames), "Good pairs": (verdicts == "").sum(), "Drives": len(frames.drives)}
    headline |= {
        "Dropped frames": dropped.total(),
        "With surfaces": np.isfinite(frames.column("normal_crc32")).sum(),
    }
    return html.page(
        title,
        tag("h1", title + (" (simulated)" if any(drive.simulated for drive in frames.drives) else "")),
        html.tiles({name: f"{count:,}" for name, count in headline.items()}),
        html.grid(
            card("Pairs by city", _cities(frames, verdicts == "")),
            card(
                "Left out of training and contributions", _counts(Counter(verdicts[verdicts != ""]), "Pairs")
            ),
            card("Dropped while collecting", _counts(dropped, "Frames")),
            *_depth_cards(sample),
            card("Labels a frame", _histogram(frames.column("labels") / 1000, "thousands")),
            card("Speed", _histogram(frames.column("speed_mps") * 3.6, "km/h")),
            card(
                "Timing error",
                _histogram(frames.column("lidar_offset_ms"), "middle of the points less the exposure, ms"),
            ),
            card("Route", _route(frames)),
            card("Frames", _pager(frames.take(shown), verdicts[shown], errors[shown]), wide=True),
            card("Drives", _drives(frames), wide=True),
        ),
        tag("p", "This page holds the route and unblurred pictures. Share it with care.", class_="dim"),
        script=html.asset(__package__, "report.js"),
    )


def _evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _counts(counts: Counter[str], unit: str) -> Html:
    rows = [(reason.replace("_", " "), f"{count:,}") for reason, count in counts.most_common()]
    return html.table(("Reason", unit), rows) if rows else tag("p", "None.", class_="dim")


def _cities(frames: Frames, good: np.ndarray) -> Html:
    kept = Counter(frames.cities[good].tolist())
    rows = [
        (city, f"{count:,}", f"{kept[city]:,}")
        for city, count in Counter(frames.cities.tolist()).most_common()
    ]
    return html.table(("City", "Pairs", "Good"), rows)


def _drives(frames: Frames) -> Html:
    rows = []
    for drive, pairs in zip(
        frames.drives, np.bincount(frames.owner, minlength=len(frames.drives)), strict=True
    ):
        size = "{} x {}".format(*view.size) if (view := drive.view) else "no calibration"
        dropped = sum(drive.info["counts"]["dropped"].values())
        offset_ms = (drive.info.get("labels") or {}).get("time_offset_ms")
        offset = f"{offset_ms:+.1f} ms" if isinstance(offset_ms, int | float) else "not measured"
        state = drive.info["state"] + (", rig knocked" if quality.knocked_from(drive) else "")
        rows.append((drive.id, f"{pairs:,}", f"{dropped:,}", size, offset, state))
    return html.table(("Drive", "Pairs", "Dropped", "View", "Camera clock", "State"), rows)


def _histogram(values: np.ndarray, unit: str) -> Html:
    """Over round limits that hold zero and nearly all values; the rest go into the outer bars."""
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, (0.1, 99.9)) if len(values) else (0, 0)
    reach = max(high, -low, 1.0)
    step = 4 * 10 ** math.floor(math.log10(reach / 4))
    reach = step * math.ceil(reach / step)
    edges = np.linspace(-reach if low < 0 else 0, reach, 41)
    return html.histogram(np.histogram(values.clip(edges[0], reach), edges)[0], edges, unit)


def _maps(drive: Drive, row: Row, *kinds: str) -> dict[str, np.ndarray]:
    """Those of a pair's pictures that are asked for; none if the pair is damaged."""
    try:
        files = read_files(drive, row)
        return {
            kind: decode_image(files[kind], cv2.IMREAD_UNCHANGED, kind) for kind in kinds if kind in files
        }
    except (DepthrigError, OSError):
        return {}


def _depth_cards(sample: Frames) -> list[Html]:
    counts, coverage, read = np.zeros(len(DEPTH_EDGES_M) - 1), np.zeros(COVERAGE_SIZE[::-1]), 0
    for _, _, maps in each_pair(sample, lambda drive, row: _maps(drive, row, "depth")):
        if maps:
            labelled = maps["depth"] > 0
            depth_m = np.minimum(maps["depth"][labelled] / DEPTH_UNITS_PER_M, DEPTH_EDGES_M[-1])
            counts += np.histogram(depth_m, len(counts), (0, DEPTH_EDGES_M[-1]))[0]
            coverage += cv2.resize(labelled.astype(np.float32), COVERAGE_SIZE, interpolation=cv2.INTER_AREA)
            read += 1
    coverage /= max(read, 1)
    heat = cv2.applyColorMap(
        (255 * coverage / max(coverage.max(), 1e-9)).astype(np.uint8), cv2.COLORMAP_INFERNO
    )
    caption = f"{coverage.mean():.1%} of pixels have a label; the brightest place, {coverage.max():.0%}"
    damaged = f"; {len(sample) - read} more are damaged, see `depthrig check`" if read < len(sample) else ""
    return [
        card(f"Depth, from {read} pairs{damaged}", html.histogram(counts, DEPTH_EDGES_M, "m")),
        card("Label coverage", html.figure(cv2.resize(heat, None, fx=3, fy=3), caption)),
    ]


def _route(frames: Frames) -> Html:
    """North is up. A line ends at each new drive or city."""
    latitude, longitude = frames.column("latitude"), frames.column("longitude")
    rows = _evenly(np.flatnonzero(np.isfinite(latitude + longitude)), ROUTE_POINTS)
    if not len(rows):
        return tag("p", "No positions.", class_="dim")
    east = longitude[rows] * math.cos(math.radians(latitude[rows].mean()))
    xy_m = np.c_[east - east.mean(), latitude[rows].mean() - latitude[rows]] * METRES_PER_DEGREE
    width_m = max(np.ptp(xy_m[:, 0]), 2 * np.ptp(xy_m[:, 1]), 10) * 1.1
    xy = (xy_m - (xy_m.min(axis=0) + xy_m.max(axis=0)) / 2) * 400 / width_m + (200, 100)
    names, city = np.unique(frames.cities[rows], return_inverse=True)
    colours = [CITY_COLOURS[number % len(CITY_COLOURS)] for number in range(len(names))]
    starts = np.flatnonzero(np.diff(city) | np.diff(frames.owner[rows])) + 1
    lines = [
        tag(
            "polyline",
            points=" ".join(f"{x:.1f},{y:.1f}" for x, y in xy[[run[0], *run]]),
            stroke=colours[city[run[0]]],
        )
        for run in np.split(np.arange(len(rows)), starts)
    ]
    drawing = tag("svg", *lines, viewBox="0 0 400 200", fill="none", stroke_width=2, stroke_linecap="round")
    legend = (
        tag("span", name, style=f"color: {colour}") for name, colour in zip(names, colours, strict=True)
    )
    return html.join(
        drawing, tag("p", *legend, tag("span", f"{width_m / 1000:.2f} km across", class_="dim"), class_="row")
    )


def _pager(frames: Frames, verdicts: np.ndarray, errors: np.ndarray) -> Html:
    if not frames:
        return tag("p", "No pairs.", class_="dim")
    pages = []
    pictures = each_pair(frames, lambda drive, row: _maps(drive, row, "image", "depth", "normal", "boundary"))
    for (_, row, maps), verdict, error in zip(pictures, verdicts, errors, strict=True):
        remarks = [verdict or "good", *([f"hard: the model's AbsRel was {error:.2f}"] if error >= 0 else [])]
        caption = f"{row.city}/{row.name}: {', '.join(remarks)}"
        figures = (
            _figures(maps, caption) if maps else [tag("p", f"{row.city}/{row.name} is damaged or missing.")]
        )
        pages.append(tag("div", *figures, class_="grid pictures"))
    controls = (
        tag("button", "Back", id="back"),
        tag("input", type="range", id="slider", min=0, max=len(pages) - 1, value=0, aria_label="Frame"),
        tag("button", "Next", id="next"),
        tag("span", id="place", class_="dim"),
    )
    return html.join(tag("div", *pages, id="frames"), tag("div", *controls, class_="row"))


def _figures(maps: dict[str, np.ndarray], caption: str) -> list[Html]:
    image = maps["image"]
    figures = [
        html.figure(overlay(image, maps["depth"], dot_px=2), "Depth: red is near, blue is far", WIDTH_PX)
    ]
    figures.insert(0, html.figure(image, caption, WIDTH_PX))
    if "normal" in maps:
        figures.append(html.figure(maps["normal"], "Normals: x, y and z as red, green and blue", WIDTH_PX))
    if "boundary" in maps:
        known, edge, _ = decode_boundaries(maps["boundary"])
        picture = np.where(known[..., None], image, image // 3)
        picture[edge] = 0, 255, 255
        figures.append(html.figure(picture, "Boundaries in yellow; dark where unknown", WIDTH_PX))
    return figures
