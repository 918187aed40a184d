"""The camera node."""

import contextlib
from dataclasses import replace

import numpy as np
import rospy
from cv_bridge import CvBridge
from sensor_msgs.msg import CameraInfo, Image

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.formats import messages
from depthrig.ros.driver_health import HealthReporter
from depthrig.ros.node import camera_header, path_param, text_param
from depthrig.ros.simulation import Simulation, street_loop
from depthrig.sensors.camera.driver import CameraDriver
from depthrig.sensors.camera.kernel import Kernel
from depthrig.sensors.camera.model import CameraSettings, lens_of, settings_for
from depthrig.sim.devices.cameras import SimulatedLeopard
from depthrig.sim.devices.kernel import SimulatedKernel


def main() -> None:
    rospy.init_node("camera")
    images = rospy.Publisher(messages.TOPICS[messages.IMAGE], Image, queue_size=30)
    infos = rospy.Publisher("/camera/camera_info", CameraInfo, queue_size=30)
    lens, kernel, simulation = lens_of(path_param("rig")), Kernel(), None
    if rospy.get_param("~simulate", False):
        kernel = stand_in = SimulatedKernel(SimulatedLeopard(street_loop()))
        simulation = Simulation("camera", stand_in.fault)
    driver = CameraDriver(_settings(lens), kernel)
    bridge, reporter = CvBridge(), HealthReporter("camera")
    with contextlib.closing(driver), contextlib.suppress(rospy.ROSException):
        while not rospy.is_shutdown():
            if simulation:
                simulation.poll()
            if frame := driver.read():
                image = bridge.cv2_to_imgmsg(frame.picture.pixels, frame.picture.encoding)
                image.header = camera_header(frame.stamp_ns)
                images.publish(image)
                infos.publish(camera_info(image, lens))
            reporter.poll(driver.health)


def camera_info(image: Image, lens: Camera | None) -> CameraInfo:
    """With no calibration for images of this size the matrices stay zero, which is ROS's sign for that."""
    info = CameraInfo(header=image.header, width=image.width, height=image.height)
    if lens and lens.size in ((0, 0), (image.width, image.height)):
        info.distortion_model, info.D = lens.model, lens.distortion.tolist()
        info.K, info.R = lens.matrix.ravel().tolist(), np.eye(3).ravel().tolist()
        info.P = (lens.matrix @ np.eye(3, 4)).ravel().tolist()
    return info


def _settings(lens: Camera | None) -> CameraSettings:
    """A mistake in a setting must not cost the drive: it is said, and the default is used."""
    settings = settings_for(text_param("device"), lens)
    try:
        return replace(
            settings,
            max_exposure_ms=float(text_param("max_exposure_ms") or settings.max_exposure_ms),
            latency_ms=float(text_param("latency_ms") or settings.latency_ms),
        )
    except (DepthrigError, ValueError) as error:
        rospy.logerr("camera: %s (using the default exposure cap and latency)", error)
        return settings
