"""`depthrig train`."""

import argparse
import re
from dataclasses import fields
from pathlib import Path

from depthrig.core.errors import DepthrigError
from depthrig.learn.recipe import DEPTH_LOSSES, NORMAL_LOSSES, Recipe, split_commas
from depthrig.learn.spec import PRESETS

STUDY_EPOCHS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a dataset, KITTI's depth benchmark, or the lists' folder")
    parser.add_argument(
        "--out", type=Path, required=True, help="the run's folder; an unfinished run is resumed"
    )
    parser.add_argument(
        "--study", action="store_true", help="train on 1, 2, ... N cities and plot the test error"
    )
    model = parser.add_argument_group("model").add_argument
    model("--preset", choices=PRESETS, help="default: pixelbins; light suits a car's CPU")
    model(
        "--encoder",
        metavar="NAME",
        help="a timm EfficientNet on the hub or in a folder, or 'none' for random weights",
    )
    model("--init", metavar="CHECKPOINT", help="start from these weights, or from a run's")
    model("--size", type=_size, metavar="WxH", help="the model's input (default: 704x352)")
    model(
        "--normals",
        nargs="?",
        const="angular",
        choices=NORMAL_LOSSES,
        help="add a normal head with this loss",
    )
    model("--boundaries", action="store_true", help="add an occlusion boundary head")
    data = parser.add_argument_group("data").add_argument
    data("--cities", nargs="+", metavar="CITY", help="train on these (default: all but the test city)")
    data("--test-city", metavar="CITY", help="held out, or 'none' (default: berkeley, or else the smallest)")
    data("--train-list", metavar="FILE", help="in place of cities: lines of IMAGE [DEPTH] [FOCAL]")
    data("--val-list", metavar="FILE", help="in place of --validation")
    data("--test-list", metavar="FILE", help="held out, and scored at the end")
    data("--validation", type=float, metavar="SHARE", help="of each training drive (default: 0.1)")
    data("--keep-poor", action="store_true", help="also use blurred, repeated and other poor frames")
    data("--kitti-raw", type=Path, metavar="DIR", help="KITTI's raw days, if they are not under DATA")
    recipe = parser.add_argument_group("recipe").add_argument
    recipe("--loss", dest="losses", nargs="+", metavar="TERM[:FACTOR]", help=f"of {', '.join(DEPTH_LOSSES)}")
    recipe("--hard-weight", type=float, help="on hard boundary pixels; 1 is plain HED (default: 4)")
    recipe("--epochs", type=int, help=f"default: {Recipe.epochs}, or {STUDY_EPOCHS} in a study")
    recipe("--steps", type=int, help="in place of --epochs")
    recipe("--batch", type=int, help="over all processes (default: 16)")
    recipe("--learning-rate", type=float, help="the peak (default: 2e-4; 2e-3 for the light presets)")
    recipe("--weight-decay", type=float, help="default: 0.01")
    recipe("--seed", type=int)
    machine = parser.add_argument_group("machine").add_argument
    machine("--device", choices=("auto", "cpu", "cuda"), default="auto")
    machine("--workers", type=int, choices=range(65), metavar="N", default=0, help="threads that load pairs")
    machine(
        "--save-seconds",
        type=float,
        default=300,
        metavar="S",
        help="the most that a kill loses (default: 300)",
    )
    machine("--compile", action=argparse.BooleanOptionalAction, help="default: on a GPU, from 5,000 steps")


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX\u00d7,]\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError("give width and height, as in 704x352")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace) -> None:
    from depthrig.learn.runtime import require_torch

    given = {
        field.name: value for field in fields(Recipe) if (value := getattr(args, field.name)) is not None
    }
    for name in given.keys() & {"cities", "losses"}:
        given[name] = tuple(split_commas(given[name]))
    if args.study:
        given.setdefault("epochs", STUDY_EPOCHS)
    recipe = Recipe(**given)
    if args.study and recipe.train_list:
        raise DepthrigError("--study adds one city at a time, so it takes no --train-list")
    require_torch("training")

    from depthrig.learn.distributed import process_group, rank_and_world
    from depthrig.learn.evaluation import format_table
    from depthrig.learn.frames import find_frames
    from depthrig.learn.lists import Lists
    from depthrig.learn.network import choose_device
    from depthrig.learn.training import Machine, Run

    if recipe.train_list:
        listed = Lists(args.data, args.kitti_raw, keep_poor=args.keep_poor).split(recipe)
        frames = [frame for part in listed.values() for frame in part]
    else:
        listed, frames = None, find_frames(args.data, args.kitti_raw, keep_poor=args.keep_poor)
    machine = Machine(choose_device(args.device), args.workers, args.save_seconds, args.compile)
    with process_group(machine.device):
        if args.study:
            from depthrig.learn.study import run_study

            points = run_study(frames, args.out, recipe, machine)
            lines = [
                f"{p['pairs']:>9,} pairs: AbsRel {p['abs_rel']:.4f} (+{p['cities'][-1]})" for p in points
            ]
            lines.append(f"The plot is {args.out / 'study.png'}")
        else:
            test = Run(frames, args.out, recipe, machine, listed).complete()["test"]
            lines = [f"The test, by the {test['protocol']} protocol:", format_table(test)] if test else []
            lines.append(f"The model is in {args.out}")
        if rank_and_world()[0] == 0:
            print("\n".join(lines))
