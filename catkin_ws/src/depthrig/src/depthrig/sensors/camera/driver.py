"""The camera driver: stamped frames at 10 Hz, whatever happens to the camera in between."""

import errno
from collections import Counter, deque
from dataclasses import dataclass

from depthrig.core.errors import DepthrigError
from depthrig.core.pacer import Pacer
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS
from depthrig.sensors.camera import usb
from depthrig.sensors.camera.kernel import Kernel
from depthrig.sensors.camera.leopard import LeopardCamera
from depthrig.sensors.camera.model import RATE_HZ, CameraSettings, Model, Picture
from depthrig.sensors.camera.uvc import UvcCamera
from depthrig.sensors.camera.v4l2 import Captured, Device
from depthrig.sensors.health import Health, Level

_POLL_S = 0.2
_STALLED_NS = 500 * MILLISECOND_NS
_FIRST_FRAME_NS = (SECOND_NS, 2 * SECOND_NS)  # on the first round of remedies, and on later ones
_REMEDIES = ("stream_restarts", "reopens", "usb_resets")
_BUSY = "another program has the camera: close it, or stop the collector"
_MOST_UNUSABLE = 25  # frames in a row; setting the sensor up costs 13 at worst
_RECENT = 50  # frames over which the rate is judged


@dataclass(frozen=True)
class Frame:
    stamp_ns: int  # the middle of the exposure, on the host's clock
    picture: Picture


class CameraDriver:
    """Call `read` in a loop. It finds the camera, and revives it, by itself."""

    def __init__(self, settings: CameraSettings, kernel: Kernel) -> None:
        self.camera: usb.UsbCamera | None = None  # the last one that was opened
        self._settings, self._kernel = settings, kernel
        self._device: Device | None = None
        self._model: Model | None = None
        self._counts: Counter[str] = Counter()
        self._problem = "starting"
        self._remedies_tried = 0
        self._deadline_ns, self._pacer = 0, Pacer()
        self._sequence: int | None = None
        self._unusable = 0
        self._recent_ns: deque[int] = deque(maxlen=_RECENT)
        self._strangers: set[str] = set()  # the USB nodes of cameras that were seen beside the rig's

    def read(self) -> Frame | None:
        """Wait up to 0.2 s for the next frame."""
        try:
            if self._device and self._model:
                return self._next_frame(self._device, self._model)
            self._open()
        except (OSError, DepthrigError) as error:
            self._problem = _explain(error)
            self._give_up_on_device(failed=isinstance(error, OSError))
        return None

    def health(self) -> Health:
        values: dict[str, object] = dict(self._counts)
        if self._problem or not self._model or not self.camera:
            return Health(Level.ERROR, self._problem, values)
        health = self._model.health()
        values |= {"name": self.camera.name, "node": self.camera.node, "usb_mbps": self.camera.speed_mbps}
        values |= health.values
        if len(recent := self._recent_ns) == _RECENT:
            rate_hz = (_RECENT - 1) * SECOND_NS / max(recent[-1] - recent[0], 1)
            if rate_hz < 0.9 * RATE_HZ:
                return Health(Level.WARN, "frames are lost: use a shorter cable or a powered hub", values)
        return Health(health.level, health.message, values)

    def close(self) -> None:
        if self._device:
            self._device.close()
            self._device = None

    def _open(self) -> None:
        camera = self._find()
        self._device = Device(self._kernel, camera.node)
        if self._model is None:
            colour = "M021C" in camera.name
            self._model = (
                LeopardCamera(self._settings, colour) if camera.is_leopard else UvcCamera(self._settings)
            )
        self.camera = camera
        self._start(self._device, self._model)

    def _find(self) -> usb.UsbCamera:
        cameras, known, wanted = usb.list_cameras(self._kernel), self.camera, self._settings.device
        found = (
            cameras
            if known and wanted.startswith("/dev/video")
            else usb.matching(self._kernel, cameras, wanted)
        )
        if known:  # the calibration belongs to one camera, so never move on to another
            found = [camera for camera in found if (camera.name, camera.usb_id) == (known.name, known.usb_id)]
            found = [camera for camera in found if camera.usb_node not in self._strangers]
            found = [camera for camera in found if camera.port == known.port] or found
        if not found:
            self._remedies_tried = 0
            raise DepthrigError(usb.why_missing(self._kernel, cameras, wanted))
        if len({camera.port for camera in found}) > 1:
            ports = " or ".join(camera.port for camera in found)
            raise DepthrigError(f"several cameras match: set CAMERA to the USB port of the rig's, {ports}")
        self._strangers = {camera.usb_node for camera in cameras} - {found[0].usb_node}
        return found[0]

    def _start(self, device: Device, model: Model) -> None:
        device.start(model.prepare(device, recovering=self._remedies_tried > 0))
        self._sequence, self._unusable = None, 0
        self._recent_ns.clear()
        self._deadline_ns = (
            self._kernel.monotonic_ns() + _FIRST_FRAME_NS[self._remedies_tried >= len(_REMEDIES)]
        )

    def _next_frame(self, device: Device, model: Model) -> Frame | None:
        captured = device.capture(_POLL_S)
        if captured and self._is_whole(captured, model) and self._unusable < _MOST_UNUSABLE:
            self._remedies_tried, self._deadline_ns = 0, self._kernel.monotonic_ns() + _STALLED_NS
            return self._frame(device, model, captured)
        if self._kernel.monotonic_ns() > self._deadline_ns:
            self._problem = self._stall_problem()
            if self._next_remedy() == "stream_restarts":
                device.stop()
                self._start(device, model)
            else:
                self.close()
                self._reset_if_due()
        return None

    def _is_whole(self, captured: Captured, model: Model) -> bool:
        if self._sequence is not None:
            self._counts["lost_frames"] += max(captured.sequence - self._sequence - 1, 0)
        self._sequence = captured.sequence
        whole = not captured.damaged and model.is_whole(captured.data)
        self._counts["damaged_frames"] += not whole
        return whole

    def _frame(self, device: Device, model: Model, captured: Captured) -> Frame | None:
        monotonic_ns, wall_ns = self._clocks()
        # uvcvideo stamps with the monotonic clock, unless it was loaded with clock=realtime.
        age_ns = min(monotonic_ns - captured.stamp_ns, wall_ns - captured.stamp_ns, key=abs)
        if not 0 <= age_ns < 10 * SECOND_NS:
            self._problem = (
                "frames are stamped on neither of the host's clocks: set uvcvideo's hwtimestamps=0"
            )
            return None
        if not self._pacer.keeps(monotonic_ns - age_ns):
            return None
        if (picture := model.picture(device, captured.data)) is None:
            self._counts["unusable_frames"] += 1  # a few at each start, while the sensor is set up
            self._unusable += 1
            return None
        self._problem, self._unusable = "", 0
        self._recent_ns.append(monotonic_ns - age_ns)
        self._counts["frames"] += 1
        latency_ns = round(self._settings.latency_ms * MILLISECOND_NS)
        return Frame(wall_ns - age_ns - latency_ns - picture.exposure_ns // 2, picture)

    def _clocks(self) -> tuple[int, int]:
        """Both clocks at one instant. Being pre-empted between the two readings would shift a stamp."""
        clock = self._kernel
        readings = [(clock.monotonic_ns(), clock.wall_ns(), clock.monotonic_ns()) for _ in range(3)]
        _, wall_ns, monotonic_ns = min(readings, key=lambda reading: reading[2] - reading[0])
        return monotonic_ns, wall_ns

    def _next_remedy(self) -> str:
        remedy = _REMEDIES[self._remedies_tried % len(_REMEDIES)]
        self._remedies_tried += 1
        self._counts[remedy] += 1
        return remedy

    def _reset_if_due(self) -> None:
        if self.camera and self._remedies_tried % len(_REMEDIES) == 0:
            try:
                usb.reset(self._kernel, self.camera)
            except OSError as error:
                self._problem += f" (it could not be reset: {_explain(error)})"

    def _give_up_on_device(self, failed: bool) -> None:
        """A camera that opens and then returns errors earns a USB reset too, unless it is another's."""
        was_open = self._device is not None
        self.close()
        if was_open and failed and self._problem != _BUSY:
            self._next_remedy()
            self._reset_if_due()
        self._kernel.sleep(_POLL_S)

    def _stall_problem(self) -> str:
        if self.camera and self.camera.is_leopard and self.camera.speed_mbps < usb.USB3_MBPS:
            return "no whole frames over a USB 2 link: push the plug quickly and firmly into a USB 3 port"
        return "no whole frames: check the cable, or use a powered hub"


def _explain(error: Exception) -> str:
    if isinstance(error, PermissionError):
        return f"no access to {error.filename}: run scripts/setup-camera"
    if isinstance(error, OSError):
        busy = error.errno == errno.EBUSY
        return _BUSY if busy else f"the camera failed ({error.strerror}): check its cable"
    return str(error)
