"""Converts a PointCloud2 of any field layout to a bounded sample of its points."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float64Array
from crack_perception.errors import ImageError

# By PointField.datatype.
_FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8"}
_AXES = ("x", "y", "z")
_MAX_POINT_COUNT = 8000  # only a small fraction of a rotating lidar's points is in the camera's view


def convert_point_cloud(message: Any) -> Float64Array:
    """Return (N, 3) points in the cloud's frame, without non-finite ones or (0, 0, 0). Raise ImageError if invalid."""
    width, height = message.width, message.height
    if not width or not height:
        return np.zeros((0, 3))
    point_type = _make_point_type(message)
    data = np.frombuffer(message.data, np.uint8)
    row_bytes = width * message.point_step
    row_step = max(message.row_step, row_bytes) if height > 1 else row_bytes  # some drivers leave row_step at 0
    if data.size < (height - 1) * row_step + row_bytes:
        raise ImageError(f"{data.size} bytes are too few for {width}x{height} points with row_step {row_step}")
    cloud = np.ndarray((height, width), point_type, data, strides=(row_step, message.point_step))
    rows, columns = np.divmod(_sample_indices(width * height), width)
    with np.errstate(invalid="ignore"):  # for signaling NaN
        points = np.column_stack([cloud[axis][rows, columns].astype(np.float64) for axis in _AXES])
    return np.asarray(points[np.isfinite(points).all(axis=1) & points.any(axis=1)])


def _make_point_type(message: Any) -> np.dtype[np.void]:
    """Return the structured type that selects x, y and z from one point."""
    fields = {field.name: field for field in message.fields if field.datatype in _FIELD_TYPES}
    if not fields.keys() >= set(_AXES):
        raise ImageError(f"the cloud needs numeric fields x, y and z, and has: {', '.join(fields) or 'none'}")
    byte_order = ">" if message.is_bigendian else "<"
    formats = [byte_order + _FIELD_TYPES[fields[axis].datatype] for axis in _AXES]
    offsets = [fields[axis].offset for axis in _AXES]
    try:
        return np.dtype({"names": _AXES, "formats": formats, "offsets": offsets, "itemsize": message.point_step})
    except ValueError as error:
        raise ImageError(f"the offsets {offsets} of x, y and z exceed point_step {message.point_step}") from error


@lru_cache(maxsize=4)
def _sample_indices(point_count: int) -> NDArray[np.intp]:
    """Return one random index from each of equal intervals. A fixed stride could select a single lidar ring."""
    if point_count <= _MAX_POINT_COUNT:
        return np.arange(point_count)
    bounds = np.linspace(0, point_count, _MAX_POINT_COUNT + 1).astype(np.intp)
    return np.asarray(np.random.default_rng(0).integers(bounds[:-1], bounds[1:]), np.intp)
