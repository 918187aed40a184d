"""`depthrig merge`"""

import argparse
from pathlib import Path

from depthrig.core.errors import DepthrigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a contribution made by `depthrig pack`")
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="the dataset's folder; made if it is not there"
    )


def run(args: argparse.Namespace) -> None:
    from depthrig.dataset.contribution.merge import merge

    if not args.file.is_file():
        raise DepthrigError(f"{args.file} is not a file; the order is `depthrig merge FILE DATA`")
    merged = merge(args.file, args.data)
    print(f"{args.data}: {merged.added:,} pairs added, {merged.present:,} already there")
    if merged.renamed:
        print(f"{merged.renamed:,} names were taken, so those pairs have the next free nanosecond")
    if merged.withdrawn:
        print(f"{merged.withdrawn:,} pairs are now withdrawn, as their contributor asks")
