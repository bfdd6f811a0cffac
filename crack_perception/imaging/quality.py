"""Detection of underexposed, washed-out and blurred frames, in which a lack of detections is not informative."""

from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float64Array, ImageU8

Flaw = Literal["dark", "washed out", "blurred"]

_MIN_MEAN_LEVEL = 18
_SATURATED_LEVEL = 250
_MAX_SATURATED_FRACTION = 0.6

# Detail is the RMS second difference along a direction, in grey levels, at a fine and a coarse step.
_DIRECTIONS = (1, 0), (0, 1), (1, 1), (-1, 1)  # motion blur affects only one
_COARSE_STEP_PX = 4
_ROW_STRIDE = 3
_MIN_IMAGE_SIDE_PX = 8 * _COARSE_STEP_PX
_MIN_DETAIL = 1.3
_MAX_BLURRED_DETAIL = 3
_MAX_NOISE = 3
_MIN_GRAIN_RATIO = 0.55  # of fine to coarse detail
_MAX_BLURRED_RATIO = 0.1  # of fine to coarse detail
_MIN_TEXTURED_FRACTION = 0.15


def find_flaw(image: ImageU8) -> Flaw | None:
    """Return the flaw of a BGR image at the network's input resolution, or None."""
    grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)
    if cv2.mean(grey)[0] < _MIN_MEAN_LEVEL:
        return "dark"
    if np.count_nonzero(grey >= _SATURATED_LEVEL) > _MAX_SATURATED_FRACTION * grey.size:
        return "washed out"
    return _find_detail_flaw(grey) if min(grey.shape) >= _MIN_IMAGE_SIDE_PX else None


def _find_detail_flaw(grey: ImageU8) -> Flaw | None:
    half_size = np.asarray(cv2.resize(grey, None, fx=0.5, fy=0.5), np.uint8)  # averages out sensor noise
    fine_detail = _measure_detail(half_size, step_px=1)
    if fine_detail.min() > np.hypot(_MAX_BLURRED_DETAIL, _MAX_NOISE):  # the common case: more than noise explains
        return None
    coarse_detail = _measure_detail(half_size, _COARSE_STEP_PX)
    if coarse_detail.max() < _MIN_DETAIL:
        return "washed out"
    # Grain has the same amplitude at both steps, however faint; blur attenuates the fine step first.
    if (fine_detail < np.minimum(_MIN_DETAIL, _MIN_GRAIN_RATIO * coarse_detail)).any():
        return "blurred"
    return "blurred" if _is_blurred_and_noisy(grey, half_size, fine_detail.min(), coarse_detail) else None


def _is_blurred_and_noisy(grey: ImageU8, half_size: ImageU8, fine_detail: float, coarse_detail: Float64Array) -> bool:
    """Test whether sensor noise explains the fine detail of an image that has coarse texture."""
    noise = min(_MAX_NOISE, _measure_detail(grey, step_px=1).min() / 2)
    # A straight crack on a smooth wall also has no detail along its length, but it covers few pixels.
    strongest_direction = _DIRECTIONS[coarse_detail.argmax()]
    is_textured = abs(_compute_second_differences(half_size, _COARSE_STEP_PX, strongest_direction)) > 3 * noise
    max_detail = min(_MAX_BLURRED_DETAIL, _MAX_BLURRED_RATIO * coarse_detail.max())
    return bool(fine_detail < np.hypot(max_detail, noise) and is_textured.mean() > _MIN_TEXTURED_FRACTION)


def _measure_detail(grey: ImageU8, step_px: int) -> Float64Array:
    """Return the RMS second difference along each of _DIRECTIONS."""
    differences = [_compute_second_differences(grey, step_px, direction) for direction in _DIRECTIONS]
    return np.array([cv2.norm(values) / np.sqrt(values.size) for values in differences])


def _compute_second_differences(grey: ImageU8, step_px: int, direction: tuple[int, int]) -> NDArray[np.int16]:
    """Compute second differences, which are zero on a linear gradient, on every _ROW_STRIDE-th row."""
    height, width = grey.shape
    margin = _COARSE_STEP_PX

    def crop_shifted(offset_px: int) -> ImageU8:
        dx, dy = offset_px * direction[0], offset_px * direction[1]
        return grey[margin + dy : height - margin + dy : _ROW_STRIDE, margin + dx : width - margin + dx]

    centre = crop_shifted(0)
    return np.asarray(crop_shifted(-step_px).astype(np.int16) + crop_shifted(step_px) - centre - centre)
