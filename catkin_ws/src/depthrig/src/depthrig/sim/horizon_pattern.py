"""Where a Livox Horizon points: six stacked beams sweep at 122.5 Hz while their centre circles at 10.3 Hz.

The series is a fit, good to 0.05 degrees, to the table that Livox publishes for its own simulator.
"""

import numpy as np

POINTS_PER_SECOND = 240_000
LINES = 6


def directions(first: int, count: int) -> np.ndarray:
    """Unit vectors, (count, 3), of the firings from number `first` on: x forward, y left, z up."""
    sweeps = np.arange(first // LINES, (first + count - 1) // LINES + 1)[:, None]
    t = sweeps * (LINES / POINTS_PER_SECOND)
    u = 2.5 - np.arange(LINES)
    a = 2 * np.pi * (7352 / 60) * t + 0.0193
    b = 2 * np.pi * (619 / 60) * t + 0.0016
    cos, sin = np.cos, np.sin
    azimuth = (
        -27.53 * cos(a)
        - 1.02 * cos(3 * a)
        - 0.08 * cos(5 * a)
        - (11.47 + 1.20 * cos(2 * a) + 0.13 * cos(4 * a)) * cos(b)
        + 0.51 * cos(a) * cos(2 * b)
        + u * (0.06 * sin(2 * a) - 0.09 * cos(a) * sin(b))
    )
    elevation = (
        (10.73 + 0.42 * cos(2 * a)) * sin(b)
        - 0.55 * sin(a)
        - 0.58 * sin(3 * a)
        - 0.51 * cos(a) * sin(2 * b)
        + 0.892 * u
    )
    wanted = slice(first % LINES, first % LINES + count)
    azimuth, elevation = np.radians(azimuth.ravel()[wanted]), np.radians(elevation.ravel()[wanted])
    level = cos(elevation)
    return np.column_stack([level * cos(azimuth), level * sin(azimuth), sin(elevation)])
