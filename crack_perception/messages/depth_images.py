"""Converts depth images (REP 118), raw or compressed, to a sparse grid of 3D points."""

import math
import struct
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float64Array, ImageU8
from crack_perception.errors import ImageError
from crack_perception.geometry.camera import Camera
from crack_perception.imaging.codecs import decode_samples
from crack_perception.imaging.rvl import decode_rvl
from crack_perception.messages.images import get_pixel_rows

DEPTH_ENCODINGS = ("16UC1", "32FC1")
_SAMPLE_TYPES = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}  # some drivers label 16UC1 as mono16
_METERS_PER_MILLIMETER = 0.001
_SATURATED_MM = 65535
_MAX_POINT_COUNT = 3000
_COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")  # the format, and two inverse depth quantization parameters


def get_encoding(message: Any) -> str:
    """Return an Image's encoding, or the source encoding that a CompressedImage's format names."""
    return str(message.encoding if hasattr(message, "encoding") else message.format.partition(";")[0].strip())


def has_depth_samples(message: Any) -> bool:
    """Return whether the image's encoding can hold depth."""
    return get_encoding(message) in _SAMPLE_TYPES


def convert_depth_image(message: Any, camera: Camera) -> Float64Array:
    """Return the (N, 3) valid points of a regular pixel grid, in metres in the optical frame, or raise ImageError."""
    if not has_depth_samples(message):
        raise ImageError(f"encoding '{get_encoding(message)}' is not one of: {', '.join(_SAMPLE_TYPES)}")
    samples, inverse_depth_parameters = _decode_depth_samples(message)
    height, width = samples.shape
    camera.validate_calibration((width, height))
    rows, columns, rays = _compute_sampling_grid(camera)
    depths_m = _convert_to_meters(samples[rows, columns], inverse_depth_parameters)
    is_valid = np.isfinite(depths_m) & (depths_m > 0)
    return np.asarray(rays[is_valid] * depths_m[is_valid, None])


def _decode_depth_samples(message: Any) -> tuple[NDArray[Any], tuple[float, float] | None]:
    """Return the (height, width) samples and, if they are quantized inverse depths, the quantization parameters."""
    encoding = get_encoding(message)
    if hasattr(message, "encoding"):
        sample_type = np.dtype((">" if message.is_bigendian else "<") + _SAMPLE_TYPES[encoding])
        return get_pixel_rows(message, message.width * sample_type.itemsize).view(sample_type), None
    data = np.frombuffer(message.data, np.uint8)
    if "compressedDepth" not in message.format:
        return _decode_png(data, message.format), None
    if data.size <= _COMPRESSED_DEPTH_HEADER.size:
        raise ImageError(f"'{message.format}' data of {data.size} bytes is truncated")
    _, scale, offset = _COMPRESSED_DEPTH_HEADER.unpack_from(data.data)
    payload = data[_COMPRESSED_DEPTH_HEADER.size :]
    samples = decode_rvl(payload) if message.format.endswith("rvl") else _decode_png(payload, message.format)
    return samples, (scale, offset) if encoding == "32FC1" else None


def _decode_png(data: ImageU8, message_format: str) -> NDArray[np.integer]:
    samples = decode_samples(data, f"'{message_format}' data", cv2.IMREAD_UNCHANGED)
    if samples.ndim != 2 or samples.itemsize != 2:
        raise ImageError(f"'{message_format}' data must have one 16-bit channel; use the compressedDepth transport")
    return samples


def _convert_to_meters(samples: NDArray[Any], inverse_depth_parameters: tuple[float, float] | None) -> Float64Array:
    """Return the depths. An invalid sample gives 0, NaN or Inf."""
    with np.errstate(all="ignore"):
        values = samples.astype(np.float64)
        if inverse_depth_parameters:
            scale, offset = inverse_depth_parameters
            return np.where(values > 0, scale / (values - offset), np.nan)
    if samples.dtype.kind == "f":
        return values
    return np.where(values < _SATURATED_MM, values * _METERS_PER_MILLIMETER, np.nan)


@lru_cache(maxsize=8)
def _compute_sampling_grid(camera: Camera) -> tuple[NDArray[np.intp], NDArray[np.intp], Float64Array]:
    """Return the row, the column and the ray of each sampled pixel."""
    width, height = camera.size
    stride = math.ceil(math.sqrt(width * height / _MAX_POINT_COUNT))
    row_start, column_start = ((length - 1) % stride // 2 for length in (height, width))
    rows, columns = np.mgrid[row_start:height:stride, column_start:width:stride].reshape(2, -1)
    return rows, columns, camera.unproject(np.column_stack([columns, rows]))
