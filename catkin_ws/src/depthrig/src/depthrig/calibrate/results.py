"""Write a calibration with its report beside it. Earlier files are kept."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.formats.files import write_atomic
from depthrig.formats.rig import camera_from_dict, camera_to_dict, read_yaml, save_camera, save_rig
from depthrig.formats.rig_exchange import make_way

LENS_NAME = "camera.yaml"  # in a folder of captures


def check_destination(out: Path) -> None:
    if out.is_dir() or out.suffix.lower() == ".html":
        raise DepthrigError(f"{out} should name the YAML file to write, such as calibration/rig.yaml")


def earlier_evidence(source: Path, camera: Camera, camera_from_lidar: Any = None) -> dict[str, Any]:
    """What a YAML file, or the camera.yaml beside ACSC's files, says of this very lens and transform."""
    if source.suffix.lower() not in (".yaml", ".yml"):
        source = (source if source.is_dir() else source.parent) / LENS_NAME
    with suppress(DepthrigError, OSError):
        document = read_yaml(source)
        lens, evidence = camera_from_dict(document, source), document.get("evidence")
        same = np.array_equal(lens.matrix, camera.matrix) and np.array_equal(
            lens.distortion, camera.distortion
        )
        if same and isinstance(evidence, dict):
            mounted = camera_from_lidar is not None and np.array_equal(
                document.get("camera_from_lidar", []), camera_from_lidar
            )
            return {key: value for key, value in evidence.items() if mounted or key == "lens"}
    return {}


def save_result(out: Path, result: Camera | Rig, report: str = "", **extra: Any) -> list[str]:
    """Returns a line for the user about each file. An empty `extra` is left out."""
    extra = {key: value for key, value in extra.items() if value}
    check_destination(out)
    camera_from_dict(camera_to_dict(result.camera if isinstance(result, Rig) else result), "the result")
    kept = make_way(out)
    if isinstance(result, Rig):
        save_rig(out, result, **extra)
    else:
        save_camera(out, result, **extra)
    lines = [f"Wrote {out}" + (f"; the previous one is now {kept.name}" if kept else "")]
    page = out.with_suffix(".html")
    if make_way(page):  # it would describe the earlier file
        page.unlink()
    if report:
        write_atomic(page, report)
        lines.append(f"Report: {page}")
    return lines
