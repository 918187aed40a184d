"""`depthrig move`"""

import argparse
from pathlib import Path

from depthrig.core.errors import DepthrigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset's folder")
    parser.add_argument("--drive", metavar="ID", help="only this drive, a folder of DATA/drives")
    parser.add_argument("--from", dest="source", metavar="CITY", help="only the pairs now in this city")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--city", metavar="NAME", help="where they go")
    target.add_argument(
        "--cities", type=Path, metavar="FOLDER", help="sort by position, with these GeoJSON limits"
    )


def run(args: argparse.Namespace) -> None:
    from collections import Counter

    from depthrig.dataset.cities import load_limits
    from depthrig.dataset.drive import open_drives
    from depthrig.dataset.edit import move
    from depthrig.formats.layout import city_slug

    drives = open_drives(args.data, args.drive)
    source = args.source and city_slug(args.source)
    if source:
        drives = [drive for drive in drives if any(row.city == source for row in drive.rows())]
        if not drives:
            raise DepthrigError(f"there is no frame in {source} to move")
    elif len(drives) > 1 and not args.cities:
        raise DepthrigError(
            f"say what to move, with --from CITY or --drive: {', '.join(d.id for d in drives[-20:])}"
        )
    target = load_limits(args.cities) if args.cities else city_slug(args.city)
    moved = sum((move(drive, target, source) for drive in drives), Counter[str]())
    print("moved " + (", ".join(f"{count:,} pairs to {city}" for city, count in moved.items()) or "no pairs"))
