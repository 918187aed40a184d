"""`depthrig evaluate`."""

import argparse
import json
from pathlib import Path

from depthrig.core.errors import DepthrigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", type=Path, help="a run's folder, an exported model or a checkpoint")
    source.add_argument(
        "--predictions", type=Path, metavar="DIR", help="depth PNGs, matched to the truth by name"
    )
    parser.add_argument(
        "--truth",
        type=Path,
        required=True,
        metavar="DIR",
        help="a dataset, KITTI's depth benchmark or, with --predictions or --list, any folder",
    )
    parser.add_argument("--protocol", choices=("todd", "kitti-garg"), default="todd", help="default: todd")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--cities", nargs="+", metavar="CITY", help="score only these")
    choice.add_argument(
        "--list", type=Path, metavar="FILE", help="or only these lines of IMAGE [DEPTH] [FOCAL]"
    )
    parser.add_argument("--keep-poor", action="store_true", help="also score a dataset's poor frames")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="draw the worst frames here")
    parser.add_argument(
        "--worst", type=int, choices=range(1001), default=10, metavar="N", help="how many (default: 10)"
    )
    parser.add_argument(
        "--kitti-raw", type=Path, metavar="DIR", help="KITTI's raw days, if not under the truth"
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or intel-gpu")


def run(args: argparse.Namespace) -> None:
    from depthrig.learn import evaluation
    from depthrig.learn.frames import find_frames, in_cities
    from depthrig.learn.lists import Lists
    from depthrig.learn.metrics import PROTOCOLS
    from depthrig.learn.recipe import split_commas
    from depthrig.learn.runtime import open_model

    lists = Lists(args.truth, args.kitti_raw, keep_poor=args.keep_poor)
    cities = split_commas(args.cities or [])
    if args.model:
        if args.list:
            frames = lists.frames(args.list)
        else:
            frames = find_frames(args.truth, args.kitti_raw, keep_poor=args.keep_poor)
        frames = in_cities(frames, cities) if cities else frames
        cases = evaluation.model_cases(open_model(args.model, args.device), frames)
    else:
        if args.list:
            truths = evaluation.listed_truths(lists, args.list)
        else:
            truths = evaluation.folder_truths(args.truth, keep_poor=args.keep_poor)
        cases = evaluation.folder_cases(args.predictions, in_cities(truths, cities) if cities else truths)
    scores = evaluation.score_cases(cases, PROTOCOLS[args.protocol])
    summary = scores.summary()
    if not summary["frames"]:
        raise DepthrigError(f"{args.truth} has no label that counts under the {args.protocol} protocol")
    if args.pictures:
        evaluation.save_worst(args.pictures, cases, scores, args.worst)
    if args.json:
        worst = [
            {"city": city, "name": name, "abs_rel": error} for city, name, error in scores.worst(args.worst)
        ]
        print(json.dumps({**summary, "protocol": args.protocol, "worst": worst}, indent=1))
    else:
        print(f"Protocol {args.protocol}\n{evaluation.format_table(summary)}")
