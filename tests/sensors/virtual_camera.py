"""The camera driver on the simulated camera, in time that passes only while the driver waits."""

from depthrig.sensors.camera.driver import CameraDriver
from depthrig.sensors.camera.model import CameraSettings
from depthrig.sim.devices.kernel import SimulatedKernel


class VirtualKernel(SimulatedKernel):
    now_ns = 1000 * 10**9
    wall_offset_ns = 1_800_000_000 * 10**9

    def sleep(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def monotonic_ns(self):
        return self.now_ns

    def wall_ns(self):
        return self.now_ns + self.wall_offset_ns


class Bench:
    def __init__(self, camera, **settings):
        self.kernel = VirtualKernel(camera)
        self.driver = CameraDriver(CameraSettings(**settings), self.kernel)

    def run(self, seconds):
        end_ns, frames = self.kernel.now_ns + seconds * 1e9, []
        while self.kernel.now_ns < end_ns:
            if frame := self.driver.read():
                frames.append(frame)
        return frames

    def true_ns(self, frame):
        """The real middle of the exposure that is nearest to a frame's stamp."""
        times = (ns + self.kernel.wall_offset_ns for ns in self.kernel.exposures_ns)
        return min(times, key=lambda ns: abs(ns - frame.stamp_ns))
