"""An LVX file or a packet capture, together with a folder of images that are named by their time."""

import heapq
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS
from depthrig.formats.files import list_files
from depthrig.formats.messages import Message
from depthrig.formats.png import IMAGE_SUFFIXES
from depthrig.pipeline.sources.folders import image_message
from depthrig.pipeline.sources.source import Source
from depthrig.sensors.livox.capture import CaptureFile
from depthrig.sensors.livox.lvx import LvxFile
from depthrig.sensors.livox.sweeps import Sweep, SweepAssembler

SUFFIXES = (".lvx", ".lvx2", ".pcap", ".pcapng", ".cap")

_DAY_NS = 86_400 * SECOND_NS
# Unix time with a fraction: 1618097868.559, or milliseconds, microseconds or nanoseconds. Whole
# seconds are too coarse to label by.
_TIME = re.compile(r"(?<![\d.])([1-3]\d{9})(?:\.(\d{1,9})|_(\d{9})|(\d{3}|\d{6}|\d{9}))$")

log = logging.getLogger(__name__)


def parse_time(text: str) -> int | None:
    """The Unix time, in nanoseconds, that a name ends with."""
    match = _TIME.search(text)
    return int(match[1] + (match[2] or match[3] or match[4]).ljust(9, "0")) if match else None


def open_livox(path: Path, folder: Path | None, lidar_start: str | None) -> Source:
    """`lidar_start` is when the first point was taken, on the images' clock, if the recording cannot say."""
    first = next(read_sweeps(path), None)
    if first is None:
        raise DepthrigError(f"{path} holds no Livox points")
    if folder is None:
        raise DepthrigError(f"{path} holds no images; name their folder with --images")
    images = _timed_images(folder)
    start_ns = first.arrival_ns - (first.sensor_ns - first.scan.stamp_ns)
    wanted_ns = start_ns if lidar_start is None else parse_time(lidar_start.strip())
    if wanted_ns is None:
        raise DepthrigError(f"--lidar-start is {lidar_start!r}; give Unix time such as 1618097868.559")
    if not images[0][0] - _DAY_NS < wanted_ns < images[-1][0] + SECOND_NS:
        raise DepthrigError(
            f"{path} starts at {wanted_ns / SECOND_NS:.3f} s and the images at "
            f"{images[0][0] / SECOND_NS:.3f} s, so they are not on one clock; give the time of the first "
            "point on the images' clock with --lidar-start"
        )
    return Source(path.name, len(images), partial(_messages, path, images, wanted_ns - start_ns))


def read_sweeps(path: Path) -> Iterator[Sweep]:
    """A recording's sweeps. Read to its end, it reports what had to be passed over."""
    is_lvx = path.suffix.lower().startswith(".lvx")
    file = LvxFile(path) if is_lvx else CaptureFile(path)
    assembler = SweepAssembler(file.rate_hz)

    def sweeps() -> Iterator[Sweep]:
        for datagrams in file:
            yield from assembler.add(datagrams)
        yield from assembler.flush()

    for sweep in sweeps():
        yield replace(sweep, arrival_ns=sweep.sensor_ns) if is_lvx else sweep
    losses = file.counts + assembler.counts
    if losses.pop("packets", 0) and losses:
        log.warning("%s: %s", path, ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in losses.items()))


def _timed_images(folder: Path) -> list[tuple[int, Path]]:
    files = list_files(folder, IMAGE_SUFFIXES)
    images = sorted((stamp_ns, file) for file in files if (stamp_ns := parse_time(file.stem)))
    if not images:
        raise DepthrigError(
            f"{folder} has no images named by Unix time, such as 1618097868.559.png or 1618097868559.jpg"
        )
    if len(images) < len(files):
        log.warning("%s: passed over %d images whose names hold no time", folder, len(files) - len(images))
    return images


def _messages(path: Path, images: list[tuple[int, Path]], shift_ns: int) -> Iterator[Message]:
    sweeps = (replace(sweep, arrival_ns=sweep.arrival_ns + shift_ns) for sweep in read_sweeps(path))
    lidar = (
        message
        for sweep in sweeps
        if 0 <= sweep.arrival_ns < SECOND_NS << 32
        for message in sweep.as_messages()
    )
    camera = (image_message(file, stamp_ns) for stamp_ns, file in images)
    return heapq.merge(camera, lidar, key=lambda message: message.arrival_ns)
