"""KITTI's depth layout, with the split lists that BTS, AdaBins and their descendants read."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from depthrig.core.camera import Camera
from depthrig.dataset.each import each_pair
from depthrig.dataset.export.licences import copy_licences
from depthrig.dataset.frames import Frames, pair_view, read_files
from depthrig.formats.output import new_output

LABEL_FOLDERS = {"depth": "groundtruth", "normal": "normal", "boundary": "boundary"}
SIMULATED = "SIMULATED"  # a file, so that a model trained on the export is marked as simulated too


def export_kitti(frames: Frames, parts: dict[str, np.ndarray], out: Path) -> None:
    """`raw/` holds the images and calibrations, `data_depth_annotated/` the labels."""
    with new_output(out) as root:
        folders = _drive_folders(frames, root / "raw")
        copy_licences(frames, root)
        if any(drive.simulated for drive in frames.drives if drive.id in folders):
            (root / SIMULATED).write_text(
                "These pairs come from depthrig's simulator, not from real roads.\n"
            )
        numbers: Counter[str] = Counter()
        origins = [("image", "drive", "city", "name")]
        for part, positions in parts.items():
            lines = []
            for drive, row, files in each_pair(frames.take(positions), read_files):
                folder = folders[drive.id]
                name = f"{numbers[drive.id]:010}.png"
                numbers[drive.id] += 1
                image = f"{folder}/image_02/data/{name}"
                labels = f"{part}/{folder.name}/proj_depth/{{}}/image_02/{name}"
                _write(root / "raw" / image, files.pop("image"))
                for kind, content in files.items():
                    _write(root / "data_depth_annotated" / labels.format(LABEL_FOLDERS[kind]), content)
                with (root / "raw" / folder / "image_02" / "timestamps.txt").open("a") as times:
                    times.write(
                        str(np.datetime64(row.time_ns or row.stamp_ns, "ns")).replace("T", " ") + "\n"
                    )
                lines.append(f"{image} {labels.format('groundtruth')} {pair_view(drive).focal[0]:.4f}\n")
                origins.append((image, drive.id, row.city, str(row.name)))
            (root / f"{part}_files_with_gt.txt").write_text("".join(lines))
        with (root / "frames.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(origins)


def is_simulated(export: Path) -> bool:
    return (export / SIMULATED).exists()


def _drive_folders(frames: Frames, raw: Path) -> dict[str, Path]:
    """Each drive's folder. KITTI has one calibration a date, so another view takes the next date."""
    calibrations: dict[str, str] = {}
    folders: dict[str, Path] = {}
    for position in np.unique(frames.owner, return_index=True)[1]:
        drive, row = frames[position]
        text, day = _calibration(pair_view(drive)), np.datetime64(row.stamp_ns, "ns").astype("datetime64[D]")
        while calibrations.setdefault(date := str(day).replace("-", "_"), text) != text:
            day += 1
        _write(raw / date / "calib_cam_to_cam.txt", text.encode())
        folders[drive.id] = Path(date, f"{date}_drive_{len(folders) + 1:04}_sync")
    return folders


def _calibration(view: Camera) -> str:
    """Camera 2 is the view, and is also the reference camera 0."""
    entries: dict[str, ArrayLike] = {
        "S": view.size,
        "K": view.matrix,
        "D": np.zeros(5),
        "R": np.eye(3),
        "T": np.zeros(3),
    }
    entries |= {"S_rect": view.size, "R_rect": np.eye(3), "P_rect": view.matrix @ np.eye(3, 4)}
    return "".join(
        f"{key}_{camera}: {' '.join(f'{number:.9e}' for number in np.ravel(values))}\n"
        for camera in ("00", "02")
        for key, values in entries.items()
    )


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
