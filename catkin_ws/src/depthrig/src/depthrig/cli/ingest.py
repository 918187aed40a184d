"""`depthrig ingest`."""

import argparse
import sys
from pathlib import Path

from depthrig.core.errors import DepthrigError

ROLES = ("image", "lidar", "imu", "fix")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="a ROS 1 or ROS 2 bag, an MCAP file, an LVX file, a packet capture, a KITTI raw drive "
        "or one of the report's city folders",
    )
    parser.add_argument("--city", default="", metavar="NAME", help="default: unsorted")
    parser.add_argument("--cities", type=Path, metavar="FOLDER", help="GeoJSON city limits, to sort by GPS")
    parser.add_argument("--out", type=Path, default=Path("data"), metavar="DATA", help="default: data")
    parser.add_argument("--rig", type=Path, help="a rig.yaml or an ACSC folder; KITTI brings its own")
    parser.add_argument("--geometry", choices=("paper", "full"), default="paper", help="default: paper")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="for LVX and captures; named by time")
    parser.add_argument(
        "--lidar-start", metavar="TIME", help="for an unsynchronised LVX: its first point's Unix time"
    )
    for role in ROLES:
        parser.add_argument(f"--{role}-topic", metavar="TOPIC", help="needed only if there are several")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from depthrig.dataset.cities import CitySorter, load_limits
    from depthrig.formats.layout import city_slug
    from depthrig.formats.rig import load_rig
    from depthrig.pipeline.health import summary
    from depthrig.pipeline.ingest import ingest, open_sources

    city, rig = city_slug(args.city), args.rig and load_rig(args.rig)
    topics = {role: getattr(args, f"{role}_topic") for role in ROLES}
    limits = args.cities and load_limits(args.cities)
    for source in open_sources(args.source, topics, _ask, args.images, args.lidar_start):
        sorter = CitySorter(limits, city) if limits else None
        with tqdm(total=source.count, unit="frame", desc=source.name, leave=False, disable=None) as bar:
            drive = ingest(source, args.out, city, rig, args.geometry, bar.update, sorter)
        where = args.out if sorter else args.out / drive.info["city"]
        print(f"{summary(drive.info['counts'])} in {where} (drive {drive.id})")
        if drive.info.get("clock", {}).get("per_point_time") is False:
            print("  its clouds have no per-point time, so motion within a sweep is not corrected")
        if drive.rig is None:
            print(
                f"WARNING: no calibration was given, so only the raw log is kept; "
                f"make the pairs with 'depthrig label {args.out} --rig RIG'",
                file=sys.stderr,
            )


def _ask(role: str, names: list[str]) -> str:
    if sys.stdin and sys.stdin.isatty():
        print(*(f"  {number}. {name}" for number, name in enumerate(names, 1)), sep="\n")
        answer = input(f"Which {role} topic? ").strip()
        if answer in names or (answer.isdecimal() and 1 <= int(answer) <= len(names)):
            return answer if answer in names else names[int(answer) - 1]
    raise DepthrigError(
        f"there are several {role} topics ({', '.join(names)}); choose one with --{role}-topic"
    )
