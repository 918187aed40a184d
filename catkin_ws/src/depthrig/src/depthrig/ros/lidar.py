"""The built-in LiDAR node. Stamps stay the sensor's own, and a time reference goes with each cloud."""

import contextlib
import time
from dataclasses import replace
from functools import partial
from itertools import groupby

import rospy
from sensor_msgs.msg import Imu, PointCloud2, TimeReference

from depthrig.core.errors import DepthrigError
from depthrig.formats import messages
from depthrig.ros import simulation
from depthrig.ros.driver_health import HealthReporter
from depthrig.ros.node import text_param
from depthrig.sensors.health import Health, Level
from depthrig.sensors.livox.driver import LidarDriver
from depthrig.sensors.livox.session import LidarSettings

_QUEUED_SWEEPS = 30


def main() -> None:
    rospy.init_node("lidar")
    publishers = {
        kind._type: rospy.Publisher(messages.TOPICS[kind._type], kind, queue_size=_QUEUED_SWEEPS)
        for kind in (TimeReference, Imu, PointCloud2)
    }
    settings, reporter = _settings(), HealthReporter("lidar")
    while not rospy.is_shutdown():
        try:
            with contextlib.closing(LidarDriver(settings)) as driver:
                _publish(driver, publishers, reporter)
        except DepthrigError as error:
            reporter.poll(partial(Health, Level.ERROR, str(error)))
            time.sleep(0.5)


def _settings() -> LidarSettings:
    simulate = rospy.get_param("~simulate", False)
    settings = simulation.network()[1] if simulate else LidarSettings(text_param("code"))
    try:
        return replace(settings, returns=text_param("returns") or settings.returns)
    except DepthrigError as error:
        rospy.logerr("lidar: %s (using %s)", error, settings.returns)
        return settings


def _publish(driver: LidarDriver, publishers: dict[str, rospy.Publisher], reporter: HealthReporter) -> None:
    while not rospy.is_shutdown():
        for sweep in driver.read():
            for kind, group in groupby(sweep.as_messages(), lambda message: message.type):
                _publish_together(publishers[kind], [message.data for message in group])
        reporter.poll(driver.health)


def _publish_together(publisher: rospy.Publisher, serialised: list[bytes | memoryview]) -> None:
    """Queue messages as one write: `publish` would switch threads for each of twenty IMU samples."""
    wire = b"".join(part for data in serialised for part in (len(data).to_bytes(4, "little"), data))
    for connection in publisher.impl.connections or ():
        try:
            connection.write_data(wire)
        except Exception:  # as in `publish`: whatever is wrong with one subscriber ends only its connection
            connection.close()
