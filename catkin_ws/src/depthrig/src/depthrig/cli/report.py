"""`depthrig report`"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset's folder")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: DATA/report.html")


def run(args: argparse.Namespace) -> None:
    from depthrig.dataset.report import report
    from depthrig.formats.files import write_atomic

    out, page = args.out or args.data / "report.html", report(args.data)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(out, page)
    print(f"wrote {out}")
