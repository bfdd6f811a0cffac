"""Decoding and encoding of image files and compressed camera frames."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError
from crack_perception.files import atomic_write
from crack_perception.limits import MAX_PIXELS, check_pixel_count

_COLOUR_FLAGS = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
_REDUCED_JPEG_FLAGS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS applies instead
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # image editors write megabytes of metadata


def read_image(path: Path) -> ImageU8:
    """Read an image file as 8-bit BGR, with its EXIF orientation applied."""
    if path.suffix.lower() != ".webp":
        return convert_to_uint8(read_samples(path, _COLOUR_FLAGS))
    with _open_header(path, path) as image:  # OpenCV releases for NumPy 1 ignore a WebP's orientation
        rgb = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))


def read_samples(path: Path, flags: int) -> NDArray[np.integer]:
    """Read an image file as uint8 or uint16 samples, with OpenCV's IMREAD `flags`."""
    with _open_header(path, path):
        return _decode_with_opencv(np.fromfile(path, np.uint8), path, flags)


def decode_image(data: ImageU8, source: object, min_side_px: int | None = None) -> tuple[ImageU8, tuple[int, int]]:
    """Decode a compressed camera frame to 8-bit BGR, and return it with its original (width, height).

    With `min_side_px`, a JPEG may be decoded at a reduced size whose longer side is at least that. EXIF orientation
    is ignored, because boxes must match CameraInfo. `source` names the frame in error messages.
    """
    with _open_header(io.BytesIO(data.data), source) as header:
        flags = _select_decode_flags(header, min_side_px) | cv2.IMREAD_IGNORE_ORIENTATION
        return convert_to_uint8(_decode_with_opencv(data, source, flags)), header.size


def decode_samples(data: ImageU8, source: object, flags: int) -> NDArray[np.integer]:
    """Decode compressed `data` to uint8 or uint16 samples, with OpenCV's IMREAD `flags`."""
    with _open_header(io.BytesIO(data.data), source):
        return _decode_with_opencv(data, source, flags)


def write_image(path: Path, image: ImageU8) -> None:
    """Write `image` atomically, in the format that the suffix of `path` names."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def convert_to_uint8(samples: NDArray[np.integer]) -> ImageU8:
    """Scale samples to 8 bits. The bit depth is inferred, as many cameras store 10 or 12 bits unscaled in 16."""
    if samples.itemsize == 1:
        return samples.view(np.uint8)
    max_sample = int(samples.max())
    bit_depth = next(bit_depth for bit_depth in (10, 12, 16) if max_sample < 2**bit_depth)
    return np.asarray(np.right_shift(samples, bit_depth - 8), np.uint8)


@contextmanager
def _open_header(file: Path | io.BytesIO, source: object) -> Iterator[Image.Image]:
    """Check the image's size from its header, and convert the block's decoding errors to ImageError.

    A small file can decompress to gigabytes, and OpenCV cannot report a size without decoding.
    """
    try:
        with Image.open(file) as image:
            check_pixel_count(image.width * image.height, source)
            yield image
    except Image.DecompressionBombError:  # Pillow's own limit, which is above MAX_PIXELS
        check_pixel_count(MAX_PIXELS + 1, source)
    except ImageError:
        raise
    except (OSError, ValueError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or is not an image"
        raise ImageError(f"{source} cannot be decoded: {reason}") from error


def _select_decode_flags(header: Image.Image, min_side_px: int | None) -> int:
    """Return the flags for the largest JPEG reduction that divides both sides and keeps `min_side_px`."""
    if min_side_px and header.format == "JPEG":
        for factor, flags in _REDUCED_JPEG_FLAGS.items():
            if header.width % factor == header.height % factor == 0 and max(header.size) >= factor * min_side_px:
                return flags
    return _COLOUR_FLAGS


def _decode_with_opencv(data: ImageU8, source: object, flags: int) -> NDArray[np.integer]:
    try:
        samples = cv2.imdecode(data, flags)
    except cv2.error:
        samples = None
    if samples is None:
        raise ImageError(f"{source} cannot be decoded: it is damaged or truncated")
    if samples.dtype not in (np.uint8, np.uint16):
        raise ImageError(f"{source} has {samples.dtype} samples; save it with 8-bit or 16-bit unsigned integers")
    return np.asarray(samples)
