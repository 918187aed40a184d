"""`depthrig check`"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset's folder")
    parser.add_argument(
        "--scores", type=Path, metavar="CSV", help="write every pair's figures and faults here"
    )


def run(args: argparse.Namespace) -> int:
    from depthrig.dataset import quality
    from depthrig.dataset.check import check, write_scores

    found = check(args.data)
    for line in *found.notes, *found.problems:
        print(line)
    good, left_out = quality.choose(found.frames)
    if args.scores:
        write_scores(found.frames, args.scores)
    size = f"{len(found.frames):,} pairs in {len(found.frames.drives)} drive(s)"
    print(f"{size}: {len(good):,} good, {quality.describe(left_out)}")
    verdict = f"NOT WHOLE: {len(found.problems):,} problem(s)" if found.problems else "whole"
    verdict += f", not counting {len(found.busy)} drive(s) being written" if found.busy else ""
    print(f"{args.data} is {verdict}; {found.bytes_read / 1e6:,.0f} MB read")
    return 1 if found.problems else 0
