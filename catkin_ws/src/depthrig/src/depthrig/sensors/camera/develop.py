"""From the sensor's linear 12-bit GRBG mosaic to an 8-bit one that looks like a photograph."""

import numpy as np

WIDTH, HEIGHT = 1280, 960
WHITE = 4095

_LINEAR = np.linspace(0, 1, 1 << 14)
_SRGB = np.where(_LINEAR < 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)
_TONE_CURVE = np.rint(255 * _SRGB).astype(np.uint8)
_BALANCE_RATE = 0.1  # of the way to this frame's estimate
_BAND_ROWS = 32  # small enough to stay in the cache
# A pixel's colour, in the bits above its value: the index of the table for red, green or blue.
_COLOUR_BITS = np.tile(np.array([[1, 0], [2, 1]], np.uint16) << 12, (_BAND_ROWS // 2, WIDTH // 2))


def road_samples(raw: np.ndarray, pedestal: int) -> np.ndarray:
    """(3, N) red, green and blue, 0 to 1, from below the horizon and above the bonnet."""
    road = raw[HEIGHT // 2 : HEIGHT * 7 // 8, WIDTH // 8 : WIDTH * 7 // 8]
    rgb = np.stack([road[::16, 1::16], road[::16, ::16], road[1::16, ::16]]).reshape(3, -1) & WHITE
    return (rgb.astype(np.float32) - pedestal) / (WHITE - pedestal)


class WhiteBalance:
    """Takes the road to be grey, on average and over a second or two."""

    def __init__(self) -> None:
        self.gains = np.ones(3)
        self._rate = 1.0

    def update(self, samples: np.ndarray) -> None:
        usable = samples[:, (samples.max(axis=0) < 0.95) & (samples[1] > 0.01)]
        if usable.shape[1] > samples.shape[1] // 4:
            means = np.maximum(usable.mean(axis=1), 1e-4)
            self.gains += self._rate * (np.clip(means[1] / means, 0.4, 4) - self.gains)
            self._rate = _BALANCE_RATE


def develop(raw: np.ndarray, pedestal: int, gains: np.ndarray, has_embedded_rows: bool) -> np.ndarray:
    """Subtract the black level, apply the (red, green, blue) gains and the sRGB curve.

    The result has one geometry either way. With embedded rows on, the sensor's row 4 is the frame's row 2,
    and rows 0, 1, 958 and 959 hold no picture; with them off, the picture is moved up by 2 to match.
    """
    linear = (np.arange(WHITE + 1) - pedestal) / (WHITE - pedestal) * gains[:, None]
    tables = _TONE_CURVE[(np.clip(linear, 0, 1) * (len(_TONE_CURVE) - 1)).astype(np.intp)].ravel()
    out = np.empty((HEIGHT, WIDTH), np.uint8)
    source = raw if has_embedded_rows else raw[2:]
    for top in range(0, len(source), _BAND_ROWS):
        band = source[top : top + _BAND_ROWS] & WHITE
        band |= _COLOUR_BITS[: len(band)]
        tables.take(band, out=out[top : top + len(band)], mode="wrap")
    if has_embedded_rows:
        out[:2] = out[2:4]
    out[-2:] = out[-4:-2]
    return out
