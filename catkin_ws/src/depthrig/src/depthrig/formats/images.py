"""Image messages. Colours come out as cv_bridge gives them."""

import re
from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.formats import messages
from depthrig.formats.messages import CAMERA_FRAME, COMPRESSED_IMAGE, IMAGE, Message, MessageError
from depthrig.formats.png import decode_image, encode_png

# Channels and the conversion to BGR, by the encoding's name without its bit depth.
# OpenCV names a Bayer pattern after its second row, ROS after its first.
_LAYOUTS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_ENCODINGS = {f"{name}{bits}": (*layout, bits) for name, layout in _LAYOUTS.items() for bits in (8, 16)}
_ENCODINGS |= dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2BGR_UYVY, 8))
_ENCODINGS |= dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2BGR_YUY2, 8))
_ENCODINGS |= {"8UC1": _ENCODINGS["mono8"], "8UC3": _ENCODINGS["bgr8"]}


@dataclass(frozen=True, eq=False)
class Photo:
    """An image as it was sent. Nothing is decoded until `bgr` is called."""

    stamp_ns: int
    encoding: str  # for a compressed image, its format text
    data: np.ndarray  # pixels, or the bytes of a compressed image

    def bgr(self) -> np.ndarray:
        pixels, encoding = self.data, self.encoding
        if pixels.ndim == 1:
            try:
                pixels = decode_image(pixels.data, cv2.IMREAD_UNCHANGED, "a compressed image")
            except DepthrigError as error:
                raise MessageError(str(error)) from None
            mosaic = re.match("bayer_[rgb]{4}", encoding)
            name = (
                ("bgr", "bgra")[pixels.shape[2] == 4] if pixels.ndim == 3 else mosaic[0] if mosaic else "mono"
            )
            encoding = f"{name}{8 * pixels.itemsize}"
        _, conversion, bits = _layout(encoding)
        if conversion is not None:
            pixels = cv2.cvtColor(pixels, conversion)
        return pixels if bits == 8 else cv2.convertScaleAbs(pixels, alpha=255 / 65535)


def _layout(encoding: str) -> tuple[int, int | None, int]:
    if encoding not in _ENCODINGS:
        raise MessageError(f"image encoding {encoding!r} is not Bayer, BGR, RGB, mono or YUV 4:2:2")
    return _ENCODINGS[encoding]


def parse_image(message: Message) -> Photo:
    image = messages.parse(message)
    # A driver that leaves the stamp at zero gives only the arrival to go by.
    stamp_ns = messages.nanoseconds(image.header.stamp) or message.arrival_ns
    if message.type == COMPRESSED_IMAGE:
        return Photo(stamp_ns, image.format, image.data)
    channels, _, bits = _layout(image.encoding)
    row_bytes = image.width * channels * bits // 8
    odd_pairs = channels == 2 and image.width % 2
    if (
        min(image.width, image.height) < 2
        or odd_pairs
        or not row_bytes <= image.step <= len(image.data) // image.height
    ):
        raise MessageError(
            f"a {image.width}x{image.height} {image.encoding} image has the wrong number of bytes"
        )
    rows = image.data[: image.height * image.step].reshape(image.height, -1)[:, :row_bytes]
    if bits == 16:
        rows = np.ascontiguousarray(rows).view(">u2" if image.is_bigendian else "<u2").astype(np.uint16)
    return Photo(stamp_ns, image.encoding, rows.reshape(image.height, -1, channels) if channels > 1 else rows)


def compress_image(message: Message, photo: Photo) -> Message:
    """The same image, losslessly compressed as compressed_image_transport would name it.

    Compressed images stay as they are, and so does YUV, which PNG has no form for.
    """
    pixels, encoding = photo.data, photo.encoding
    if message.type == COMPRESSED_IMAGE or _ENCODINGS[encoding][0] == 2:
        return message
    stored = ""
    if pixels.ndim == 3:
        stored = encoding.replace("rgb", "bgr").replace("8UC3", "bgr8")
        if encoding.startswith("rgb"):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    data = compressed_bytes(photo.stamp_ns, encode_png(pixels), f"{encoding}; png compressed {stored}")
    return replace(message, type=COMPRESSED_IMAGE, data=data)


def compressed_bytes(
    stamp_ns: int, file: bytes, image_format: str, frame_id: str = CAMERA_FRAME
) -> memoryview:
    """A CompressedImage that holds an image file's bytes."""
    header = messages.header(stamp_ns, frame_id)
    return messages.serialise(
        COMPRESSED_IMAGE, header=header, format=image_format, data=np.frombuffer(file, np.uint8)
    )


def image_bytes(stamp_ns: int, pixels: np.ndarray, encoding: str, frame_id: str = CAMERA_FRAME) -> memoryview:
    """An Image, for recordings made with no ROS."""
    height, width = pixels.shape[:2]
    return messages.serialise(
        IMAGE,
        header=messages.header(stamp_ns, frame_id),
        height=height,
        width=width,
        encoding=encoding,
        is_bigendian=0,
        step=pixels.nbytes // height,
        data=np.ascontiguousarray(pixels).reshape(-1).view(np.uint8),
    )
