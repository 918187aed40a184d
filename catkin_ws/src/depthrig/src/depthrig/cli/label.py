"""`depthrig label`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from depthrig.core.errors import DepthrigError

if TYPE_CHECKING:
    from depthrig.pipeline.relabel import Outcome


_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset")
    parser.add_argument("--drive", metavar="ID", help="only this drive")
    parser.add_argument("--rig", type=Path, help="for drives that have none; with --drive, replaces its rig")
    parser.add_argument("--geometry", choices=("paper", "full"), help="default: each drive's own")
    parser.add_argument("--surfaces", action="store_true", help="add normals and occlusion boundaries")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, metavar="N", help="cores to use; default: all")
    where.add_argument("--scheduler", metavar="ADDRESS", help="work on this Dask cluster, as tcp://HOST:8786")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from depthrig.dataset.drive import open_drives
    from depthrig.formats.rawlog import log_files
    from depthrig.formats.rig import load_rig
    from depthrig.pipeline.relabel import relabel
    from depthrig.pipeline.workers import cluster_workers, local_workers

    if args.jobs is not None and args.jobs < 1:
        raise DepthrigError(f"--jobs must be at least 1, not {args.jobs}")
    given, drives, failed = args.rig and load_rig(args.rig), open_drives(args.data, args.drive), False

    with cluster_workers(args.scheduler) if args.scheduler else local_workers(args.jobs) as workers:
        for drive in drives:
            if not log_files(drive.log_folder):
                refused = bool(given and args.drive) or args.geometry not in (None, drive.info["geometry"])
                cost = ", so its rig and geometry cannot change" if refused else ""
                print(f"{drive.id}: left as it is, since it has no raw log{cost}")
                failed |= refused
                continue
            rig = given if args.drive or drive.rig is None else None
            if given and not rig:
                print(f"{drive.id}: keeps its own rig; to replace that, add --drive {drive.id}")
            try:
                with tqdm(
                    desc=drive.id,
                    total=drive.info["counts"]["logged"],
                    bar_format=_BAR,
                    disable=None,
                    leave=False,
                ) as bar:
                    outcome = relabel(
                        drive,
                        workers,
                        rig=rig,
                        geometry=args.geometry,
                        surfaces=args.surfaces,
                        progress=bar.update,
                    )
                failed |= not _report(drive.id, outcome)
            except DepthrigError as error:  # the other drives still get their turn
                print(f"depthrig label: {error}", file=sys.stderr)
                failed = True
    return int(failed)


def _report(name: str, outcome: "Outcome") -> bool:
    """Say what was done and found. False if the drive has no pair."""
    from collections import Counter

    from depthrig.dataset.index import PAIR

    pairs, found = [row for row in outcome.rows if row.status == PAIR], outcome.findings
    lost = Counter(row.status for row in outcome.rows if row.status != PAIR)
    mean = sum(row.labels or 0 for row in pairs) / max(len(pairs), 1)
    print(f"{name}: {len(pairs)} pairs, {mean:,.0f} labels a frame")
    if lost:
        print("  no pair:", ", ".join(f"{count} {reason}" for reason, count in lost.most_common()))
    if short := sum((row.window_ms or 0) <= 100 for row in pairs):
        print(f"  {short} frames have one scan's labels at most, as the motion could not be followed there")
    for damage in outcome.damage:
        print(f"  WARNING: {damage}", file=sys.stderr)
    if outcome.not_in_log:
        print(
            f"  {outcome.not_in_log} pairs could not be rebuilt from the raw log, and were left as they were"
        )
    if found["time_offset_ms"] is None:
        print("  camera time offset: not determined, so the stamps were used as they are")
    else:
        use = "applied" if found["applied_offset_ms"] else "too small to apply"
        print(
            f"  camera time offset: {found['time_offset_ms']:+} ± {found['time_offset_sigma_ms']} ms, {use}"
        )
    if found["knocked"]:
        print(
            f"  WARNING: the rig was knocked: from about frame {found['knocked_from_frame']} the camera is "
            f"{found['misalignment_deg']} degrees off. Calibrate again, and give --drive {name} --rig NEW",
            file=sys.stderr,
        )
    elif found["misalignment_deg"] is None:
        print("  rig: not checked, as no clear match of image and LiDAR edges was found; look at an overlay")
    else:
        print(f"  rig: image and LiDAR edges line up to {found['misalignment_deg']:.2f} degrees")
    for doubt in found["doubts"]:
        span = f"{doubt['from_frame']} to {doubt['to_frame'] or 'the end'}"
        print(f"  WARNING: frames {span} are kept out of training: {doubt['why']}", file=sys.stderr)
    return bool(pairs)
