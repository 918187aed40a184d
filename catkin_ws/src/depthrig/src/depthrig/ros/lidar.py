"""The built-in LiDAR node. Stamps stay the sensor's own, and a time reference goes with each cloud."""

import contextlib
import time
from dataclasses import replace
from functools import partial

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

_QUEUE_SIZES = {TimeReference: 30, Imu: 600, PointCloud2: 30}  # three seconds of each


def main() -> None:
    rospy.init_node("lidar")
    publishers = {
        kind._type: rospy.Publisher(messages.TOPICS[kind._type], kind, queue_size=size)
        for kind, size in _QUEUE_SIZES.items()
    }
    settings, reporter = _settings(), HealthReporter("lidar")
    while not rospy.is_shutdown():
        try:
            with (
                contextlib.closing(LidarDriver(settings)) as driver,
                contextlib.suppress(rospy.ROSException),
            ):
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
    wire = rospy.AnyMsg()
    while not rospy.is_shutdown():
        for sweep in driver.read():
            for message in sweep.as_messages():
                wire._buff = message.data
                publishers[message.type].publish(wire)
        reporter.poll(driver.health)
