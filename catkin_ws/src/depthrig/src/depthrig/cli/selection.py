"""The options with which `pack` and `export` choose pairs."""

import argparse
from pathlib import Path


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset's folder")
    parser.add_argument("--city", action="append", metavar="NAME", help="only this city; may be repeated")
    parser.add_argument("--drive", action="append", metavar="ID", help="only this drive; may be repeated")
    parser.add_argument("--keep-poor", action="store_true", help="keep poor and repeated frames too")
