import struct
from itertools import groupby
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from crack_perception.errors import ImageError
from crack_perception.geometry.camera import Camera
from crack_perception.geometry.transforms import LocalizationError
from crack_perception.imaging.rvl import decode_rvl
from crack_perception.messages.depth_images import convert_depth_image

WIDTH, HEIGHT, FOCAL_PX = 160, 120, 140.0
CAMERA = Camera((WIDTH, HEIGHT), (FOCAL_PX, FOCAL_PX), (80, 60))
PLANE_NORMAL, PLANE_OFFSET_M = np.array([0.2, -0.3, 1]), 2.0
QUANTIZATION_SCALE = 100.0 * 101  # the transport's defaults: depth_quantization 100, depth_max 10
QUANTIZATION_OFFSET = 1 - QUANTIZATION_SCALE / 10


def render_depths_m():
    """Return the depths of the plane, with NaN in the left quarter."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    rays = np.dstack([(columns - 80) / FOCAL_PX, (rows - 60) / FOCAL_PX, np.ones_like(rows)])
    return np.where(columns < WIDTH / 4, np.nan, PLANE_OFFSET_M / (rays @ PLANE_NORMAL))


def convert_to_millimeters(depths_m):
    return np.nan_to_num(depths_m * 1000).round().astype(np.uint16)


def make_raw_image(samples, encoding, byte_order="<", padding_bytes=0):
    rows = samples.astype(samples.dtype.newbyteorder(byte_order)).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding_bytes)))
    fields = {"width": samples.shape[1], "height": len(rows), "step": rows.shape[1], "data": rows.tobytes()}
    return SimpleNamespace(encoding=encoding, is_bigendian=byte_order == ">", **fields)


def encode_rvl(samples):
    values, previous = [], 0
    runs = [list(run) for _, run in groupby([0, *samples.ravel().tolist()], bool)]
    runs[0].pop()
    for zeros, nonzeros in zip(runs[::2], [*runs[1::2], []], strict=False):
        values += [len(zeros), len(nonzeros)]
        for sample in nonzeros:
            delta, previous = sample - previous, sample
            values.append((delta << 1) ^ (delta >> 31))
    hex_digits = ""
    for value in values:
        *low_digits, high_digit = (int(digit) for digit in reversed(f"{value:o}"))
        hex_digits += "".join(f"{digit | 8:x}" for digit in low_digits) + str(high_digit)
    words = [int(hex_digits[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(hex_digits), 8)]
    return struct.pack(f"<{2 + len(words)}I", *samples.shape[::-1], *words)


def make_compressed_depth(encoding, codec):
    depths_m = render_depths_m()
    samples = convert_to_millimeters(depths_m)
    if encoding == "32FC1":
        samples = np.nan_to_num(QUANTIZATION_SCALE / depths_m + QUANTIZATION_OFFSET).astype(np.uint16)
    payload = encode_rvl(samples) if codec == "rvl" else cv2.imencode(".png", samples)[1].tobytes()
    header = struct.pack("<iff", 0, QUANTIZATION_SCALE, QUANTIZATION_OFFSET)
    return SimpleNamespace(format=f"{encoding}; compressedDepth {codec}".strip(), data=header + payload)


def assert_points_on_plane(points):
    assert 1000 < len(points) <= 3000
    np.testing.assert_allclose(points @ PLANE_NORMAL, PLANE_OFFSET_M, atol=1e-3)


@pytest.mark.parametrize("encoding", ["16UC1", "mono16", "32FC1"])
@pytest.mark.parametrize(("byte_order", "padding_bytes"), [("<", 0), (">", 3)])
def test_raw_depth_gives_points_on_the_plane(encoding, byte_order, padding_bytes):
    depths_m = render_depths_m()
    samples = depths_m.astype(np.float32) if encoding == "32FC1" else convert_to_millimeters(depths_m)
    assert_points_on_plane(convert_depth_image(make_raw_image(samples, encoding, byte_order, padding_bytes), CAMERA))


@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
@pytest.mark.parametrize("codec", ["png", "rvl", ""])
def test_compressed_depth_gives_points_on_the_plane(encoding, codec):
    assert_points_on_plane(convert_depth_image(make_compressed_depth(encoding, codec), CAMERA))


def test_png_from_the_compressed_transport_gives_points_on_the_plane():
    png = cv2.imencode(".png", convert_to_millimeters(render_depths_m()))[1]
    assert_points_on_plane(convert_depth_image(SimpleNamespace(format="16UC1; png compressed ", data=png), CAMERA))


@pytest.mark.parametrize("sample", [*np.float32([np.inf, -np.inf, np.nan, 0, -1]), *np.uint16([0, 65535])])
def test_invalid_samples_give_no_points(sample):
    message = make_raw_image(np.full((HEIGHT, WIDTH), sample), "32FC1" if sample.itemsize == 4 else "16UC1")
    assert convert_depth_image(message, CAMERA).shape == (0, 3)


def test_errors_name_the_encoding_and_the_calibration_size():
    with pytest.raises(ImageError, match="'rgb8' is not one of: 16UC1"):
        convert_depth_image(make_raw_image(np.zeros((HEIGHT, WIDTH), np.uint8), "rgb8"), CAMERA)
    with pytest.raises(LocalizationError, match="CameraInfo is for 160x120, and the image is 8x4"):
        convert_depth_image(make_raw_image(np.zeros((4, 8), np.uint16), "16UC1"), CAMERA)


@pytest.mark.parametrize("codec", ["png", "rvl"])
@pytest.mark.parametrize("byte_count", [0, 14, 40, 400])
def test_truncated_compressed_depth_raises_image_error(codec, byte_count):
    message = make_compressed_depth("16UC1", codec)
    message.data = message.data[:byte_count]
    with pytest.raises(ImageError):
        convert_depth_image(message, CAMERA)


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2), elements=st.just(0) | st.integers(0, 65535)))
def test_rvl_round_trip(samples):
    np.testing.assert_array_equal(decode_rvl(np.frombuffer(encode_rvl(samples), np.uint8)), samples)


def test_rvl_decodes_a_stream_derived_from_the_format_definition():
    # 1 zero; 2 nonzero samples; +5 is 10, or the nibbles A 1; -2 is 3.
    data = np.frombuffer(struct.pack("<3I", 3, 1, 0x12A13000), np.uint8)
    assert decode_rvl(data).tolist() == [[0, 5, 3]]
