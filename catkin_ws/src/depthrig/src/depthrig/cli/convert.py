"""`depthrig convert`."""

import argparse
from dataclasses import replace
from pathlib import Path

from depthrig.core.errors import DepthrigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, help="a model.safetensors, or a state dict from the report's code"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="gets model.onnx and model.safetensors"
    )
    parser.add_argument(
        "--focal", type=float, metavar="PX", help="of the images that it was trained on; 721.5 for KITTI"
    )


def run(args: argparse.Namespace) -> None:
    from depthrig.learn.runtime import require_torch
    from depthrig.learn.spec import CHECKPOINT_NAME, EXPORT_NAME

    require_torch("converting")
    from depthrig.learn.checkpoint import load_checkpoint, save_checkpoint
    from depthrig.learn.export import export

    if any((args.out / name).exists() for name in (CHECKPOINT_NAME, EXPORT_NAME)):
        raise DepthrigError(f"{args.out} already holds a model; choose another --out")
    network = load_checkpoint(args.checkpoint)
    if args.focal is not None:
        network.spec = replace(network.spec, geometry=replace(network.spec.geometry, focal_px=args.focal))
    if network.spec.geometry.focal_px is None:
        raise DepthrigError(
            f"{args.checkpoint} has no focal length, on which metres depend: give --focal (KITTI: 721.5)"
        )
    args.out.mkdir(parents=True, exist_ok=True)
    export(network, args.out / EXPORT_NAME)
    save_checkpoint(args.out / CHECKPOINT_NAME, network)
    print(f"The model is in {args.out}")
