"""`depthrig predict`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE", help="images, or folders of them")
    parser.add_argument(
        "--model", type=Path, required=True, help="a run's folder, an exported model or a checkpoint"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    camera = parser.add_mutually_exclusive_group()
    camera.add_argument("--rig", type=Path, help="the calibration of raw images, which are then undistorted")
    camera.add_argument("--focal", type=float, metavar="PX", help="the focal length of undistorted images")
    parser.add_argument(
        "--layout", action="store_true", help="add the surface layout and a plane for each region"
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or intel-gpu")


def run(args: argparse.Namespace) -> None:
    from depthrig.formats.rig import load_camera
    from depthrig.learn.prediction import FilePredictor, find_images
    from depthrig.learn.runtime import open_model

    images = find_images(args.images)
    lens = load_camera(args.rig) if args.rig else None
    FilePredictor(open_model(args.model, args.device), lens, args.focal, layout=args.layout).write(
        images, args.out
    )
    print(f"Wrote the depth of {len(images):,} image{'s' * (len(images) != 1)} to {args.out}")
