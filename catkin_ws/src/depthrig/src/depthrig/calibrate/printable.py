"""The board as a one-page vector PDF, at its true size."""

import numpy as np

from depthrig.calibrate.board import Board

_POINTS_PER_M = 72 / 0.0254
_MARGIN_SQUARES = 0.625  # With it, the default board fits A1 paper and 24 x 36 inches.


def page_size_m(board: Board) -> np.ndarray:
    return 2 * (board.half_size + _MARGIN_SQUARES) * board.square_m


def board_pdf(board: Board) -> bytes:
    side = board.square_m * _POINTS_PER_M
    width, height = page_size_m(board) * _POINTS_PER_M
    squares = [
        f"{column + _MARGIN_SQUARES} {row + _MARGIN_SQUARES} 1 1 re"
        for row, column in np.ndindex(board.rows + 1, board.columns + 1)
        if (row + column) % 2
    ]
    label = f"--board {board} --square {board.square_m:g}     Print at 100%, then measure the squares."
    # Black ink alone: a black mixed from colours is clear to the LiDAR's infrared.
    drawing = "\n".join(
        [
            f"{side:.5f} 0 0 {side:.5f} 0 0 cm 0 0 0 1 k",
            *squares,
            f"f BT /F 0.07 Tf {_MARGIN_SQUARES} 0.12 Td ({label}) Tj ET",
        ]
    )
    objects = [
        "<</Type/Catalog/Pages 2 0 R/ViewerPreferences<</PrintScaling/None>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {width:.3f} {height:.3f}]/Contents 4 0 R"
        "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        f"<</Length {len(drawing)}>>\nstream\n{drawing}\nendstream",
    ]
    text, index = "%PDF-1.6\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n"
    return (text + index + trailer).encode("ascii")
