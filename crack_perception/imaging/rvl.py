"""Decodes RVL, the run-length and variable-length depth codec of ROS's compressedDepth transport."""

import struct

import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError
from crack_perception.limits import check_pixel_count

_SIZE_HEADER = struct.Struct("<II")  # width, height
_WORD_BYTES = 4
_CONTINUATION_BIT, _PAYLOAD_MASK, _PAYLOAD_BITS = 0b1000, 0b0111, 3
_MAX_NIBBLES_PER_VALUE = 10
_DAMAGED_MESSAGE = "RVL data is damaged or truncated"


def decode_rvl(data: ImageU8) -> NDArray[np.uint16]:
    """Return the (height, width) samples, or raise ImageError.

    The stream repeats a count of zeros, a count of nonzero samples, and the zigzag-coded delta of each of those.
    """
    if data.size < _SIZE_HEADER.size + _WORD_BYTES:
        raise ImageError(_DAMAGED_MESSAGE)
    width, height = _SIZE_HEADER.unpack_from(data.data)
    if not width or not height:
        raise ImageError(f"RVL data has the size {width}x{height}")
    check_pixel_count(width * height, "RVL data")
    values = _decode_variable_length_values(data[_SIZE_HEADER.size :])
    run_indices, value_count = _find_runs(values, width * height)
    count_indices = np.add.outer(run_indices, (0, 1)).ravel()
    deltas = np.delete(values[:value_count], count_indices)
    is_nonzero = np.repeat(np.tile((False, True), len(run_indices)), values[count_indices])
    samples = np.zeros(width * height, np.uint16)
    samples[is_nonzero] = np.cumsum((deltas >> 1) ^ -(deltas & 1))
    return samples.reshape(height, width)


def _decode_variable_length_values(data: ImageU8) -> NDArray[np.int32]:
    """Decode the nibbles of little-endian words, most significant first. A value's low bits come first."""
    ordered_bytes = data[: data.size // _WORD_BYTES * _WORD_BYTES].view("<u4").byteswap().view(np.uint8)
    nibbles = np.column_stack([ordered_bytes >> 4, ordered_bytes & 0xF]).ravel()
    ends = np.flatnonzero(nibbles < _CONTINUATION_BIT)
    lengths = np.diff(ends, prepend=-1)
    max_length = lengths.max(initial=0)
    if max_length > _MAX_NIBBLES_PER_VALUE:
        raise ImageError(_DAMAGED_MESSAGE)
    values = nibbles[ends].astype(np.int32)
    for offset in range(1, max_length):
        indices = np.flatnonzero(lengths > offset)
        values[indices] = values[indices] << _PAYLOAD_BITS | nibbles[ends[indices] - offset] & _PAYLOAD_MASK
    return values


def _find_runs(values: NDArray[np.int32], pixel_count: int) -> tuple[list[int], int]:
    """Return the index of each run's two counts, and the number of values that the runs span."""
    integers = values.data  # a memoryview is indexed several times faster than an array
    run_indices, index = [], 0
    while pixel_count > 0 and index + 1 < len(integers):
        run_indices.append(index)
        nonzero_count = integers[index + 1]
        pixel_count -= integers[index] + nonzero_count
        index += 2 + nonzero_count
    if pixel_count != 0 or index > len(integers):
        raise ImageError(_DAMAGED_MESSAGE)
    return run_indices, index
