"""`depthrig simulate`: a simulated drive as a ROS 1 bag, or simulated calibration captures."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the bag to write; with --boards, a folder")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives another street")

    add = parser.add_argument_group("the drive").add_argument
    add("--seconds", type=float, default=10.0, help="default: %(default)s")
    add("--speed", type=float, default=14.0, metavar="M/S", help="default: %(default)s")
    add("--stops", action="store_true", help="stop and start again")
    add("--turns", action="store_true", help="drive through bends")
    add("--setting", default="street", help="street (the default), open or tunnel")
    add("--city", default="", help="any name; each has its own look")
    add("--no-traffic", action="store_true", help="leave out the moving cars")

    add = parser.add_argument_group("the sensors").add_argument
    add("--rig", type=Path, help="a rig.yaml to simulate; default: a rig like the report's, 1280 x 960")
    add("--cloud", default="custom", help="custom (the default), livox, pcl, custom2 or livox2")
    add("--encoding", default="bayer_grbg8", help="bayer_grbg8 (the default) or bgr8")
    add("--no-imu", action="store_true", help="leave out the IMU")
    add("--synchronised", action="store_true", help="the LiDAR stamps on the host's clock, not from its boot")
    add("--camera-hz", type=float, default=10.0, metavar="HZ", help="default: %(default)s")
    add("--phase", type=float, default=30.0, metavar="MS", help="exposures after the scans' middles")
    add("--jitter", type=float, default=2.0, metavar="MS", help="spread of the arrival times")
    add("--camera-offset", type=float, default=0.0, metavar="MS", help="how late the images' stamps are")
    add(
        "--knock", type=float, default=0.0, metavar="DEG", help="turn the camera from where the rig file says"
    )

    add = parser.add_argument_group("the truth").add_argument
    add("--truth", type=Path, metavar="DIR", help="also write exact depth, normals and boundaries here")
    add("--geometry", choices=("paper", "full"), default="paper", help="of the truth; default: paper")

    add = parser.add_argument_group("calibration captures, in place of a drive").add_argument
    add("--boards", action="store_true", help="a 7x5 board of 0.08 m squares, in ACSC's layout")
    add("--held", action="store_true", help="the board is held by hand, among clutter")


def run(args: argparse.Namespace) -> None:
    if args.boards:
        from depthrig.sim.boards import write_captures

        write_captures(args.out, args.seed, held=args.held)
        print(f"Wrote simulated captures to {args.out}; the true rig is {args.out / 'truth.yaml'}")
    else:
        _drive(args)


def _drive(args: argparse.Namespace) -> None:
    import shlex

    import numpy as np
    from tqdm import tqdm

    from depthrig.core.errors import DepthrigError
    from depthrig.formats.rig import load_rig, save_rig
    from depthrig.sim.recording import Recording, Sensors, write_bag
    from depthrig.sim.rig import default_rig
    from depthrig.sim.street import Scenario, Street

    if args.out.suffix != ".bag":
        raise DepthrigError(
            f"{args.out} must end in .bag; for a folder of calibration captures, add --boards"
        )
    rig = load_rig(args.rig) if args.rig else default_rig()
    if not rig.camera.width:
        raise DepthrigError(f"{args.rig} does not give the image size; use a rig.yaml")
    scenario = Scenario(
        args.seed,
        args.seconds,
        args.speed,
        args.stops,
        args.turns,
        args.setting,
        args.city,
        not args.no_traffic,
    )
    sensors = Sensors(
        rig=rig,
        cloud=args.cloud,
        encoding=args.encoding,
        imu=not args.no_imu,
        camera_hz=args.camera_hz,
        phase_ms=args.phase,
        jitter_ms=args.jitter,
        camera_offset_ms=args.camera_offset,
        knock_deg=args.knock,
        boot_s=None if args.synchronised else Sensors.boot_s,
    )
    recording = Recording(Street(scenario), sensors)
    if not recording.exposures():
        raise DepthrigError(
            f"{args.seconds} seconds are too short for a frame and its points; give at least 0.2"
        )
    rig_path = args.rig or args.out.with_suffix(".rig.yaml")
    if rig_path.exists() and not np.allclose(load_rig(rig_path).camera_from_lidar, rig.camera_from_lidar):
        raise DepthrigError(f"{rig_path} holds another rig; choose another name, or simulate it with --rig")
    write_bag(
        args.out, tqdm(recording.messages(), total=len(recording), unit="msg", disable=None, leave=False)
    )
    if not rig_path.exists():
        save_rig(rig_path, rig)
    if args.truth:
        recording.write_truth(args.truth, args.geometry)
    words = [args.out, "--rig", rig_path, "--city", args.city or "simulated", "--out", "simulated-data"]
    print(f"Wrote {len(recording.exposures())} simulated frames. Make pairs of them with:")
    print("  depthrig ingest", shlex.join(map(str, words)))
