"""Pseudo masks for images that have only boxes: the darkest path along each elongated box is labelled as crack."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.inference.tracing import compute_local_darkness, find_darkest_path

_MIN_ASPECT_RATIO = 1.8  # a squarer box may contain a crack network, or a crack in any direction
_MIN_DARKNESS = 1.6  # in standard deviations of the box's texture
_MIN_PIXEL_DARKNESS = 2 * _MIN_DARKNESS  # for a single pixel, without smoothing
_SMOOTHING_LENGTH_PX = 21
_MAX_HALF_WIDTH_PX = 4


def trace_mask(image: ImageU8, boxes: Float32Array, is_line: Sequence[bool]) -> tuple[ImageU8, NDArray[np.bool_]]:
    """Return a mask, and where it is valid: outside all boxes, and along the cracks that could be traced."""
    grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)
    mask, valid_mask = np.zeros(grey.shape, bool), np.ones(grey.shape, bool)
    regions = [np.s_[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes.round().astype(int)]
    for region in regions:
        valid_mask[region] = False
    for region, should_trace in zip(regions, is_line, strict=True):
        height, width = grey[region].shape
        if should_trace and 0 < _MIN_ASPECT_RATIO * min(height, width) <= max(height, width):
            orient = np.transpose if width > height else np.asarray
            is_crack, is_valid = _trace_vertical_crack(np.ascontiguousarray(orient(grey[region])))
            mask[region] |= orient(is_crack)
            valid_mask[region] |= orient(is_valid)
    return mask * np.uint8(255), valid_mask


def _trace_vertical_crack(grey: ImageU8) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the crack pixels and the valid pixels of a box whose crack runs from top to bottom."""
    darkness = compute_local_darkness(grey)
    path_columns = find_darkest_path(darkness)
    path_darkness = darkness[np.arange(len(path_columns)), path_columns][:, None]
    smoothed_darkness = np.asarray(cv2.blur(path_darkness.clip(max=_MIN_PIXEL_DARKNESS), (1, _SMOOTHING_LENGTH_PX)))
    is_row_traced = smoothed_darkness > _MIN_DARKNESS
    distance_px = abs(np.arange(grey.shape[1]) - path_columns[:, None])
    is_near = distance_px <= _MAX_HALF_WIDTH_PX
    is_dark = darkness > np.maximum(path_darkness / 2, _MIN_PIXEL_DARKNESS)
    is_crack = is_row_traced & ((distance_px <= 1) | (is_near & is_dark))
    # A dark pixel away from the path may be a branch, so it is not valid background.
    return is_crack, is_row_traced & (is_near | (darkness < _MIN_PIXEL_DARKNESS))
