"""The `depthrig` command. Only the chosen verb's module is imported, so `--help` answers at once.

A verb's module has `add_arguments(parser)` and `run(args) -> int | None`.
"""

import argparse
import importlib
import logging
import signal
import sys
from collections.abc import Sequence

from depthrig.core.environment import configure_libraries
from depthrig.core.errors import DepthrigError

VERBS = {
    "doctor": "check the rig before a drive",
    "calibrate": "solve the lens or the camera-to-LiDAR transform",
    "ingest": "turn a recording into image and depth pairs",
    "label": "rebuild the pairs from the raw logs, with the best labels",
    "check": "verify a dataset",
    "report": "write a dataset's summary as one HTML page",
    "move": "move a drive's pairs to another city",
    "withdraw": "keep frames out of training, exports and contributions",
    "pack": "make a contribution",
    "merge": "add a contribution to a dataset",
    "export": "write a dataset or a drive in another format",
    "train": "train a depth network",
    "evaluate": "score a model or a folder of predictions",
    "convert": "export a checkpoint for the inference node",
    "predict": "turn images into depth",
    "simulate": "make a simulated drive or calibration captures",
}


def _version() -> str:
    from importlib.metadata import version

    return f"depthrig {version('depthrig')}"


def main(argv: Sequence[str] | None = None) -> int:
    configure_libraries()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="depthrig", description="Image and depth pairs from a camera and a LiDAR."
    )
    parser.add_argument("--version", action="version", version=_version() if "--version" in words else "")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for verb, summary in VERBS.items():
        subparser = verbs.add_parser(verb, help=summary, description=summary.capitalize() + ".")
        if words[:1] == [verb]:
            module = importlib.import_module(f"depthrig.cli.{verb}")
            module.add_arguments(subparser)
    args = parser.parse_args(words)
    if argv is None:  # `kill` winds a command down as Ctrl-C does
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="depthrig: %(message)s")
    try:
        return module.run(args) or 0
    except (DepthrigError, OSError) as error:
        print(f"depthrig {args.verb}: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"depthrig {args.verb}: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"depthrig {args.verb}: interrupted", file=sys.stderr)
        return 130
