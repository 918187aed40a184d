"""`depthrig calibrate`: solve from folders of captures, exchange files with other tools, print the board."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthrig.core.errors import DepthrigError

if TYPE_CHECKING:
    from depthrig.calibrate.views import View

_MODELS = {
    "auto": "auto",
    "pinhole": "plumb_bob",
    "plumb_bob": "plumb_bob",
    "fisheye": "equidistant",
    "equidistant": "equidistant",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")

    def step(name: str, action: Any, summary: str, out: str) -> argparse.ArgumentParser:
        subparser = steps.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        subparser.add_argument("--out", type=Path, required=True, help=out)
        subparser.set_defaults(step=action)
        return subparser

    result = "the YAML file to write; the report goes beside it, and an earlier file is kept"
    lens = step("intrinsics", _intrinsics, "solve the lens from close images of the board", result)
    lens.add_argument("folder", type=Path, help="holds the images, or has them in lens/ or images/")
    lens.add_argument("--model", choices=_MODELS, default="auto", help="default: pinhole or fisheye, by fit")

    rig = step("extrinsics", _extrinsics, "solve the transform from the LiDAR to the camera", result)
    rig.add_argument("folder", type=Path, help="holds images/ and pcds/, with matching names")
    rig.add_argument("--camera", type=Path, help="the lens; default: FOLDER's intrinsic and distortion")

    board = step("board", _board, "write a board to print", "the PDF file to write")
    for each in (lens, rig, board):
        each.add_argument("--board", default="7x5", help="inner corners across and down (default: 7x5)")
        each.add_argument("--square", type=float, default=0.08, help="side in metres (default: 0.08)")

    tools = "ACSC, camera_info, Kalibr, KITTI, livox_camera_calib or direct_visual_lidar_calibration"
    other = step("import", _import, f"convert a calibration from {tools}", "the YAML file to write")
    other.add_argument("source", type=Path, help="the tool's file or folder")
    other.add_argument("--camera", type=Path, help="the lens, for a source that holds only a transform")
    other.add_argument("--index", type=int, help="which camera (default: Kalibr's 0, KITTI's 2)")

    acsc = step("export", _export, "write a rig as ACSC's three text files", "the folder to write")
    acsc.add_argument("rig", type=Path, help="a rig.yaml")


def run(args: argparse.Namespace) -> None:
    args.step(args)


@contextmanager
def _verdicts(views: list["View"]) -> Iterator[None]:
    """Name the rejected views, whether the solver succeeds or refuses."""
    try:
        yield
    finally:
        for view in views:
            if view.reason:
                print(f"Rejected {view.name}: {view.reason}")


def _print(figures: dict[str, str], lines: list[str]) -> None:
    print(*(f"{name + ':':19}{value}" for name, value in figures.items()), *lines, sep="\n")


def _intrinsics(args: argparse.Namespace) -> None:
    from depthrig.calibrate import folder, report
    from depthrig.calibrate.board import Board
    from depthrig.calibrate.results import save_result
    from depthrig.calibrate.views import lens_from_views

    board = Board.parse(args.board, args.square)
    views = folder.read_lens_views(folder.list_lens_captures(args.folder), board)
    with _verdicts(views):
        camera, evidence = lens_from_views(views, board, _MODELS[args.model])
    page = report.report_page(report.lens_section(views, camera, evidence))
    lines = save_result(args.out, camera, page, evidence={"lens": evidence})
    _print(report.summary(evidence) | {"Lens": report.describe_lens(camera)}, lines)


def _extrinsics(args: argparse.Namespace) -> None:
    from depthrig.calibrate import folder, report
    from depthrig.calibrate.board import Board
    from depthrig.calibrate.results import earlier_evidence, save_result
    from depthrig.calibrate.views import extrinsic_from_views
    from depthrig.core.camera import Rig
    from depthrig.formats.rig_exchange import import_camera

    board = Board.parse(args.board, args.square)
    captures, lens = folder.list_captures(args.folder), args.camera or folder.lens_file(args.folder)
    views, camera = folder.read_views(captures, import_camera(lens), board)
    with _verdicts(views):
        camera_from_lidar, evidence = extrinsic_from_views(views, camera, board)
    rig = Rig(camera, camera_from_lidar)
    page = report.report_page(report.extrinsic_section(views, rig, evidence))
    lines = save_result(
        args.out, rig, page, evidence=earlier_evidence(lens, camera) | {"extrinsic": evidence}
    )
    _print(report.summary(evidence) | {"Mounting": report.describe_mounting(rig)}, lines)


def _board(args: argparse.Namespace) -> None:
    from depthrig.calibrate.board import Board
    from depthrig.calibrate.printable import board_pdf, page_size_m
    from depthrig.formats.files import write_atomic
    from depthrig.formats.rig_exchange import make_way

    board = Board.parse(args.board, args.square)
    if args.out.suffix.lower() != ".pdf":
        raise DepthrigError(f"the board is a PDF, so {args.out} should end in .pdf")
    make_way(args.out)
    write_atomic(args.out, board_pdf(board))
    print("Wrote {}: {:.0f} x {:.0f} mm. Print it at 100%.".format(args.out, *1000 * page_size_m(board)))


def _import(args: argparse.Namespace) -> None:
    from depthrig.calibrate import report
    from depthrig.calibrate.results import earlier_evidence, save_result
    from depthrig.formats.rig import make_rig
    from depthrig.formats.rig_exchange import import_calibration, import_camera

    found = import_calibration(args.source, args.index)
    camera = import_camera(args.camera) if args.camera else found.camera
    if camera is None:
        raise DepthrigError(f"{args.source} holds a transform but no lens; give the lens with --camera")
    figures = {"Read": found.kind, "Lens": report.describe_lens(camera)}
    evidence = earlier_evidence(args.source, camera, found.camera_from_lidar)
    evidence |= earlier_evidence(args.camera, camera) if args.camera else {}
    if found.camera_from_lidar is None:
        figures["Mounting"] = "not in this file; solve it with 'depthrig calibrate extrinsics'"
        _print(figures, save_result(args.out, camera, evidence=evidence))
    else:
        rig = make_rig(camera, found.camera_from_lidar, args.source, evidence)
        figures["Mounting"] = report.describe_mounting(rig)
        _print(figures, save_result(args.out, rig, evidence=evidence))


def _export(args: argparse.Namespace) -> None:
    from depthrig.formats.rig import load_rig
    from depthrig.formats.rig_exchange import save_acsc

    save_acsc(args.out, load_rig(args.rig))
    print(f"Wrote intrinsic, distortion and parameter/extrinsic in {args.out}")
