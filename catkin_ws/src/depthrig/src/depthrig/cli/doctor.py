"""`depthrig doctor`."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

_WORDS = ("ok", "warn", "FAIL")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rig, out = Path("calibration/rig.yaml"), Path("data")
    parser.add_argument("--rig", type=Path, default=rig, help=f"default: {rig}")
    parser.add_argument("--out", type=Path, default=out, metavar="DATA", help=f"default: {out}")
    parser.add_argument("--camera", default="", help="default: the Leopard; or a name, USB port or path")
    parser.add_argument("--lidar-code", default="", metavar="CODE", help="default: the first Horizon heard")
    parser.add_argument("--snapshot", type=Path, metavar="FILE.png", help="save what the camera sees")
    parser.add_argument("--simulate", action="store_true", help="check simulated devices instead")


def run(args: argparse.Namespace) -> int:
    from depthrig.formats.files import write_atomic
    from depthrig.formats.png import encode_png
    from depthrig.sensors.camera.driver import CameraDriver
    from depthrig.sensors.camera.kernel import Kernel
    from depthrig.sensors.camera.model import lens_of, settings_for
    from depthrig.sensors.doctor import devices, host
    from depthrig.sensors.health import Level
    from depthrig.sensors.livox.session import LidarSettings

    with ExitStack() as stack:
        kernel, lidar = Kernel(), LidarSettings(args.lidar_code)
        if args.simulate:
            from depthrig.sim.devices import cameras, horizon, loop
            from depthrig.sim.devices.kernel import SimulatedKernel

            street = loop.load_loop(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            kernel = SimulatedKernel(cameras.SimulatedLeopard(street))
            _, lidar = stack.enter_context(horizon.running_horizon(street))
        driver = stack.enter_context(
            closing(CameraDriver(settings_for(args.camera, lens_of(args.rig)), kernel))
        )
        lidar_checks = stack.enter_context(ThreadPoolExecutor()).submit(devices.check_lidar, lidar)
        checks, picture = devices.check_camera(driver)
        checks |= lidar_checks.result()
    size = None if picture is None else (picture.shape[1], picture.shape[0])
    checks |= {"calibration": host.check_calibration(args.rig, size), "clock": host.check_clock(args.out)}
    checks |= host.check_disk(args.out)
    for name, health in checks.items():
        print(f"{_WORDS[health.level]:4}  {name:13}  {health.message}")
    if args.snapshot and picture is not None:
        write_atomic(args.snapshot, encode_png(picture))
    failed = [name for name, health in checks.items() if health.level == Level.ERROR]
    passed = (
        "The simulated devices pass; the real ones were not checked." if args.simulate else "Ready to drive."
    )
    print(f"\nNot ready: fix {', '.join(failed)}." if failed else f"\n{passed}")
    return 1 if failed else 0
