"""The chessboard. Its frame has the origin at the centre, x along a row, and z pointing into the front."""

import re
from dataclasses import dataclass

import numpy as np

from depthrig.core.errors import DepthrigError

MIN_CORNERS, MAX_CORNERS = 3, 30
MIN_SQUARE_M, MAX_SQUARE_M = 0.002, 0.5


class SpoiledView(DepthrigError):
    """One view cannot be used. The message names the sensor and the reason."""


@dataclass(frozen=True)
class Board:
    """`columns` and `rows` count inner corners: the points where four squares meet."""

    columns: int
    rows: int
    square_m: float

    @staticmethod
    def parse(corners: str, square_m: float) -> "Board":
        """Check a board as a user gives it, such as ("7x5", 0.08)."""
        match = re.fullmatch(r"\s*(\d{1,3})\s*[xX\N{MULTIPLICATION SIGN}*,]\s*(\d{1,3})\s*", corners)
        if not match or not all(MIN_CORNERS <= int(side) <= MAX_CORNERS for side in match.groups()):
            raise DepthrigError(
                f"the board {corners!r} should count inner corners, such as 7x5,"
                f" with {MIN_CORNERS} to {MAX_CORNERS} each way"
            )
        if not MIN_SQUARE_M <= square_m <= MAX_SQUARE_M:
            raise DepthrigError(f"the square size {square_m:g} should be in metres, such as 0.08 for 8 cm")
        return Board(int(match[1]), int(match[2]), square_m)

    def __str__(self) -> str:
        return f"{self.columns}x{self.rows}"

    @property
    def half_size(self) -> np.ndarray:
        """Half of the pattern's width and height, in squares."""
        return np.array([self.columns + 1, self.rows + 1]) / 2

    @property
    def corners(self) -> np.ndarray:
        """The (rows * columns, 3) inner corners in metres, row by row."""
        y, x = np.indices((self.rows, self.columns)).reshape(2, -1)
        centred = [x - (self.columns - 1) / 2, y - (self.rows - 1) / 2, np.zeros(len(x))]
        return np.column_stack(centred) * self.square_m

    @property
    def turns(self) -> np.ndarray:
        """Each order of the corners that turning the board in its plane can produce, one to a row."""
        grid = np.arange(self.rows * self.columns).reshape(self.rows, self.columns)
        step = 1 if self.rows == self.columns else 2
        return np.array([np.rot90(grid, quarters).ravel() for quarters in range(0, 4, step)])

    def square_px(self, pixels: np.ndarray) -> float:
        """The usual side of a square in an image, from its (corners, 2) pixels."""
        steps = np.diff(pixels.reshape(self.rows, self.columns, 2), axis=1)
        return float(np.median(np.linalg.norm(steps, axis=2)))

    def shift(self, pixels: np.ndarray, other: np.ndarray) -> float:
        """How far the corners moved between two images, on average, in squares."""
        moved_px = np.linalg.norm(pixels[self.turns] - other, axis=2).mean(axis=1).min()
        return float(moved_px) / self.square_px(pixels)
