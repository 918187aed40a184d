"""Finds a camera by what it is, since its /dev/video number changes with every replug."""

import contextlib
import ctypes
from dataclasses import dataclass
from pathlib import PurePath

from depthrig.sensors.camera.kernel import Kernel
from depthrig.sensors.camera.v4l2 import USBDEVFS_RESET

USB3_MBPS = 5000

_VIDEO_CLASS = "/sys/class/video4linux"
_USB_DEVICES = "/sys/bus/usb/devices"
_LEOPARD_VENDOR = "2a0b"
_BOOT_LOADER = "04b4:00f3"


@dataclass(frozen=True)
class UsbCamera:
    node: str  # /dev/video2
    name: str
    usb_id: str  # vendor:product
    port: str  # 2-1.4
    usb_node: str
    speed_mbps: float

    @property
    def is_leopard(self) -> bool:
        """The raw camera that this rig is built on. Leopard's other models are not it."""
        return self.usb_id.startswith(_LEOPARD_VENDOR) and any(die in self.name for die in ("M021", "M031"))


def list_cameras(kernel: Kernel) -> list[UsbCamera]:
    cameras = []
    for node in _entries(kernel, _VIDEO_CLASS):
        with contextlib.suppress(OSError, ValueError):  # not on USB, or unplugged just now
            if kernel.read_text(f"{_VIDEO_CLASS}/{node}/index") == "0":  # later ones carry metadata
                usb = str(PurePath(kernel.real_path(f"{_VIDEO_CLASS}/{node}/device")).parent)
                bus, number, speed = (
                    kernel.read_text(f"{usb}/{key}") for key in ("busnum", "devnum", "speed")
                )
                name = kernel.read_text(f"{_VIDEO_CLASS}/{node}/name")
                usb_node = f"/dev/bus/usb/{int(bus):03}/{int(number):03}"
                identity = name, _usb_id(kernel, usb), PurePath(usb).name
                cameras.append(UsbCamera(f"/dev/{node}", *identity, usb_node, float(speed)))
    return cameras


def matching(kernel: Kernel, cameras: list[UsbCamera], wanted: str) -> list[UsbCamera]:
    """`wanted` is part of a name, vendor:product, a USB port or a path in /dev.

    Empty means the Leopard and nothing else: a laptop's webcam must never stand in for it.
    """
    if not wanted:
        return [camera for camera in cameras if camera.is_leopard]
    if wanted.startswith("/"):
        return [camera for camera in cameras if camera.node == kernel.real_path(wanted)]
    wanted = wanted.lower()
    return [
        camera
        for camera in cameras
        if wanted in (camera.usb_id, camera.port) or wanted in camera.name.lower()
    ]


def why_missing(kernel: Kernel, cameras: list[UsbCamera], wanted: str) -> str:
    for device in _entries(kernel, _USB_DEVICES):
        with contextlib.suppress(OSError):
            if _usb_id(kernel, f"{_USB_DEVICES}/{device}") == _BOOT_LOADER:
                return "the camera is in its boot loader: replug it, and if it stays so, reflash its firmware"
    what = f"no camera matches {wanted!r}" if wanted else "no Leopard camera"
    others = ", ".join(f"{camera.name!r} on port {camera.port}" for camera in cameras)
    return f"{what}: plug it into a USB 3 port" + (f", or set CAMERA to one of {others}" if others else "")


def reset(kernel: Kernel, camera: UsbCamera) -> None:
    """As good as a replug."""
    descriptor = kernel.open(camera.usb_node)
    try:
        kernel.ioctl(descriptor, USBDEVFS_RESET, ctypes.c_int(0))
    finally:
        kernel.close(descriptor)


def _usb_id(kernel: Kernel, folder: str) -> str:
    return f"{kernel.read_text(f'{folder}/idVendor')}:{kernel.read_text(f'{folder}/idProduct')}"


def _entries(kernel: Kernel, folder: str) -> list[str]:
    try:
        return kernel.list_folder(folder)
    except FileNotFoundError:  # the class appears with the first camera
        return []
