"""Converts sensor_msgs images to and from arrays. Accepts any object with the message's fields."""

import array
from typing import Any, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError
from crack_perception.imaging.codecs import convert_to_uint8, decode_image


class RawImage(Protocol):
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


_RawImageT = TypeVar("_RawImageT", bound=RawImage)


class _PixelLayout(NamedTuple):
    channels: int
    sample_bytes: int
    conversion_code: int | None  # for cv2.cvtColor; None if the data is already BGR
    has_chroma_plane: bool = False  # a chroma plane of height / 2 rows follows the luma plane


_COLOR_FORMATS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    # OpenCV names a Bayer pattern by its second row and column, ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_LAYOUTS = {
    **{
        f"{name}{8 * size}": _PixelLayout(channels, size, code)
        for name, (channels, code) in _COLOR_FORMATS.items()
        for size in (1, 2)
    },
    **dict.fromkeys(("yuv422", "uyvy"), _PixelLayout(2, 1, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _PixelLayout(2, 1, cv2.COLOR_YUV2BGR_YUY2)),
    "nv12": _PixelLayout(1, 1, cv2.COLOR_YUV2BGR_NV12, has_chroma_plane=True),
    "nv21": _PixelLayout(1, 1, cv2.COLOR_YUV2BGR_NV21, has_chroma_plane=True),
    "8UC1": _PixelLayout(1, 1, cv2.COLOR_GRAY2BGR),
    "8UC3": _PixelLayout(3, 1, None),
}


def raw_to_bgr(message: RawImage) -> ImageU8:
    """Convert an Image message to BGR. For bgr8, the result is a view of the message's buffer."""
    layout = _LAYOUTS.get(message.encoding)
    if layout is None:
        raise ImageError(f"encoding '{message.encoding}' is not one of: {', '.join(_LAYOUTS)}")
    row_bytes = message.width * layout.channels * layout.sample_bytes
    samples = get_pixel_rows(message, row_bytes, layout.has_chroma_plane)
    if layout.sample_bytes == 2:
        samples = convert_to_uint8(samples.view(">u2" if message.is_bigendian else "<u2"))
    pixels = samples.reshape(-1, message.width, layout.channels)
    try:
        return pixels if layout.conversion_code is None else np.asarray(cv2.cvtColor(pixels, layout.conversion_code))
    except cv2.error as error:
        reason = "YUV requires an even width and height"
        raise ImageError(f"{_describe_image(message)} cannot be converted; {reason}") from error


def get_pixel_rows(message: RawImage, row_bytes: int, has_chroma_plane: bool = False) -> ImageU8:
    """Return a (rows, `row_bytes`) view of the message's buffer, without the padding of its rows."""
    data = np.frombuffer(message.data, np.uint8)
    row_count, step = message.height, message.step
    if has_chroma_plane:
        row_count = row_count * 3 // 2
        if data.size == row_count * message.width:  # some drivers include the chroma plane in `step`
            step = message.width
    if not row_bytes or not row_count or step < row_bytes or data.size < row_count * step:
        raise ImageError(f"{data.size} bytes are inconsistent with {_describe_image(message)}")
    return data[: row_count * step].reshape(row_count, step)[:, :row_bytes]


def decode_image_message(message: Any, min_side_px: int | None = None) -> tuple[ImageU8, tuple[int, int]]:
    """Decode an Image or a CompressedImage to BGR, and return it with the full (width, height).

    With `min_side_px`, a JPEG may be decoded at a reduced size whose longer side is at least that.
    """
    if hasattr(message, "encoding"):
        return raw_to_bgr(message), (message.width, message.height)
    return decode_image(np.frombuffer(message.data, np.uint8), f"'{message.format}' data", min_side_px)


def fill_image(message: _RawImageT, image: ImageU8) -> _RawImageT:
    """Copy a BGR or grayscale `image` into `message`, and return the message."""
    message.height, message.width = image.shape[:2]
    message.encoding = "mono8" if image.ndim == 2 else "bgr8"
    message.step = image[0].nbytes
    data = array.array("B")  # rclpy validates any other type byte by byte
    data.frombytes(np.ascontiguousarray(image).data.cast("B"))
    message.data = data
    return message


def _describe_image(message: RawImage) -> str:
    return f"a {message.width}x{message.height} {message.encoding} image with step {message.step}"
