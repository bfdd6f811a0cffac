from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.errors import ImageError
from crack_perception.messages.images import decode_image_message, fill_image, raw_to_bgr

BLUE, GREEN, RED = COLOR_BGR = 40, 120, 200
Y, U, V = 132, 81, 169  # the same color in BT.601
CHANNEL_VALUES = {"b": BLUE, "g": GREEN, "r": RED, "a": 255}
SAMPLE_PATTERNS = {  # the smallest repeating block of samples
    **{
        f"{order}8": [[CHANNEL_VALUES[channel] for channel in order] * 2] * 2
        for order in ("bgr", "rgb", "bgra", "rgba")
    },
    "8UC3": [[*COLOR_BGR] * 2] * 2,
    "yuv422": [[U, Y, V, Y]] * 2,
    "yuv422_yuy2": [[Y, U, Y, V]] * 2,
    **{
        f"bayer_{order}{bits}": [[CHANNEL_VALUES[channel] for channel in row] for row in (order[:2], order[2:])]
        for order in ("rggb", "bggr", "gbrg", "grbg")
        for bits in (8, 16)
    },
    "mono8": [[99, 99]] * 2,
    "mono16": [[99, 99]] * 2,
    "nv12": [[Y, Y]] * 2,
    "nv21": [[Y, Y]] * 2,
}


def make_message(encoding, width, height, padding=0, is_big_endian=False):
    rows = np.tile(np.uint8(SAMPLE_PATTERNS[encoding]), (height // 2, width // 2))
    if encoding.startswith("nv"):
        rows = np.vstack([rows, np.tile(np.uint8([U, V] if encoding == "nv12" else [V, U]), (height // 2, width // 2))])
    if encoding.endswith("16"):
        rows = (rows.astype(np.uint16) * 256 + 7).astype(">u2" if is_big_endian else "<u2").view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    return SimpleNamespace(
        encoding=encoding,
        width=width,
        height=height,
        step=rows.shape[1],
        is_bigendian=is_big_endian,
        data=rows.tobytes(),
    )


@pytest.mark.parametrize("encoding", SAMPLE_PATTERNS)
@given(st.integers(2, 12), st.integers(2, 12), st.integers(0, 9), st.booleans())
def test_every_encoding_decodes_to_the_same_color(encoding, half_width, half_height, padding, is_big_endian):
    image = raw_to_bgr(make_message(encoding, 2 * half_width, 2 * half_height, padding, is_big_endian))
    expected = np.broadcast_to(99 if "mono" in encoding else COLOR_BGR, (2 * half_height, 2 * half_width, 3))
    assert image.dtype == np.uint8
    np.testing.assert_allclose(image, expected, atol=3)


@given(
    st.sampled_from([*SAMPLE_PATTERNS, "32FC1", ""]),
    st.integers(0, 9),
    st.integers(0, 9),
    st.integers(0, 40),
    st.binary(max_size=400),
)
def test_arbitrary_message_decodes_or_raises_image_error(encoding, width, height, step, data):
    try:
        image = raw_to_bgr(
            SimpleNamespace(encoding=encoding, width=width, height=height, step=step, is_bigendian=0, data=data)
        )
    except ImageError:
        return
    assert image.shape == (height, width, 3)


@given(st.integers(1, 20), st.integers(1, 20))
def test_fill_image_round_trips_a_non_contiguous_array(width, height):
    original_image = np.random.default_rng(0).integers(0, 256, (height, 2 * width, 3), np.uint8)[:, ::2]
    np.testing.assert_array_equal(raw_to_bgr(fill_image(SimpleNamespace(), original_image)), original_image)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_compressed_color_and_grayscale_decode_and_invalid_data_raises(suffix):
    for original_image in (np.full((16, 24, 3), COLOR_BGR, np.uint8), np.full((16, 24, 1), 99, np.uint8)):
        data = cv2.imencode(suffix, original_image)[1].tobytes()
        image, _ = decode_image_message(SimpleNamespace(format=suffix, data=data))
        np.testing.assert_allclose(image, np.broadcast_to(original_image, (16, 24, 3)), atol=3)
    for invalid_data in (b"", b"not an image", data[: len(data) // 2]):
        with pytest.raises(ImageError):
            decode_image_message(SimpleNamespace(format=suffix, data=invalid_data))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_unscaled_16_bit_samples_are_scaled_by_bit_depth(bits):
    data = (np.uint16([10, 200]) << (bits - 8)).astype("<u2").tobytes()
    image = raw_to_bgr(SimpleNamespace(encoding="mono16", width=2, height=1, step=4, is_bigendian=0, data=data))
    assert image[0, :, 0].tolist() == [10, 200]
