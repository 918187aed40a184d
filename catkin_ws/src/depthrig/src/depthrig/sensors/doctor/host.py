"""Checks on the computer: calibration, clock and disk."""

import ctypes
import os
import shutil
import tempfile
import time
from pathlib import Path

from depthrig.core.errors import DepthrigError
from depthrig.formats.layout import NOT_MOUNTED, drive_folders
from depthrig.formats.rig import fit_rig, load_rig
from depthrig.sensors.health import Health, Level, judge

DRIVE_BYTES_PER_S = 17e6  # ten pairs and their raw data

_TRIAL_BLOCK_BYTES, _TRIAL_BLOCKS, _TRIAL_S = 8 << 20, 16, 3.0
_CLOCK_UNSYNCHRONISED = 5  # adjtimex's TIME_ERROR


def check_calibration(path: Path, size: tuple[int, int] | None) -> Health:
    """`size` is that of the camera's images, if it gave any."""
    if not path.exists():
        remedy = "only the raw log will be kept; see docs/calibration.md, or give --rig"
        return Health(Level.WARN, f"there is no {path}: {remedy}")
    try:
        rig = load_rig(path)
        if size:
            fit_rig(rig, *size)
    except (DepthrigError, OSError) as error:
        return Health(Level.ERROR, str(error))
    return Health(Level.OK, str(path))


def check_clock(out: Path) -> Health:
    """A computer with a flat clock battery starts in the past, behind its own files."""
    now = time.time()
    newest = max(path.stat().st_mtime for path in (Path(__file__), *drive_folders(out)))
    unsynchronised = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _CLOCK_UNSYNCHRONISED
    remedy = "go online and run 'timedatectl set-ntp true'"
    return judge(
        time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now)),
        error=now < newest - 3600 and f"that is before files on this computer were written; {remedy}",
        warning=unsynchronised and f"not synchronised, so pairs may be named by a wrong time; {remedy}",
    )


def check_disk(out: Path) -> dict[str, Health]:
    folder = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    if (folder / NOT_MOUNTED).exists():
        return {"disk": Health(Level.ERROR, f"nothing is mounted on {folder}: plug the data disk in")}
    minutes = shutil.disk_usage(folder).free / DRIVE_BYTES_PER_S / 60
    remedy = "make room, or use a larger disk (scripts/setup-disk)"
    space = judge(f"{minutes:,.0f} minutes", error=minutes < 5 and remedy, warning=minutes < 60 and remedy)
    try:
        speed = write_speed(folder)
    except OSError as error:
        remedy = f"cannot write in {folder} ({error.strerror}): check its owner and its free space"
        return {"disk speed": Health(Level.ERROR, remedy), "disk space": space}
    remedy = f"a drive writes {DRIVE_BYTES_PER_S / 1e6:.0f} MB/s; use an SSD, inside or on USB 3"
    too_slow, marginal = (speed < factor * DRIVE_BYTES_PER_S and remedy for factor in (1.2, 2.5))
    return {"disk speed": judge(f"{speed / 1e6:,.0f} MB/s", too_slow, marginal), "disk space": space}


def write_speed(folder: Path) -> float:
    """Bytes a second, synced as often as the collector syncs."""
    block, written = os.urandom(_TRIAL_BLOCK_BYTES), 0
    with tempfile.TemporaryFile(dir=folder) as file:
        started = time.monotonic()
        while written < _TRIAL_BLOCKS * len(block) and time.monotonic() - started < _TRIAL_S:
            written += file.write(block)
            file.flush()
            os.fsync(file.fileno())
        return written / (time.monotonic() - started)
