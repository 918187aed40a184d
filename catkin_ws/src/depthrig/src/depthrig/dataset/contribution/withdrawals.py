"""Which frames their contributors have withdrawn, by each drive's uid.

A contribution lists them for all of its author's drives, packed or not. A dataset keeps every list that it
has merged, so the order in which contributions arrive does not matter.
"""

import json
from pathlib import Path

from depthrig.core.errors import DepthrigError
from depthrig.dataset.drive import INFO_LIMIT_BYTES, Drive
from depthrig.dataset.index import read_table
from depthrig.formats.files import read_json
from depthrig.formats.layout import DRIVES

WITHDRAWALS = f"{DRIVES}/withdrawn.json"

Withdrawals = dict[str, set[int]]


def own_withdrawals(drives: list[Drive]) -> Withdrawals:
    """Frames that have since lost their pair count too: an earlier contribution may hold it."""
    tables = ((drive, read_table(drive.index_path)) for drive in drives if "contribution" not in drive.info)
    return {
        drive.info["uid"]: set(table["frame"][table["withdrawn"] > 0].tolist()) for drive, table in tables
    }


def format_withdrawals(withdrawals: Withdrawals) -> str:
    return json.dumps({uid: sorted(frames) for uid, frames in sorted(withdrawals.items()) if frames}) + "\n"


def read_withdrawals(root: Path) -> Withdrawals:
    if not (path := root / WITHDRAWALS).exists():
        return {}
    try:
        listed = read_json(path, INFO_LIMIT_BYTES)
        return {uid: set(map(int, frames)) for uid, frames in listed.items()}
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise DepthrigError(f"{path} is damaged: it does not list each drive's frames") from None
