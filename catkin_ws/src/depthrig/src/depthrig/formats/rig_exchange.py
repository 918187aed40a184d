"""Calibrations to and from other tools. Each reader states the direction of the transform that it finds."""

import itertools
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.transforms import invert, rigid
from depthrig.formats.files import write_atomic
from depthrig.formats.kitti import load_kitti_rig
from depthrig.formats.rig import camera_from_dict, load_camera, make_camera, read_numbers, read_yaml


@dataclass(frozen=True, eq=False)
class Imported:
    """What a file holds. The transform is not checked until `make_rig` joins it to a camera."""

    kind: str
    camera: Camera | None
    camera_from_lidar: Any = None


def import_calibration(path: Path, index: int | None = None) -> Imported:
    """Read any known tool's file or folder. `index` picks the camera, where a file holds several."""
    folder = path if path.is_dir() else path.parent
    if not path.exists():
        raise DepthrigError(f"{path} does not exist")
    if re.fullmatch(r"calib_\w+_to_\w+\.txt", path.name) or (path / "calib_cam_to_cam.txt").exists():
        index = 2 if index is None else index
        rig = load_kitti_rig(folder, index)
        return Imported(f"KITTI's rectified camera {index}", rig.camera, rig.camera_from_lidar)
    if path.is_dir() or path.name in ("intrinsic", "distortion"):
        extrinsic = folder / "parameter" / "extrinsic"
        return Imported(
            "ACSC's files", load_camera(folder), read_numbers(extrinsic) if extrinsic.exists() else None
        )
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return Imported("a LiDAR-to-camera matrix, as livox_camera_calib writes", None, read_numbers(path))
    try:
        return _from_document(read_yaml(path), path, index or 0)
    except KeyError as error:
        raise DepthrigError(f"{path} lacks the key {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise DepthrigError(f"{path} holds a value of the wrong form: {error}") from None


def import_camera(path: Path) -> Camera:
    camera = import_calibration(path).camera
    if camera is None:
        raise DepthrigError(f"{path} holds no lens; give a camera_info file, a rig.yaml or an ACSC folder")
    return camera


def _from_document(document: dict[str, Any], path: Path, index: int) -> Imported:
    if "camera_matrix" in document:
        return Imported("camera_info", camera_from_dict(document, path), document.get("camera_from_lidar"))
    if document.keys() & {"K", "k"}:  # ROS 1 and ROS 2
        matrix, distortion = (document.get(key, document.get(key.lower())) for key in "KD")
        size = document["width"], document["height"]
        camera = make_camera(*size, matrix, distortion, document["distortion_model"], path)
        return Imported("a CameraInfo message", camera)
    if "cam0" in document:
        return _kalibr(document[f"cam{index}"], f"cam{index}", path)
    if "CameraMat" in document:  # Its ExtrinsicMat is a first guess.
        size = document.get("Camera.width", 0), document.get("Camera.height", 0)
        camera = make_camera(*size, document["CameraMat"], document["DistCoeffs"], "", path)
        return Imported("livox_camera_calib's settings", camera)
    lens = document.get("camera", {})
    if "intrinsics" in lens:
        return _direct_visual_lidar(document, path)
    if "camera_matrix" in lens:
        camera = make_camera(0, 0, lens["camera_matrix"], lens["dist_coeffs"], "", path)
        return Imported("livox_camera_calib's settings", camera)
    raise DepthrigError(
        f"{path} is not from camera_info, Kalibr, livox_camera_calib or direct_visual_lidar_calibration"
    )


def _matrix(intrinsics: list[float]) -> list[float]:
    fx, fy, cx, cy = intrinsics
    return [fx, 0, cx, 0, fy, cy, 0, 0, 1]


def _kalibr(lens: dict[str, Any], name: str, path: Path) -> Imported:
    """Its T_cam_imu and T_cn_cnm1 lead from an IMU and from another camera, so only the lens is taken."""
    if lens["camera_model"] != "pinhole":
        raise DepthrigError(f"{path}: Kalibr's {lens['camera_model']!r} model is not supported; use pinhole")
    model = "" if lens["distortion_model"] == "none" else lens["distortion_model"]
    width, height = lens["resolution"]
    camera = make_camera(width, height, _matrix(lens["intrinsics"]), lens["distortion_coeffs"], model, path)
    return Imported(f"Kalibr's {name}", camera)


def _direct_visual_lidar(document: dict[str, Any], path: Path) -> Imported:
    """T_lidar_camera is lidar_from_camera, as x y z qx qy qz qw. The first guess beside it is no result."""
    lens = document["camera"]
    if "T_lidar_camera" not in document.get("results", {}):
        raise DepthrigError(f"{path} has no results.T_lidar_camera; run that tool's calibrate step first")
    camera = make_camera(
        0, 0, _matrix(lens["intrinsics"]), lens["distortion_coeffs"], lens["camera_model"], path
    )
    x, y, z, *axis, w = map(float, document["results"]["T_lidar_camera"])
    sine = float(np.linalg.norm(axis))
    if len(axis) != 3 or not abs(np.hypot(sine, w) - 1) < 0.01:
        raise DepthrigError(f"{path}: T_lidar_camera must be x y z and a unit quaternion, qx qy qz qw")
    rotation = cv2.Rodrigues(np.array(axis) * 2 * np.arctan2(sine, w) / (sine or 1))[0]
    return Imported("direct_visual_lidar_calibration", camera, invert(rigid(rotation, [x, y, z])))


def save_acsc_camera(folder: Path, camera: Camera) -> None:
    if camera.model == "equidistant":
        raise DepthrigError("ACSC's files cannot describe a fisheye lens")
    _save_table(folder / "intrinsic", camera.matrix)
    _save_table(folder / "distortion", camera.distortion[None])


def save_acsc(folder: Path, rig: Rig) -> None:
    """ACSC's three text files. Its extrinsic is camera_from_lidar."""
    save_acsc_camera(folder, rig.camera)
    _save_table(folder / "parameter" / "extrinsic", rig.camera_from_lidar)


def _save_table(path: Path, table: np.ndarray) -> None:
    make_way(path)
    write_atomic(path, "".join(" ".join(map(repr, row)) + "\n" for row in table.tolist()))


def make_way(path: Path) -> Path | None:
    """Before a file is written: make its folder, and keep any earlier file under the time it was made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        return None
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(path.stat().st_mtime))
    names = (path.with_stem(f"{path.stem}-{stamp}" + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
    return Path(shutil.copy2(path, next(name for name in names if not name.exists())))
