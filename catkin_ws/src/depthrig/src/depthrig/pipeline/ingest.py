"""A recording to a drive, through the same recorder as a live one."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from depthrig.core.camera import Rig
from depthrig.core.errors import DepthrigError
from depthrig.dataset.cities import CitySorter
from depthrig.dataset.drive import OPEN, Drive, drive_name
from depthrig.dataset.writer import close_interrupted
from depthrig.formats import messages
from depthrig.formats.layout import drive_folders
from depthrig.formats.rawlog import log_files, read_log
from depthrig.formats.rig import fit_rig, rig_to_dict
from depthrig.pipeline.recorder import Options, Recorder
from depthrig.pipeline.sources import bags, folders, livox
from depthrig.pipeline.sources.source import Source

log = logging.getLogger(__name__)


def open_sources(
    path: Path,
    topics: dict[str, str | None],
    choose: bags.Choose,
    images: Path | None = None,
    lidar_start: str | None = None,
) -> list[Source]:
    """The recordings at a path: one, unless it is a folder of several KITTI drives."""
    if not path.exists():
        raise DepthrigError(f"{path} does not exist")
    if path.suffix.lower() in livox.SUFFIXES:
        return [livox.open_livox(path, images, lidar_start)]
    if images or lidar_start:
        raise DepthrigError(f"--images and --lidar-start go with an LVX file or a capture, not with {path}")
    if (
        path.name.lower().endswith((".bag", ".bag.active", ".mcap", ".db3"))
        or (path / "metadata.yaml").exists()
    ):
        return [bags.open_bag(path, topics, choose)]
    if path.is_dir() and (drives := folders.kitti_drives(path)):
        return [folders.open_kitti(drive) for drive in drives]
    if path.is_dir() and folders.report_shots(path):
        return [folders.open_report_folder(path)]
    raise DepthrigError(
        f"{path} is not a bag, an MCAP file, an LVX file, a packet capture, a KITTI raw drive "
        "or one of the report's city folders"
    )


def ingest(
    source: Source,
    root: Path,
    city: str,
    rig: Rig | None,
    geometry: str,
    progress: Callable[[], object] = int,
    sorter: CitySorter | None = None,
) -> Drive:
    """Record a source into a dataset, or finish an earlier run of it. A finished one is left as it is."""
    if not source.count:
        raise DepthrigError(f"{source.name} holds no images")
    rig = rig or source.rig
    fingerprint, start_ns = source.identify()
    close_interrupted(root)
    known = (d for d in map(Drive, drive_folders(root)) if d.info.get("fingerprint") == fingerprint)
    # It may have been moved to another city since.
    drive = next((d for d in known if city in (d.info["city"], d.info.get("ingested_as"))), None)
    logged = 0
    if drive is None:
        drive = Drive.create(
            root, drive_name(start_ns), city=city, geometry=geometry, simulated=source.simulated,
            source=source.name, fingerprint=fingerprint, ingested_as=city,
        )  # fmt: skip
    else:
        _require_same(drive, rig, geometry)
        if drive.info["state"] != OPEN and (drive.rig or not rig):
            log.warning("%s is already in the dataset, as drive %s", source.name, drive.id)
            return drive
        rig = drive.rig or rig
        logged = sum(1 for _ in read_log(log_files(drive.log_folder)))
    recorder = Recorder(
        drive,
        rig,
        Options(geometry, live=False, already_logged=logged, locate=sorter.locate if sorter else None),
    )
    recorder.start()
    try:
        _feed(source, recorder, progress)
        if rig and not drive.info["counts"]["pairs"]:
            raise DepthrigError(f"{source.name} gave no pairs: {recorder.problem}")
    except DepthrigError:
        # The source is still there, so a drive that came to nothing only gets in the way.
        if not logged and not drive.info["counts"]["pairs"]:
            shutil.rmtree(drive.folder)
        raise
    return drive


def _feed(source: Source, recorder: Recorder, progress: Callable[[], object]) -> None:
    complete = False
    try:
        for message in source.messages():
            if not recorder.submit(message):
                break
            if message.type in messages.IMAGE_TYPES:
                progress()
        complete = True
    finally:
        recorder.close(complete=complete)


def _require_same(drive: Drive, rig: Rig | None, geometry: str) -> None:
    if (had := drive.rig) is None:
        return
    same_rig = rig is None or rig_to_dict(fit_rig(rig, *had.camera.size)) == rig_to_dict(had)
    if not same_rig or geometry != drive.info["geometry"]:
        option = "geometry" if same_rig else "rig"
        raise DepthrigError(
            f"this recording is already drive {drive.id}, with another {option}; "
            f"change it with 'depthrig label --drive {drive.id} --{option} ...'"
        )
