"""`depthrig export`"""

import argparse
from pathlib import Path

from depthrig.cli.selection import add_selection
from depthrig.core.errors import DepthrigError

RECORDINGS = ("bag", "mcap")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--out", type=Path, required=True, help="a new folder, or a new .bag or .mcap file")
    parser.add_argument(
        "--format", choices=("kitti", "webdataset", *RECORDINGS), help="default: by --out's ending"
    )


def run(args: argparse.Namespace) -> None:
    from depthrig.dataset import quality
    from depthrig.dataset.export.kitti import export_kitti
    from depthrig.dataset.export.licences import licences
    from depthrig.dataset.export.playback import playback
    from depthrig.dataset.export.shards import export_shards
    from depthrig.dataset.frames import Frames
    from depthrig.dataset.splits import split_pairs
    from depthrig.formats.bag_writer import write_bag, write_mcap

    kind = args.format or args.out.suffix[1:].lower()
    if not args.format and kind not in RECORDINGS:
        raise DepthrigError(
            "give --format kitti or --format webdataset, or an --out that ends in .bag or .mcap"
        )
    everything = Frames.open(args.data)
    # A recording is for watching, so its stops and poor frames stay in.
    frames, left_out = quality.choose(everything, args.city, args.drive, args.keep_poor or kind in RECORDINGS)
    if not frames:
        raise DepthrigError(f"there is no pair to export: {quality.describe(left_out)}")
    written = len(frames)
    if kind in RECORDINGS:
        drives = sorted({frames.drives[number].id for number in frames.owner})
        if len(drives) > 1:
            raise DepthrigError(
                f"a recording holds one drive; choose with --drive: {', '.join(drives[-20:])}"
            )
        (write_bag if kind == "bag" else write_mcap)(args.out, playback(frames))
        for path in licences(frames):
            print(f"This drive was contributed. If you pass the recording on, include {path}")
    else:
        parts = split_pairs(everything, frames)
        written = sum(map(len, parts.values()))
        left_out["between the splits"] = len(frames) - written
        (export_kitti if kind == "kitti" else export_shards)(frames, parts, args.out)
    print(f"{args.out}: {written:,} pairs, {quality.describe(left_out)}")
    print("An export blurs nothing. To publish one, export from a dataset merged from `depthrig pack`.")
