"""Tells an opening in the surface from a shadow, by the image alone and independently of the model.

A shadow scales the surface's intensity and its texture by one factor, and the sun's disc blurs its edges. Skylight
keeps that factor above about 0.3 in the blue channel, so contrasts here are the blue channel's. An opening is darker
than that, or has sharper edges, or has a texture of its own.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, Float64Array, ImageU8

_MAX_SHADOW_CONTRAST = 0.72  # 1 - intensity / background
_MIN_LINE_CONTRAST = 0.45  # for texture to count as evidence
_MIN_TEXTURE_WIDTH_PX = 6  # in a narrower band, the aliasing of its edges resembles texture
_MIN_ROUGH_TEXTURE_RATIO = 1.3  # to the surface's texture. Shading cannot raise this above 1, even with sensor noise.
_MAX_SMOOTH_TEXTURE_RATIO = 0.4  # to the surface's texture in a shadow of the same contrast
_MIN_SHARP_CONTRAST = 0.56
_MAX_SHARP_EDGE_PX = 2.4
MAX_SHARP_EDGE_GSD_M = 0.005  # in coarser images, the penumbra of an object 1.5 m away is as sharp
_AREA_SMOOTHING_PX = 1.0
_QUANTIZATION_NOISE = 0.2  # in gray levels
_HESSIAN_KERNELS = np.array(  # Sobel's xx, xy and yy
    [np.outer((1, 2, 1), (1, -2, 1)), np.outer((-1, 0, 1), (-1, 0, 1)), np.outer((1, -2, 1), (1, 2, 1))], np.float32
)
_RING_MARGIN_RATIO = 0.25  # to a box's side
_MIN_BOX_SIDE_PX = 8
_MAX_SAMPLES_PER_SIDE = 200
_MIN_DARK_FRACTION = 0.2  # of a hole
_MIN_CRACKED_DARK_FRACTION = 0.01  # of a cracked area


def detect_line_relief(
    patches: Float32Array,
    is_core: NDArray[np.bool_],
    side_length: int,
    widths_px: Float64Array,
    contrasts: Float64Array,
) -> NDArray[np.bool_]:
    """Test each of (N, along, across) `patches` for an opening in the (N, across) columns `is_core`.

    The `side_length` columns at each side show the surface.
    """
    # Second differences along the line exclude the edges of a shadow, which run parallel to it.
    energies = (np.diff(patches, 2, axis=1) ** 2).mean(axis=1) / 6
    surface_texture = np.sqrt(np.hstack([energies[:, :side_length], energies[:, -side_length:]]).mean(axis=1))
    core_texture = np.sqrt((energies * is_core).sum(axis=1) / is_core.sum(axis=1))
    shows_texture = (contrasts > _MIN_LINE_CONTRAST) & (widths_px >= _MIN_TEXTURE_WIDTH_PX)
    has_own_texture = shows_texture & _has_own_texture(core_texture, surface_texture, contrasts)
    return np.asarray((contrasts > _MAX_SHADOW_CONTRAST) | has_own_texture)


def detect_sharp_edges(edge_widths_px: Float64Array, contrasts: Float64Array) -> NDArray[np.bool_]:
    """Test for dark bands without a penumbra. This is evidence of an opening only up to MAX_SHARP_EDGE_GSD_M."""
    return np.asarray((edge_widths_px <= _MAX_SHARP_EDGE_PX) & (contrasts >= _MIN_SHARP_CONTRAST))


def detect_area_relief(image: ImageU8, box_xyxy: Float32Array, is_hole: bool) -> bool:
    """Compare the ellipse in a box with the surface around the box. A hole must differ over most of the ellipse."""
    center, size = (box_xyxy[:2] + box_xyxy[2:]) / 2, box_xyxy[2:] - box_xyxy[:2]
    x0, y0 = (box_xyxy[:2] - _RING_MARGIN_RATIO * size).clip(0).astype(int)
    x1, y1 = (box_xyxy[2:] + _RING_MARGIN_RATIO * size).astype(int)
    crop = image[y0:y1, x0:x1, 0]
    if min(*crop.shape, *size) < _MIN_BOX_SIDE_PX:
        return False
    step = 1 + max(crop.shape) // _MAX_SAMPLES_PER_SIDE
    intensities, textures = crop[1:-1:step, 1:-1:step], _sample_texture(crop, step)
    rows, columns = np.ogrid[y0 + 1 : y0 + crop.shape[0] - 1 : step, x0 + 1 : x0 + crop.shape[1] - 1 : step]
    radii = np.hypot((columns - center[0]) / size[0], (rows - center[1]) / size[1]) * 2
    is_inside, is_outside = radii < 0.9, radii > 1.15
    if not is_inside.any() or not is_outside.any():
        return False

    contrasts = 1 - intensities[is_inside] / max(1.0, float(np.median(intensities[is_outside])))
    if (contrasts > _MAX_SHADOW_CONTRAST).mean() >= (_MIN_DARK_FRACTION if is_hole else _MIN_CRACKED_DARK_FRACTION):
        return True
    average = np.median if is_hole else np.mean
    inside_texture, surface_texture = (np.asarray(average(textures[mask])) for mask in (is_inside, is_outside))
    return bool(_has_own_texture(inside_texture, surface_texture, np.median(contrasts)))


def _sample_texture(crop: ImageU8, step: int) -> Float32Array:
    """Return the Hessian's smaller eigenvalue at every `step`th inner pixel. It is 0 along a smooth edge or band."""
    smoothed = cv2.GaussianBlur(crop.astype(np.float32), (5, 5), _AREA_SMOOTHING_PX)
    neighborhoods = sliding_window_view(smoothed, (3, 3))[::step, ::step]
    xx, xy, yy = np.tensordot(_HESSIAN_KERNELS, neighborhoods, axes=((1, 2), (2, 3)))
    return np.asarray(abs(abs(xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)))


def _has_own_texture(
    texture: Float64Array, surface_texture: Float64Array, contrasts: Float64Array
) -> NDArray[np.bool_]:
    is_rough = texture > _MIN_ROUGH_TEXTURE_RATIO * (surface_texture + _QUANTIZATION_NOISE)
    is_smooth = texture + _QUANTIZATION_NOISE < _MAX_SMOOTH_TEXTURE_RATIO * (1 - contrasts) * surface_texture
    return np.asarray(is_rough | is_smooth)
