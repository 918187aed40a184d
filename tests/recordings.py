"""Small simulated recordings, and comparisons of the datasets made from them."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore

from depthrig.cli.main import main
from depthrig.dataset.drive import open_drives
from depthrig.formats import messages
from depthrig.formats.png import read_depth
from depthrig.formats.rig import save_rig
from depthrig.sim.recording import Recording, Sensors, write_bag
from depthrig.sim.rig import default_rig
from depthrig.sim.street import Scenario, Street

RIG = default_rig(0.25)


@cache
def recording(seconds=1.5, **sensors):
    """The messages of a drive with a quarter-size camera."""
    return tuple(
        Recording(Street(Scenario(seed=11, duration_s=seconds)), Sensors(rig=RIG, **sensors)).messages()
    )


def looped(stream, times):
    """As `rosbag play --loop` would be recorded: the stamps repeat while the arrivals go on."""
    length_ns = stream[-1].arrival_ns - stream[0].arrival_ns + 10**8
    return [replace(m, arrival_ns=m.arrival_ns + loop * length_ns) for loop in range(times) for m in stream]


def frames_in(stream):
    return sum(message.type in messages.IMAGE_TYPES for message in stream)


def save(folder, stream):
    """The paths of a bag and of its rig."""
    write_bag(folder / "drive.bag", stream)
    save_rig(folder / "rig.yaml", RIG)
    return folder / "drive.bag", folder / "rig.yaml"


def run(*words):
    return main([*map(str, words)])


def counts(root):
    """Of the newest drive, or None if there is none yet."""
    return open_drives(root)[-1].info["counts"] if any(root.glob("drives/*/drive.json")) else None


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def agreement(depth, reference):
    """The share of labels within 5 cm + 1 % of one of the reference's in the 3 x 3 pixels around."""
    padded = cv2.copyMakeBorder(reference / 256, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    rows, columns = np.nonzero(depth)
    around = np.array([padded[rows + i, columns + j] for i in range(3) for j in range(3)])
    return (
        ((around > 0) & (np.abs(around - depth[rows, columns] / 256) <= 0.05 + 0.01 * around))
        .any(axis=0)
        .mean()
    )


def assert_same_pairs(folder, reference):
    ours, theirs = files(folder), files(reference)
    assert ours.keys() == theirs.keys()
    assert all(ours[name] == theirs[name] for name in ours if "_depth" not in name)
    depths = [(read_depth(folder / name), read_depth(reference / name)) for name in ours if "_depth" in name]
    assert np.mean([agreement(*both) for both in depths]) >= 0.99
    assert np.mean([agreement(*both[::-1]) for both in depths]) >= 0.99


@cache
def ros2_types():
    store = get_typestore(Stores.ROS2_HUMBLE)
    store.register(
        {name: fields for name, fields in messages.typestore().fielddefs.items() if "livox" in name}
    )
    return store


def to_cdr(type_name, data):
    return ros2_types().ros1_to_cdr(data, messages.long_name(type_name))
