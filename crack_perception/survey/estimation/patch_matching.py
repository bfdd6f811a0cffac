"""Finds corresponding points in two frames, on small images that precipitation and exposure barely affect."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from crack_perception.arrays import Float32Array, Float64Array, ImageU8

_LONGER_SIDE_PX = 320
_MIN_SIDE_PX = 48
_BACKGROUND_SIZE_PX = 5  # of the box filter whose output is subtracted
_CONTRAST_GAIN = 60  # saturates at 2 gray levels, so that a snowflake has no more weight than the surface's texture
_MAX_BRIGHTNESS_EXCESS = 2  # gray levels above the local median
_MEDIAN_STRIDE_PX = 4
_WINDOW_PX = 25
_GRID_SPACING_PX = 30
_FLOW_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03
_MIN_CORRELATION = 0.22  # of a matched pair of patches
_SHIFT_PADDING_RATIO = 1.4  # of the shorter side, so that a shift of more than half of it does not wrap around
_MIN_SHIFT_PEAK_SIGMAS = 5.5


class PatchMatches(NamedTuple):
    first_points: Float64Array  # (N, 2)
    second_points: Float64Array
    patch_count: int  # including the unmatched ones


class TrackingImage:
    """A frame, reduced and high-pass filtered. The work is deferred until `prepare_pixels` is called."""

    def __init__(self, image: ImageU8) -> None:
        height, width = image.shape[:2]
        reduction = max(1.0, max(width, height) / _LONGER_SIDE_PX)
        self.size = max(_MIN_SIDE_PX, round(width / reduction)), max(_MIN_SIDE_PX, round(height / reduction))
        scale_x, scale_y = width / self.size[0], height / self.size[1]
        self.frame_from_image = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
        self._pixels = image
        self._is_prepared = False

    def prepare_pixels(self) -> ImageU8:
        """Return the filtered image. The first call releases the full-resolution frame."""
        if not self._is_prepared:
            self._pixels, self._is_prepared = _filter_frame(self._pixels, self.size), True
        return self._pixels

    @cached_property
    def spectrum(self) -> Float32Array:
        return _compute_spectrum(self.prepare_pixels())


def transform_points(homography: Float64Array, points: Float64Array) -> Float64Array:
    return np.asarray(cv2.perspectiveTransform(points[None], homography)[0], np.float64)


def search_shift(first: TrackingImage, second: TrackingImage, prediction: Float64Array | None) -> Float64Array | None:
    """Return the homography `prediction` followed by the shift that aligns `first` best with `second`, if any does."""
    if prediction is None:
        prediction, first_spectrum = np.eye(3), first.spectrum
    else:
        first_spectrum = _compute_spectrum(_warp_image(first, prediction))
    cross_spectrum = cv2.mulSpectrums(second.spectrum, first_spectrum, 0, conjB=True)
    correlation = cv2.idft(cross_spectrum, flags=cv2.DFT_REAL_OUTPUT)
    _, peak, _, peak_xy = cv2.minMaxLoc(correlation)
    if peak <= _MIN_SHIFT_PEAK_SIGMAS * cv2.norm(correlation) / math.sqrt(correlation.size):
        return None
    period = np.array(correlation.shape[::-1])
    shift_x, shift_y = (peak_xy + period // 2) % period - period // 2
    return np.asarray(np.array([[1.0, 0, shift_x], [0, 1, shift_y], [0, 0, 1]]) @ prediction)


def match_patches(first: TrackingImage, second: TrackingImage, prediction: Float64Array) -> PatchMatches:
    """Match a grid of patches, within a few pixels of the homography `prediction`."""
    inverse = np.asarray(cv2.invert(prediction)[1], np.float64)
    grid = _make_grid(second.size)
    margin_px = _WINDOW_PX / 2
    sources = transform_points(inverse, grid)
    is_inside = ((sources >= margin_px) & (sources <= np.subtract(first.size, margin_px))).all(axis=1)
    grid, sources = grid[is_inside], sources[is_inside]
    if not len(grid):
        return PatchMatches(grid, grid, 0)
    warped, target = _warp_image(first, prediction), second.prepare_pixels()
    starts = grid.astype(np.float32)
    ends, is_found, _ = cv2.calcOpticalFlowPyrLK(
        warped, target, starts, starts.copy(), winSize=(_WINDOW_PX, _WINDOW_PX), maxLevel=1, criteria=_FLOW_CRITERIA
    )
    ends = np.asarray(ends, np.float32)
    is_match = (is_found[:, 0] > 0) & (_correlate_patches(warped, target, starts, ends) > _MIN_CORRELATION)
    return PatchMatches(sources[is_match], ends[is_match].astype(np.float64), len(grid))


def _filter_frame(image: ImageU8, size: tuple[int, int]) -> ImageU8:
    """Remove small and then large bright spots, such as snowflakes, and keep the sign of the remaining detail."""
    gray = cv2.cvtColor(cv2.resize(image, (2 * size[0], 2 * size[1])), cv2.COLOR_BGR2GRAY)
    reduced = cv2.resize(cv2.erode(gray, np.ones((3, 3), np.uint8)), size, interpolation=cv2.INTER_AREA)
    medians = cv2.blur(cv2.medianBlur(reduced[::_MEDIAN_STRIDE_PX, ::_MEDIAN_STRIDE_PX], 5), (3, 3))
    reduced = cv2.min(reduced, cv2.resize(cv2.convertScaleAbs(medians, beta=_MAX_BRIGHTNESS_EXCESS), size))
    background = cv2.boxFilter(reduced, cv2.CV_32F, (_BACKGROUND_SIZE_PX, _BACKGROUND_SIZE_PX))
    detail = cv2.addWeighted(reduced, _CONTRAST_GAIN, background, -_CONTRAST_GAIN, 128, dtype=cv2.CV_8U)
    return np.asarray(detail, np.uint8)


def _warp_image(image: TrackingImage, homography: Float64Array) -> ImageU8:
    return np.asarray(cv2.warpPerspective(image.prepare_pixels(), homography, image.size, borderValue=(128,)), np.uint8)


def _compute_spectrum(pixels: ImageU8) -> Float32Array:
    min_side_px = round(_SHIFT_PADDING_RATIO * min(pixels.shape))
    padded = np.zeros([cv2.getOptimalDFTSize(max(side, min_side_px)) for side in pixels.shape], np.float32)
    padded[: pixels.shape[0], : pixels.shape[1]] = pixels - np.float32(cv2.mean(pixels)[0])
    return np.asarray(cv2.dft(padded), np.float32)


@lru_cache
def _make_grid(size: Sequence[int]) -> Float64Array:
    xs, ys = (
        np.linspace(_WINDOW_PX / 2, side - _WINDOW_PX / 2, max(3, side // _GRID_SPACING_PX)).round() for side in size
    )
    return np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2)


def _correlate_patches(first: ImageU8, second: ImageU8, starts: Float32Array, ends: Float32Array) -> Float32Array:
    """Return the normalized cross-correlation of the patches around each pair of points."""
    first_patches, second_patches = _extract_patches(first, starts), _extract_patches(second, ends)
    products, first_energies, second_energies = (
        np.einsum("ij,ij->i", left, right)
        for left, right in [(first_patches, second_patches), (first_patches,) * 2, (second_patches,) * 2]
    )
    return np.asarray(products / np.sqrt(first_energies * second_energies + 1))


def _extract_patches(image: ImageU8, centers: Float32Array) -> Float32Array:
    """Return one flattened patch with a mean of zero for each center."""
    windows = sliding_window_view(image, (_WINDOW_PX, _WINDOW_PX))
    corners = np.nan_to_num(centers - _WINDOW_PX // 2).round().clip(0, np.subtract(windows.shape[1::-1], 1))
    columns, rows = corners.astype(int).T
    patches = windows[rows, columns].reshape(len(centers), -1).astype(np.float32)
    return np.asarray(patches - patches.mean(axis=1, keepdims=True))
