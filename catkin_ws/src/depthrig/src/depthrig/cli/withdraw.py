"""`depthrig withdraw`"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset's folder")
    parser.add_argument(
        "frames", nargs="+", metavar="FRAME", help="a pair's name, one of its files, or FIRST..LAST"
    )
    parser.add_argument("--undo", action="store_true", help="take the frames back into use")


def run(args: argparse.Namespace) -> None:
    from depthrig.dataset.edit import parse_span, withdraw

    count = withdraw(args.data, [parse_span(word) for word in args.frames], args.undo)
    print(f"{count:,} pairs " + ("restored" if args.undo else "withdrawn; their files are kept"))
