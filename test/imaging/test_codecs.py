"""Image files as cameras and editors write them."""

import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from crack_perception.errors import ImageError
from crack_perception.imaging.codecs import decode_image, read_image, write_image

GREY = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8), (96, 64))
BGR = np.dstack([GREY] * 3)


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize(
    "pixels",
    [
        GREY,
        GREY.astype(np.uint16) * 257,
        BGR.astype(np.uint16) * 257,
        BGR.astype(np.uint16) * 16,
        np.dstack([BGR, np.full_like(GREY, 255)]),
    ],
    ids=["grey", "grey16", "colour16", "colour12", "alpha"],
)
def test_grey_16_bit_and_alpha_images_decode_to_8_bit_bgr(tmp_path, pixels, suffix):
    write_image(path := tmp_path / f"pont é 1{suffix}", pixels)
    np.testing.assert_array_equal(read_image(path), BGR)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(BGR, quarter_turns)).save(
        path := tmp_path / f"a{suffix}", exif=exif, **{"quality": 98} if suffix in ".jpg.webp" else {}
    )
    np.testing.assert_allclose(read_image(path), BGR, atol=6)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.7])
def test_truncated_file_raises_an_error_that_names_it(tmp_path, suffix, fraction):
    data = cv2.imencode(suffix, BGR)[1]
    data[: int(fraction * len(data))].tofile(path := tmp_path / f"truncated{suffix}")
    with pytest.raises(ImageError, match=f"truncated{suffix} cannot be decoded"):
        read_image(path)


def test_file_name_of_maximum_length_can_be_written(tmp_path):
    write_image(tmp_path / f"{'n' * 251}.png", BGR)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("suffix", "size", "expected_size"),
    [
        (".jpg", (3840, 2160), (960, 540)),
        (".jpg", (720, 1280), (360, 640)),
        (".jpg", (1278, 720), (1278, 720)),  # half size is below min_side_px
        (".jpg", (1921, 1080), (1921, 1080)),  # the width is not divisible by 2
        (".png", (1920, 1080), (1920, 1080)),
    ],
)
def test_jpeg_reduction_keeps_the_minimum_side(suffix, size, expected_size):
    image, original_size = decode_image(cv2.imencode(suffix, np.zeros((*size[::-1], 3), np.uint8))[1], "a frame", 640)
    assert (image.shape[1::-1], original_size) == (expected_size, size)


def make_png_with_header_size(side):
    """Return a small PNG whose header declares `side` x `side` pixels."""
    file = io.BytesIO()
    Image.new("1", (8, 8)).save(file, "PNG")
    data = bytearray(file.getvalue())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return np.frombuffer(data, np.uint8)


@pytest.mark.parametrize("side", [13_000, 30_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, side):
    with pytest.raises(ImageError, match="160 megapixels"):
        decode_image(make_png_with_header_size(side), "a message")
    make_png_with_header_size(side).tofile(path := tmp_path / "huge.png")
    with path.open("ab") as file:
        file.truncate(2 * 10**9)
    script = f"""
import pathlib
from crack_perception.imaging.codecs import read_image
try:
    read_image(pathlib.Path({str(path)!r}))
except ValueError as error:
    print(error, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    message, _, peak_kb = subprocess.check_output([sys.executable, "-c", script], text=True).rpartition(" ")
    assert "160 megapixels" in message
    assert int(peak_kb) < 300_000
