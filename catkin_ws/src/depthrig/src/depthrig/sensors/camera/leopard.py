"""The Leopard LI-USB30-M021C: raw Bayer that it calls YUYV, and no automatic anything."""

import contextlib
import math

import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.sensors.camera import registers, v4l2
from depthrig.sensors.camera.develop import HEIGHT, WIDTH, WhiteBalance, develop, road_samples
from depthrig.sensors.camera.exposure import TARGET, AutoExposure, Limits, Setting
from depthrig.sensors.camera.model import RATE_HZ, CameraSettings, Picture
from depthrig.sensors.camera.registers import RegisterError
from depthrig.sensors.camera.v4l2 import Device, Mode
from depthrig.sensors.health import Health, Level

_INPUT_CLOCK_HZ = 24e6
_USUAL_ROW_NS, _USUAL_PEDESTAL = 22_222.2, 300  # for when the registers cannot be read
_GROUP_HOLD, _GAIN_BITS, _EMBEDDED_ON = 0x8000, 0x0030, 0x1982
_DELAY_FRAMES = 3  # by then a new setting has taken effect
_ATTEMPTS = 3


class RegisterControl:
    """Frame rate, window and exposure by register writes: the route known to work on this camera."""

    def __init__(self, device: Device, max_exposure_ms: float, originals: dict[int, int]) -> None:
        """Set the sensor up. `originals` gains the earlier value of each register that this changes."""
        self.chip = registers.read(device, registers.CHIP_VERSION)
        dividers = math.prod(registers.read(device, address) for address in registers.PLL_DIVIDERS)
        clock_hz = _INPUT_CLOCK_HZ * registers.read(device, registers.PLL_MULTIPLIER) / max(dividers, 1)
        self.row_ns = 1e9 * registers.read(device, registers.ROW_CLOCKS) / max(clock_hz, 1)
        self.pedestal = registers.read(device, registers.PEDESTAL)
        if not 10_000 < self.row_ns < 100_000 or self.pedestal > 1000:
            raise RegisterError("its clock or black level reads as nonsense")
        self.limits = Limits(1, round(max_exposure_ms * 1e6 / self.row_ns), (1, 2, 4))
        self._control = registers.read(device, registers.CONTROL) & ~_GROUP_HOLD
        self._other_gain_bits = registers.read(device, registers.ANALOGUE_GAIN) & ~_GAIN_BITS
        wanted = {
            registers.CHIP_AUTO_EXPOSURE: registers.read(device, registers.CHIP_AUTO_EXPOSURE) & ~1,
            registers.FRAME_ROWS: round(1e9 / RATE_HZ / self.row_ns),
            registers.FIRST_ROW: 4,  # 956 rows of picture leave room for the 4 embedded ones
            registers.LAST_ROW: HEIGHT - 1,
            registers.EMBEDDED_ROWS: _EMBEDDED_ON,
        }
        for address in wanted:
            originals.setdefault(address, registers.read(device, address))
        self._write_together(device, wanted)
        for address, value in wanted.items():
            if registers.read(device, address) != value:
                raise RegisterError(f"register {address:#06x} does not keep what is written to it")

    def apply(self, device: Device, setting: Setting) -> None:
        gain = self._other_gain_bits | int(math.log2(setting.gain)) << 4
        self._write_together(device, {registers.EXPOSURE_ROWS: setting.rows, registers.ANALOGUE_GAIN: gain})

    def _write_together(self, device: Device, values: dict[int, int]) -> None:
        registers.write(device, registers.CONTROL, self._control | _GROUP_HOLD)
        try:
            for address, value in values.items():
                registers.write(device, address, value)
        finally:
            registers.write(device, registers.CONTROL, self._control)


class PlainControl:
    """Exposure by V4L2's own controls, which on this camera count rows. Either may be missing."""

    row_ns, pedestal = _USUAL_ROW_NS, _USUAL_PEDESTAL

    def __init__(self, device: Device, max_exposure_ms: float) -> None:
        cap = round(max_exposure_ms * 1e6 / self.row_ns)
        fewest, most = device.control_range(v4l2.EXPOSURE) or (cap, cap)
        lowest, highest = device.control_range(v4l2.GAIN) or (1, 1)
        self._unit_gain = min(max(lowest, 8), max(highest, 1))  # the vendor's tool starts at 8
        gains = tuple(gain for gain in (1, 2, 4) if gain * self._unit_gain <= max(highest, 1))
        self.limits = Limits(max(fewest, 1), max(min(most, cap), fewest, 1), gains)

    def apply(self, device: Device, setting: Setting) -> None:
        device.set_control(v4l2.EXPOSURE, setting.rows)
        device.set_control(v4l2.GAIN, round(setting.gain * self._unit_gain))


class LeopardCamera:
    """Outlives restarts and replugs, so that it resumes with the exposure and colour that it had."""

    def __init__(self, settings: CameraSettings, colour: bool) -> None:
        self._settings, self._colour = settings, colour
        self._exposure, self._balance = AutoExposure(), WhiteBalance()
        self._control: RegisterControl | PlainControl | None = None
        self._originals: dict[int, int] = {}
        self._attempts, self._refusal = 0, ""
        self._asked: Setting | None = None
        self._frames_since_write = 0
        self._last_count: int | None = None
        self._values: dict[str, object] = {}
        self._skipped, self._shown_level = 0, TARGET

    def prepare(self, device: Device, recovering: bool) -> Mode:
        modes = [mode for mode in device.modes(v4l2.YUYV) if (mode.width, mode.height) == (WIDTH, HEIGHT)]
        if not modes:
            raise DepthrigError(f"the camera does not offer {WIDTH} x {HEIGHT}: replug it into a USB 3 port")
        with contextlib.suppress(RegisterError):
            self._values["firmware"] = registers.firmware_version(device)
        if recovering:
            with contextlib.suppress(RegisterError):
                registers.run_freely(device)
        if self._attempts:
            self._restore(device)
        # Starting the stream reloads the firmware's register table, so set-up waits for the first frame.
        self._control = self._last_count = None
        return min(modes, key=lambda mode: (mode.rate_hz < RATE_HZ, abs(mode.rate_hz - RATE_HZ)))

    def is_whole(self, data: bytes) -> bool:
        return len(data) == WIDTH * HEIGHT * 2

    def picture(self, device: Device, data: bytes) -> Picture | None:
        try:
            if self._control is None:
                self._set_up(device)
                return None
            return self._picture(device, self._control, np.frombuffer(data, "<u2").reshape(HEIGHT, WIDTH))
        except RegisterError as error:
            self._control, self._refusal = None, str(error)
            return None

    def health(self) -> Health:
        values = self._values | {"frames_skipped_by_sensor": self._skipped}
        if isinstance(self._control, PlainControl):
            return Health(Level.WARN, f"using plain V4L2 controls, since {self._refusal}", values)
        if self._shown_level < TARGET / 4:
            return Health(Level.WARN, "too dark: take the lens cap off, or raise max_exposure_ms", values)
        if self._shown_level > TARGET * 4:
            return Health(Level.WARN, "too bright: close the lens's aperture", values)
        return Health(Level.OK, "streaming", values)

    def _set_up(self, device: Device) -> None:
        if self._attempts < _ATTEMPTS:
            self._attempts += 1
            self._control = RegisterControl(device, self._settings.max_exposure_ms, self._originals)
            self._values["chip"] = f"{self._control.chip:#06x}"
            self._refusal = "no whole frame follows the register set-up"
        else:
            self._restore(device)
            self._control = PlainControl(device, self._settings.max_exposure_ms)
        self._ask(device, self._control, self._exposure.setting(self._control.limits))

    def _restore(self, device: Device) -> None:
        for address, value in self._originals.items():
            with contextlib.suppress(RegisterError):
                registers.write(device, address, value)

    def _picture(
        self, device: Device, control: RegisterControl | PlainControl, raw: np.ndarray
    ) -> Picture | None:
        self._frames_since_write += 1
        settled = self._frames_since_write >= _DELAY_FRAMES
        report = registers.embedded(raw)
        if isinstance(control, PlainControl) and self._asked and settled:
            taken_with = self._asked
        elif isinstance(control, PlainControl):
            taken_with = None
        elif report:
            taken_with, self._attempts = Setting(report.rows, report.gain), 0
            self._count_skipped(report.count)
        elif settled:
            raise RegisterError("its frames carry no register row")
        else:
            return None
        samples = road_samples(raw, control.pedestal)
        if taken_with:
            self._exposure.meter(samples[1], taken_with, control.limits)
            setting = self._exposure.setting(control.limits)
            if setting != self._asked or (settled and setting != taken_with):
                self._ask(device, control, setting)
            elif setting == taken_with:
                self._shown_level = self._exposure.level * self._exposure.digital_gain(taken_with)
        if self._colour:
            self._balance.update(samples)
        taken_with = taken_with or self._exposure.setting(control.limits)
        # No gain is under 1, so that a clipped highlight stays white.
        gains = self._balance.gains / self._balance.gains.min() * self._exposure.digital_gain(taken_with)
        exposure_ns = round(taken_with.rows * control.row_ns)
        self._values |= {"exposure_ms": round(exposure_ns / 1e6, 2), "analogue_gain": taken_with.gain}
        pixels = develop(raw, control.pedestal, gains, has_embedded_rows=report is not None)
        return Picture(pixels, "bayer_grbg8" if self._colour else "mono8", exposure_ns)

    def _ask(self, device: Device, control: RegisterControl | PlainControl, setting: Setting) -> None:
        control.apply(device, setting)
        self._asked, self._frames_since_write = setting, 0

    def _count_skipped(self, count: int) -> None:
        if self._last_count is not None:
            self._skipped += (count - self._last_count - 1) % 65536
        self._last_count = count
