"""Measures a crack's width from intensity profiles across it, at the image's full resolution."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, Float64Array, ImageU8
from crack_perception.geometry.planar import xy_to_complex
from crack_perception.survey.measurement.relief import detect_line_relief, detect_sharp_edges

MIN_RESOLVED_WIDTH_PX = 2.0
_EDGE_DEPTH_FRACTION = 0.28  # the edge threshold, from the background (0) to the profile's minimum (1)
_MAX_BLUR_PX = 2.5  # a wider edge transition is attributed to the crack's sloping sides
_TANGENT_OFFSETS_PX = np.linspace(-6, 6, 9)  # of the parallel profiles that make up a patch
_CENTRAL_PROFILES = slice(3, 6)  # averaged for the width, to suppress surface texture
# A profile has evenly spaced samples across the crack, and at each end some of the background. A model's mask can be
# half as wide as the crack, so those lie well outside it.
_PROFILE_SAMPLE_COUNT, _END_SAMPLE_COUNT = 65, 10
_INNER_SAMPLES = slice(_END_SAMPLE_COUNT, -_END_SAMPLE_COUNT)
_SEARCH_RADIUS_RATIO = 0.7  # to the mask's width
_MAX_BACKGROUND_RATIO = 1.15  # to a profile's darker end
# Contrasts are fractions of the background intensity.
_MIN_VISIBLE_CONTRAST = 0.08
_MIN_VISIBLE_FRACTION = 0.5  # of a line's points
_MIN_RESOLVED_CONTRAST = 0.2  # a fainter band is a blurred hairline or a stain, and its width is not the crack's
_MIN_SIGNAL_TO_NOISE = 2.5  # the profile's depth over the standard deviation of the surface beside it


class LineProfiles(NamedTuple):
    """What the image shows across a centerline, at each of its N points."""

    tangents: Float64Array  # (N, 2)
    widths_px: Float64Array  # 0 where the dark band is too faint or too thin to resolve, and NaN where there is none
    has_relief: NDArray[np.bool_]  # whether its darkness or its texture differs from a shadow's
    has_sharp_edges: NDArray[np.bool_]

    @classmethod
    def from_tangents(cls, tangents: Float64Array) -> "LineProfiles":
        """Return profiles without measurements."""
        return cls(tangents, np.full(len(tangents), np.nan), *np.zeros((2, len(tangents)), bool))


def measure_profiles(
    image: ImageU8, gray_image: ImageU8, points: Float64Array, tangents: Float64Array, mask_widths_px: Float64Array
) -> LineProfiles:
    """Measure the dark band at each of (N, 2) `points`. `image` is BGR.

    `mask_widths_px` only sets the length of each profile and the range in which its minimum is searched.
    """
    offsets_px = _make_profile_offsets(mask_widths_px)
    patches = _sample_patches(gray_image, points, tangents, offsets_px, _TANGENT_OFFSETS_PX)
    profiles = patches[:, _CENTRAL_PROFILES].mean(axis=1)
    is_in_mask = abs(offsets_px) <= _SEARCH_RADIUS_RATIO * mask_widths_px[:, None] + 1
    background, minimum, contrasts = _measure_levels(profiles, is_in_mask)
    sample_spacing_px = offsets_px[:, _END_SAMPLE_COUNT + 1] - offsets_px[:, _END_SAMPLE_COUNT]

    def measure_at_depth(depth_fraction: float) -> Float64Array:
        thresholds = background - depth_fraction * (background - minimum)
        differences = profiles[:, _INNER_SAMPLES] - thresholds[:, None]
        return np.asarray(_measure_dark_span(differences, is_in_mask[:, _INNER_SAMPLES]) * sample_spacing_px)

    outer_widths_px = measure_at_depth(_EDGE_DEPTH_FRACTION)
    edge_widths_px = outer_widths_px - measure_at_depth(1 - _EDGE_DEPTH_FRACTION)
    surface_patches = np.stack([patches[..., :_END_SAMPLE_COUNT], patches[..., -_END_SAMPLE_COUNT:]])
    noise = surface_patches.std(axis=(2, 3)).min(axis=0)
    is_resolved = (background - minimum > _MIN_SIGNAL_TO_NOISE * noise) & (contrasts >= _MIN_RESOLVED_CONTRAST)
    widths_px = np.where(is_resolved, _correct_for_blur(outer_widths_px, np.minimum(edge_widths_px, _MAX_BLUR_PX)), 0)
    is_visible = contrasts > _MIN_VISIBLE_CONTRAST
    if is_visible.mean() >= _MIN_VISIBLE_FRACTION:  # the other points are then gaps or occlusions, and not hairlines
        widths_px[~is_visible] = np.nan

    color_patches = _sample_patches(image, points, tangents, offsets_px, _TANGENT_OFFSETS_PX[_CENTRAL_PROFILES])
    _, _, blue_contrasts = _measure_levels(color_patches[..., 0].mean(axis=1), is_in_mask)
    relief_contrasts = np.minimum(contrasts, blue_contrasts)
    is_core = abs(offsets_px) <= np.maximum(mask_widths_px[:, None] / 4, 0.5)
    has_relief = detect_line_relief(patches, is_core, _END_SAMPLE_COUNT, widths_px, relief_contrasts)
    return LineProfiles(tangents, widths_px, has_relief, detect_sharp_edges(edge_widths_px, relief_contrasts))


def compute_normals(tangents: Float64Array) -> Float64Array:
    """Rotate (N, 2) `tangents` by 90 degrees."""
    return np.asarray(tangents[..., ::-1] * (-1, 1))


def _make_profile_offsets(mask_widths_px: Float64Array) -> Float64Array:
    """Return the (N, samples) distances in pixels from the centerline."""
    inner_offsets_px = np.linspace(-1, 1, _PROFILE_SAMPLE_COUNT) * (1.5 * mask_widths_px[:, None] + 6)
    end_offsets_px = np.linspace(2 * mask_widths_px + 5, 4 * mask_widths_px + 8, _END_SAMPLE_COUNT, axis=1)
    return np.hstack([-end_offsets_px[:, ::-1], inner_offsets_px, end_offsets_px])


def _sample_patches(
    image: ImageU8, points: Float64Array, tangents: Float64Array, offsets_px: Float64Array, along_px: Float64Array
) -> Float32Array:
    """Return (N, along, across[, channels]) intensities, at `along_px` on each tangent and `offsets_px` across it."""
    directions = xy_to_complex(tangents)[:, None]
    centers = (xy_to_complex(points)[:, None] + along_px * directions).astype(np.complex64)
    normal_offsets = (1j * directions * offsets_px).astype(np.complex64)
    coordinates = (centers[:, :, None] + normal_offsets[:, None]).view(np.float32).reshape(len(points), -1, 2)
    intensities = cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return np.asarray(intensities, np.float32).reshape(len(points), len(along_px), -1, *image.shape[2:])


def _measure_levels(
    profiles: Float32Array, is_in_mask: NDArray[np.bool_]
) -> tuple[Float32Array, Float64Array, Float64Array]:
    """Return each profile's background intensity, its minimum within the mask, and the contrast between them."""
    background = _estimate_background(profiles)
    minimum = np.where(is_in_mask, profiles, np.inf).min(axis=1)
    return background, minimum, (background - minimum) / background.clip(1)


def _estimate_background(profiles: Float32Array) -> Float32Array:
    """Return the mean of each profile's two ends, limited so that adjacent paint or snow does not widen the crack."""
    left, right = (
        np.median(profiles[:, :_END_SAMPLE_COUNT], axis=1),
        np.median(profiles[:, -_END_SAMPLE_COUNT:], axis=1),
    )
    return np.asarray(np.minimum((left + right) / 2, _MAX_BACKGROUND_RATIO * np.minimum(left, right)))


def _measure_dark_span(differences: Float64Array, is_in_mask: NDArray[np.bool_]) -> Float64Array:
    """Return the distance in samples between the outer zero crossings of each row of intensity minus threshold.

    The search starts at the outermost dark samples in the mask, so bright debris inside a wide crack is included.
    """
    is_dark = is_in_mask & (differences <= 0)
    last_index = _PROFILE_SAMPLE_COUNT - 1
    first_dark, last_dark = is_dark.argmax(axis=1), last_index - is_dark[:, ::-1].argmax(axis=1)
    right_extent = _find_zero_crossing(differences, last_dark)
    left_extent = _find_zero_crossing(differences[:, ::-1], last_index - first_dark)
    return np.asarray(last_dark - first_dark + right_extent + left_extent)


def _find_zero_crossing(values: Float64Array, start_indices: NDArray[np.intp]) -> Float64Array:
    """Return each row's interpolated distance from its start index to where it turns positive, or NaN."""
    rows = np.arange(len(values))
    is_positive = (values > 0) & (np.arange(values.shape[1]) > start_indices[:, None])
    end_indices = is_positive.argmax(axis=1)
    after, before = values[rows, end_indices], values[rows, end_indices - 1]
    overshoot = after / np.maximum(after - before, 1e-6)
    return np.where(is_positive.any(axis=1), end_indices - start_indices - overshoot, np.nan)


def _correct_for_blur(widths_px: Float64Array, blur_px: Float64Array) -> Float64Array:
    """Remove the two effects of blur: it moves each edge outward, and gives a zero-width line 1.5 * blur_px.

    The second effect vanishes for wide lines; subtracting sixth powers approximates that closely.
    """
    edge_corrected_px = widths_px - blur_px / 2
    return np.asarray((edge_corrected_px**6 - (1.5 * blur_px) ** 6).clip(0) ** (1 / 6))
