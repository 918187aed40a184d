"""Puts a driver's health on /diagnostics once a second, and in the log when it changes."""

import time
from collections.abc import Callable

import rospy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

from depthrig.sensors.health import Health, Level

_EVERY_S = 1.0


class HealthReporter:
    """Polled from the driver's loop, since rospy's timers stop when the host's clock steps back."""

    def __init__(self, name: str) -> None:
        self._name, self._said = name, ""
        self._due = time.monotonic() + _EVERY_S
        self._publisher = rospy.Publisher("/diagnostics", DiagnosticArray, queue_size=5)

    def poll(self, check: Callable[[], Health]) -> None:
        if time.monotonic() < self._due or rospy.is_shutdown():
            return
        self._due, health = time.monotonic() + _EVERY_S, check()
        values = [KeyValue(key, str(value)) for key, value in health.values.items()]
        message = DiagnosticArray(
            status=[
                DiagnosticStatus(health.level, f"depthrig: {self._name}", health.message, "depthrig", values)
            ]
        )
        message.header.stamp = rospy.Time.now()
        self._publisher.publish(message)
        if health.message != self._said:
            log = {Level.OK: rospy.loginfo, Level.WARN: rospy.logwarn, Level.ERROR: rospy.logerr}[
                health.level
            ]
            log("%s: %s", self._name, health.message)
            self._said = health.message
