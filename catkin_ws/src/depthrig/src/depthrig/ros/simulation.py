"""The simulated devices' side of ROS: marking a run as simulated, and taking faults to act out."""

import contextlib
import queue
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import rosgraph
import rospkg
import rospy
from std_msgs.msg import String

from depthrig.core.errors import DepthrigError
from depthrig.formats.messages import SIMULATED_TOPIC
from depthrig.sensors.livox.session import LidarSettings
from depthrig.sim.devices.horizon import SimulatedHorizon, loopback_network
from depthrig.sim.devices.loop import Loop, load_loop

FAULT_TOPIC = "/depthrig/fault"


class Simulation:
    """A fault reads "DEVICE NAME [NUMBER]". It comes from the topic, or at start-up from ~faults."""

    def __init__(self, device: str, act: Callable[[str, float], None]) -> None:
        self._device, self._act = device, act
        self._faults: queue.SimpleQueue[str] = queue.SimpleQueue()
        for fault in rospy.get_param("~faults", "").split(","):
            self._faults.put(fault)
        self._marker = rospy.Publisher(SIMULATED_TOPIC, String, queue_size=1, latch=True)
        self._marker.publish(device)
        rospy.Subscriber(FAULT_TOPIC, String, lambda message: self._faults.put(message.data))

    def poll(self) -> None:
        while not self._faults.empty():
            match (text := self._faults.get()).split():
                case [self._device, name, *amount]:
                    try:
                        self._act(name, float(amount[0]) if amount else 0)
                    except (DepthrigError, ValueError, OverflowError) as error:
                        rospy.logerr("cannot act out %r: %s", text, error)


def street_loop() -> Loop:
    return load_loop(Path(rospkg.get_ros_home()) / "depthrig")


def network() -> tuple[str, LidarSettings]:
    """Addresses from the master's port, so that several simulations can run on one machine."""
    return loopback_network(urlsplit(rosgraph.get_master_uri()).port or 0)


def main() -> None:
    """The simulated Horizon. The simulated camera lives in the camera node, behind its system calls."""
    rospy.init_node("simulated_horizon")
    address, host = network()
    horizon = SimulatedHorizon(street_loop(), address, (host.host, host.discovery_port))
    simulation = Simulation("lidar", horizon.fault)
    with contextlib.closing(horizon):
        while not rospy.is_shutdown():
            simulation.poll()
            horizon.step()
