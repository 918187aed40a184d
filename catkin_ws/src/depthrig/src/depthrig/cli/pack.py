"""`depthrig pack`"""

import argparse
from pathlib import Path

from depthrig.cli.selection import add_selection
from depthrig.core.errors import DepthrigError
from depthrig.dataset.contribution.papers import DEFAULT_LICENCE, LICENCES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the tar to write")
    parser.add_argument("--force", action="store_true", help="replace FILE and its review sheet")
    parser.add_argument("--author", default="", metavar="NAME", help="whom to credit (default: anonymous)")
    parser.add_argument(
        "--licence", "--license", choices=LICENCES, default=DEFAULT_LICENCE, help="default: %(default)s"
    )
    parser.add_argument("--hard", action="store_true", help="only frames that the inference node marked")
    parser.add_argument("--simulated", action="store_true", help="allow simulated drives")
    parser.add_argument(
        "--keep-positions", action="store_true", help="share each frame's latitude and longitude"
    )
    parser.add_argument("--no-blur", action="store_true", help="share faces and number plates as they are")


def run(args: argparse.Namespace) -> None:
    from depthrig.dataset.contribution.pack import PackConfig, pack
    from depthrig.dataset.quality import describe

    if args.out.is_dir():
        raise DepthrigError(
            f"{args.out} is a folder; --out names the tar, such as {args.out / 'contribution.tar'}"
        )
    if args.out.exists() and not args.force:
        raise DepthrigError(f"{args.out} exists; give --force to replace it")
    config = PackConfig(
        cities=args.city,
        drives=args.drive,
        keep_poor=args.keep_poor,
        only_hard=args.hard,
        simulated=args.simulated,
        blur=not args.no_blur,
        positions=args.keep_positions,
        licence=args.licence,
        author=args.author,
    )
    packed = pack(args.data, args.out, config)
    print(f"{args.out}: {packed.pairs:,} pairs under {args.licence}, {describe(packed.left_out)}")
    if packed.withdrawn:
        print(f"It withdraws {packed.withdrawn:,} frames from any dataset that merges it.")
    if not packed.review:
        return
    regions = ", ".join(f"{count:,} {kind}" for kind, count in packed.blurred.items())
    print("NOT BLURRED" if args.no_blur else f"Regions blurred: {regions}. Detectors miss some.")
    print(f"Look through {packed.review} before you share it.")
