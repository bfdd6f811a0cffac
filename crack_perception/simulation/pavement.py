"""Generates a top-down image of a cracked road. The road runs vertically and can be tiled in that direction."""

from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

from crack_perception.arrays import Float32Array, ImageU8

_SECTION_LENGTH_PX = 420  # each section has one crack
_SUBPIXEL_BITS = 3
_TEXTURE_OCTAVES = ((1.5, 10), (3, 7), (40, 1.5), (300, 4))  # wavelength in pixels, amplitude
_PAINT_INTENSITY = 235
_MIN_MASK_DEPTH = 100


def generate_road(width: int, section_count: int, rng: Generator) -> tuple[ImageU8, ImageU8]:
    """Return a BGR image and its crack mask. The sections' cracks alternate between longitudinal and transverse."""
    height = section_count * _SECTION_LENGTH_PX
    road = _render_asphalt(height, width, rng)
    road += _render_lane_markings(height, width, rng)[..., None] * (_PAINT_INTENSITY - road)
    crack_depth = np.zeros((height, width), np.uint8)
    for section_index in range(section_count):
        _draw_section_crack(crack_depth, section_index, rng)
    darkening = 0.5 * cv2.GaussianBlur(crack_depth, (0, 0), 0.8)
    road *= 1 - darkening[..., None] / 255
    return road.clip(0, 255).astype(np.uint8), (crack_depth > _MIN_MASK_DEPTH) * np.uint8(255)


def _sample_noise(height: int, width: int, wavelength_px: float, rng: Generator) -> Float32Array:
    coarse_shape = max(2, round(height / wavelength_px)), max(2, round(width / wavelength_px))
    coarse_noise = rng.standard_normal(coarse_shape, np.float32)
    return np.asarray(cv2.resize(coarse_noise, (width, height), interpolation=cv2.INTER_CUBIC))


def _render_asphalt(height: int, width: int, rng: Generator) -> Float32Array:
    texture = sum(
        amplitude * _sample_noise(height, width, wavelength_px, rng) for wavelength_px, amplitude in _TEXTURE_OCTAVES
    )
    wheel_paths = np.cos(np.linspace(0, 6 * np.pi, width, dtype=np.float32))
    bgr_gain = np.array([0.99, 1, 1.01], np.float32)
    return np.asarray((150 + texture + 4 * wheel_paths)[..., None] * bgr_gain)


def _render_lane_markings(height: int, width: int, rng: Generator) -> Float32Array:
    """Return the opacity of a solid line on the left and a dashed line on the right."""
    paint = np.zeros((height, width), np.float32)
    paint[:, round(0.04 * width) : round(0.06 * width)] = 1
    is_dash_row = np.arange(height) % (2 * _SECTION_LENGTH_PX) < _SECTION_LENGTH_PX
    paint[is_dash_row, round(0.9 * width) : round(0.92 * width)] = 1
    return np.asarray(cv2.GaussianBlur(paint, (0, 0), 1) * (0.75 + 0.08 * _sample_noise(height, width, 4, rng)))


def _draw_section_crack(crack_depth: ImageU8, section_index: int, rng: Generator) -> None:
    """Draw one crack with two short branches."""
    image_width = crack_depth.shape[1]
    is_transverse = section_index % 2 == 1
    if is_transverse:
        start = rng.uniform(0.12, 0.4) * image_width, (section_index + 0.5) * _SECTION_LENGTH_PX
        heading_rad, length_px = 0.0, rng.uniform(380, 560)
    else:
        start = rng.uniform(0.2, 0.8) * image_width, (section_index + 0.05) * _SECTION_LENGTH_PX
        heading_rad, length_px = np.pi / 2, rng.uniform(300, 380)
    points = _draw_crack(crack_depth, np.array(start, np.float32), heading_rad, length_px, rng.uniform(2, 5), rng)
    for junction in rng.choice(points, 2):
        _draw_crack(crack_depth, junction, heading_rad + rng.choice([-0.6, 0.6]), rng.uniform(20, 50), 1, rng)


def _draw_crack(
    crack_depth: ImageU8, start: Float32Array, heading_rad: float, length_px: float, width_px: float, rng: Generator
) -> Float32Array:
    """Draw a random walk that tapers at both ends, and return its (N, 2) vertices."""
    step_count = max(4, int(length_px / 6))
    smooth_deviations = np.convolve(rng.normal(0, 0.08, step_count + 7), np.ones(8), "valid")
    headings_rad = heading_rad + smooth_deviations + rng.normal(0, 0.6, step_count)
    points = start + 7 * np.stack([np.cos(headings_rad), np.sin(headings_rad)], axis=1).cumsum(axis=0)
    taper = np.sin(np.linspace(0.3, np.pi - 0.3, step_count)) ** 0.5
    widths_px = width_px * taper * rng.uniform(0.6, 1.3, step_count)
    fixed_point_vertices = (points * 2**_SUBPIXEL_BITS).astype(int).tolist()
    for (first, second), segment_width_px in zip(pairwise(fixed_point_vertices), widths_px, strict=False):
        depth, thickness = int(rng.uniform(120, 255)), max(1, round(segment_width_px))
        cv2.line(crack_depth, first, second, depth, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    return np.asarray(points, np.float32)
