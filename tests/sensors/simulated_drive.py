"""Judges what collect.launch makes of the simulated devices. The tests and benchmarks/drive.py share it."""

import itertools
import os
import subprocess
import time
from dataclasses import dataclass

import numpy as np

from depthrig.dataset.drive import Drive
from depthrig.formats.layout import drive_folders
from depthrig.formats.rawlog import log_files, read_log
from depthrig.pipeline.events import Pairing
from depthrig.pipeline.pairer import Pairer
from depthrig.sim.devices.loop import FRAME_NS, PERIOD_NS
from harness import wait_for

# What to tell the simulator, and how many seconds later the device is ready again.
DEVICE_FAULTS = {
    "camera unplug 1": 1,
    "camera stall 1": 1,
    "camera short 1": 1,
    "camera hang-until-reset": 3.3,  # by then the driver has tried its milder remedies, and reset it
    "lidar reboot 1": 2,  # a second without power, and up to one until it broadcasts
    "lidar unplug 1.5": 1.5,
    "lidar unplug 3.5": 4.5,  # long enough for it to forget its host
    "lidar ptp 37": 0,
}
_TELL = """
import sys, time, rospy, std_msgs.msg
rospy.init_node("teller", anonymous=True, argv=[])
faults = rospy.Publisher("/depthrig/fault", std_msgs.msg.String, queue_size=9)
while faults.get_num_connections() < 2:
    time.sleep(0.02)
for fault in sys.argv[1:]:
    faults.publish(fault)
print(time.monotonic())
time.sleep(0.3)
"""


def act_out(master_uri, ros_home, *faults):
    """Give faults to the simulated devices. Returns when, in monotonic seconds."""
    env = os.environ | {"ROS_MASTER_URI": master_uri, "ROS_IP": "127.0.0.1", "ROS_HOME": str(ros_home)}
    env.pop("ROS_HOSTNAME", None)
    return float(subprocess.check_output(["/usr/bin/python3", "-c", _TELL, *faults], env=env, timeout=60))


@dataclass
class SimulatedDrive:
    root: object
    steps_ns: tuple = (0,)  # every step that the nodes' wall clock is ever given

    def __post_init__(self):
        self._wall_ns = time.time_ns() - time.monotonic_ns()

    def drives(self):
        return [Drive(folder) for folder in drive_folders(self.root)]

    def monotonic_ns(self, stamp_ns):
        now_ns = time.monotonic_ns()
        return min(
            (stamp_ns - self._wall_ns - step for step in self.steps_ns), key=lambda ns: abs(ns - now_ns)
        )

    def pair_times(self):
        """When each pair so far was taken, in monotonic seconds."""
        rows = (row for drive in self.drives() for row in drive.rows() if row.status == "pair")
        return sorted(self.monotonic_ns(row.stamp_ns) / 1e9 for row in rows)

    def gaps(self):
        return [gap for drive in self.drives() for gap in drive.info.get("gaps", [])]

    def unexplained_frames(self):
        """Exposures inside a drive that are neither in its index nor in a gap that it records."""
        missing = 0
        for drive in self.drives():
            ends = [gap["end_ns"] for gap in drive.info.get("gaps", [])]
            for before, after in itertools.pairwise(row.stamp_ns for row in drive.rows()):
                if not any(abs(end - after) < FRAME_NS for end in ends):
                    missing += round((after - before) / FRAME_NS) - 1
        counted = sum(sum(drive.info["counts"]["not_logged"].values()) for drive in self.drives())
        return max(missing - counted, 0)

    def flows_again(self, ready):
        """How long after `ready` the first five pairs in a row began. Returns once a second has followed."""

        def start_of_run():
            times = [t for t in self.pair_times() if t > ready]
            runs = (first for first, fifth in zip(times, times[4:], strict=False) if fifth - first < 0.45)
            return next((first for first in runs if times[-1] - first > 1), None)

        return wait_for(start_of_run, "pairs") - ready

    def stamp_errors_ms(self, loop):
        """For each pair: its time in monotonic seconds, and the worst error in the times of its points.

        A point's coordinates say where in the simulated loop it comes from, and so when it was really taken.
        """
        keys = _keys(loop.xyz_mm)
        order = np.argsort(keys)
        keys, errors = keys[order], []
        for drive in self.drives():
            for event in Pairer().pair_all(read_log(log_files(drive.log_folder))):
                if isinstance(event, Pairing) and len(window := event.window) > 10:
                    ends = np.r_[:5, -5:0]
                    true_ns = (
                        order[np.searchsorted(keys, _keys(np.rint(window.xyz[ends] * 1000)))] * 1e9 / 240_000
                    )
                    taken_ns = self.monotonic_ns(event.frame.photo.stamp_ns)
                    error_ns = (taken_ns + window.offset_ns[ends] - true_ns + PERIOD_NS / 2) % PERIOD_NS
                    worst_ns = np.abs(np.median(error_ns.reshape(2, 5), axis=1) - PERIOD_NS / 2).max()
                    errors.append((taken_ns / 1e9, worst_ns / 1e6))
        return np.array(errors)


def _keys(xyz_mm):
    return xyz_mm.astype(np.int64) @ [1 << 42, 1 << 21, 1]
