"""Runs each driver for a moment and judges what it delivers."""

import contextlib
import time

import cv2
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS
from depthrig.formats.images import Photo
from depthrig.sensors.camera.driver import CameraDriver, Frame
from depthrig.sensors.camera.model import RATE_HZ
from depthrig.sensors.camera.usb import USB3_MBPS
from depthrig.sensors.health import Health, Level, judge
from depthrig.sensors.livox.driver import LidarDriver
from depthrig.sensors.livox.session import LidarSettings
from depthrig.sensors.livox.sweeps import Sweep

SHARP_PX = 1.8

_SETTLING, _SAMPLE = 10, 15  # frames or sweeps
_PATIENCE_S = 4.0  # with no sign of life
_START_UP_S = 45.0  # a cold LiDAR's


def check_camera(driver: CameraDriver) -> tuple[dict[str, Health], np.ndarray | None]:
    """The checks by name, and the last picture in BGR."""
    frames: list[Frame] = []
    give_up = time.monotonic() + _PATIENCE_S
    while len(frames) < _SETTLING + _SAMPLE and time.monotonic() < give_up:
        if frame := driver.read():
            frames.append(frame)
            give_up = time.monotonic() + _PATIENCE_S
    health, camera = driver.health(), driver.camera
    if camera is None:
        return {"camera": health}, None
    checks = {"camera": Health(Level.OK, f"{camera.name} at {camera.node}")}
    checks["USB link"] = judge(
        f"{camera.speed_mbps:g} Mbit/s",
        error=camera.is_leopard
        and camera.speed_mbps < USB3_MBPS
        and "that is USB 2; push the plug quickly and firmly into a USB 3 port",
    )
    if len(frames) < _SETTLING + _SAMPLE:
        return checks | {"frame rate": Health(Level.ERROR, health.message)}, None
    rate_hz = (_SAMPLE - 1) * SECOND_NS / (frames[-1].stamp_ns - frames[-_SAMPLE].stamp_ns)
    checks["frame rate"] = judge(
        f"{rate_hz:.1f} Hz",
        error=rate_hz < 0.95 * RATE_HZ and "frames are missing; use a shorter cable or a powered hub",
    )
    exposure = f"{frames[-1].picture.exposure_ns / 1e6:.2f} ms"
    checks["exposure"] = Health(health.level, f"{exposure}: {health.message}" if health.level else exposure)
    bgr = Photo(frames[-1].stamp_ns, frames[-1].picture.encoding, frames[-1].picture.pixels).bgr()
    if (blur := blur_px(bgr)) is None:
        checks["focus"] = Health(Level.WARN, "no edges to judge by: point the camera at a street")
    else:
        remedy = "wipe the lens, or focus it on something 20 m away, lock it and calibrate again"
        checks["focus"] = judge(f"edges are blurred by {blur:.1f} px", warning=blur > SHARP_PX and remedy)
    return checks, bgr


def blur_px(bgr: np.ndarray) -> float | None:
    """The sigma of the blur on the strongest edges, whatever the scene; None if it has too few.

    An edge's slope goes as 1 / sigma, so the ratio of its slopes under two further blurs gives its own.
    """
    grey, fine, coarse = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).astype(np.float32), 1.0, 2.5
    smoothed = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (fine, coarse))
    steep, gentle = (np.hypot(*np.gradient(image)) for image in smoothed)
    edges = (steep == cv2.dilate(steep, np.ones((5, 5), np.uint8))) & (gentle > 2)
    if edges.sum() < 20:
        return None
    strongest = np.argsort(gentle[edges])[-200:]
    squared = max(float(np.median((steep[edges] / gentle[edges])[strongest])) ** 2, 1.01)
    return max((coarse**2 - squared * fine**2) / (squared - 1), 0) ** 0.5


def check_lidar(settings: LidarSettings) -> dict[str, Health]:
    try:
        driver = LidarDriver(settings)
    except DepthrigError as error:
        return {"LiDAR network": Health(Level.ERROR, str(error))}
    sweeps: list[Sweep] = []
    with contextlib.closing(driver):
        started = alive = time.monotonic()
        while len(sweeps) < _SAMPLE and (now := time.monotonic()) < min(
            alive + _PATIENCE_S, started + _START_UP_S
        ):
            sweeps += (new := driver.read())
            alive = now if new or driver.health().level < Level.ERROR else alive
        health, buffer_s = driver.health(), driver.buffer_s
    if not health.values["address"]:
        return {"LiDAR network": health}
    checks = {
        "LiDAR network": judge(
            f"{health.values['code']} at {health.values['address']}",
            warning=buffer_s < 0.2 and f"only {buffer_s * 1000:.0f} ms of buffer; run scripts/setup-network",
        ),
        "LiDAR status": health if sweeps else Health(Level.ERROR, health.message),
    }
    if sweeps:
        echoes = sum(len(sweep.scan.clean()) for sweep in sweeps) / len(sweeps)
        lost = int(str(health.values["lost_packets"]))
        checks["LiDAR points"] = judge(
            f"{echoes:,.0f} echoes a sweep, {lost} packets lost",
            error=echoes < 1000 and "uncover its window, and point it at something over 2 m away",
            warning=(lost > 5 and "check the Ethernet cable")
            or (not sweeps[-1].imu and "no IMU samples; update its firmware"),
        )
    return checks
