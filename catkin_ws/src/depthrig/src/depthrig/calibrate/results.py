"""Write a calibration with its report beside it. Earlier files are kept."""

from pathlib import Path
from typing import Any

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.formats.files import write_atomic
from depthrig.formats.rig import camera_from_dict, camera_to_dict, save_camera, save_rig
from depthrig.formats.rig_exchange import make_way


def check_destination(out: Path) -> None:
    if out.is_dir() or out.suffix.lower() == ".html":
        raise DepthrigError(f"{out} should name the YAML file to write, such as calibration/rig.yaml")


def save_result(out: Path, result: Camera | Rig, report: str = "", **extra: Any) -> list[str]:
    """Returns a line for the user about each file."""
    check_destination(out)
    camera_from_dict(camera_to_dict(result.camera if isinstance(result, Rig) else result), "the result")
    kept = make_way(out)
    if isinstance(result, Rig):
        save_rig(out, result, **extra)
    else:
        save_camera(out, result, **extra)
    lines = [f"Wrote {out}" + (f"; the previous one is now {kept.name}" if kept else "")]
    page = out.with_suffix(".html")
    if report:
        make_way(page)
        write_atomic(page, report)
        lines.append(f"Report: {page}")
    return lines
