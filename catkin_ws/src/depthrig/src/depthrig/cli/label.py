"""`depthrig label`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the dataset")
    parser.add_argument("--drive", metavar="ID", help="only this drive")
    parser.add_argument("--rig", type=Path, help="for drives that have none; with --drive, replaces its rig")
    parser.add_argument("--geometry", choices=("paper", "full"), help="default: each drive's own")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from depthrig.dataset.drive import open_drives
    from depthrig.formats.rawlog import log_files
    from depthrig.formats.rig import load_rig
    from depthrig.pipeline.relabel import relabel

    given = args.rig and load_rig(args.rig)
    for drive in open_drives(args.data, args.drive):
        rig = (args.drive and given) or drive.rig or given
        if rig and log_files(drive.log_folder):
            with tqdm(total=drive.info["counts"]["logged"], unit="frame", disable=None) as bar:
                relabel(drive, rig, args.geometry or drive.info["geometry"], bar.update)
