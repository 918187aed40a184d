"""The work on one stretch of a drive. It touches no file, so it can run in any thread or on any host."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.view import make_view
from depthrig.dataset.index import Row
from depthrig.formats.messages import MessageError
from depthrig.formats.png import encode_png
from depthrig.labels.alignment import Alignment, align
from depthrig.labels.first_pass import HALF_WINDOW_S, label_window, movers_for
from depthrig.labels.gather import Gatherer
from depthrig.labels.odometry import Odometry
from depthrig.labels.surfaces import boundary_map, normal_map
from depthrig.pipeline.events import Pairing
from depthrig.pipeline.pairs import PairMaker, WrongSizeError
from depthrig.pipeline.stretches import Stretch

_ALIGNED_FRAMES = 8  # a stretch

Rebuilt = tuple[Row, dict[str, bytes]]  # a frame's row, and its new files by kind


@dataclass(frozen=True)
class Recipe:
    rig: Rig
    view: Camera
    surfaces: bool


def survey_stretch(rig: Rig, stretch: Stretch) -> Alignment | None:
    """How well camera and LiDAR agree, in time and in direction."""
    maker = PairMaker(rig, make_view(rig, "paper"))
    gatherer, images = max(_follow(rig, maker.view, stretch), key=lambda run: len(run.odometry.sweeps)), []
    for pairing in stretch.pairings[:: -(-len(stretch.pairings) // _ALIGNED_FRAMES)]:
        with suppress(MessageError, WrongSizeError):
            images.append(
                (gatherer.odometry.seconds(pairing.frame.time_ns), maker.image(pairing.frame.photo.bgr()))
            )
    return align(gatherer, maker.view, stretch.pairings[0].frame.number, images)


def label_stretch(recipe: Recipe, stretch: Stretch, rows: list[Row]) -> list[Rebuilt]:
    """Fill in each pairing's row and make its files. A row with an image's checksum keeps that image."""
    maker, runs = PairMaker(recipe.rig, recipe.view), _follow(recipe.rig, recipe.view, stretch)
    rebuilt = []
    for pairing, row in zip(stretch.pairings, rows, strict=True):
        time_ns = pairing.frame.time_ns
        gatherer = next(
            (run for run in runs if run.odometry.sweep_at(run.odometry.seconds(time_ns))), runs[-1]
        )
        try:
            rebuilt.append((row, _files(maker, gatherer, pairing, row, recipe.surfaces)))
        except (MessageError, WrongSizeError) as error:
            row.status = "bad_image" if isinstance(error, MessageError) else "wrong_size"
            rebuilt.append((row, {}))
    return rebuilt


def _follow(rig: Rig, view: Camera, stretch: Stretch) -> list[Gatherer]:
    """A gatherer for each run of scans that has no long gap."""
    runs = [Odometry(rig.camera_from_lidar, view, stretch.imu)]
    for scan in filter(len, stretch.scans):
        if runs[-1].is_cut_off_from(scan):
            runs.append(Odometry(rig.camera_from_lidar, view, stretch.imu))
        runs[-1].add_scan(scan)
    return [Gatherer(odometry, view) for odometry in runs]


def _files(
    maker: PairMaker, gatherer: Gatherer, pairing: Pairing, row: Row, surfaces: bool
) -> dict[str, bytes]:
    time_ns, view, odometry = pairing.frame.time_ns, maker.view, gatherer.odometry
    if cloud := gatherer.gather(time := odometry.seconds(time_ns)):
        label = cloud.label
    else:
        movers = movers_for(odometry, time, -HALF_WINDOW_S) + movers_for(odometry, time, HALF_WINDOW_S)
        label = label_window(odometry, maker.rig, view, pairing.window, time_ns, movers)
    files = {"depth": maker.depth_file(row, pairing, label)}
    if not row.labels:
        row.status = "no_labels"
        return {}
    if row.image_crc32 is None:
        files["image"] = maker.image_file(row, maker.image(pairing.frame.photo.bgr()))
    if surfaces:  # a single window is too sparse for them, and gets maps that say "none" and "unknown"
        xyz, depth = (cloud.xyz, label.depth) if cloud else (np.zeros((0, 3), np.float32), 0 * label.depth)
        files["normal"] = encode_png(normal_map(view, xyz, depth), sparse=True)
        files["boundary"] = encode_png(boundary_map(view, depth), sparse=True)
    return files
