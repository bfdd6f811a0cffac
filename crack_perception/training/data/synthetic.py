"""Synthetic cracks with exact masks, and synthetic surfaces.

Road datasets have few wide cracks and no masks; these supply both.
"""

import cv2
import numpy as np
from numpy.random import Generator

from crack_perception.arrays import Float32Array, Float64Array, ImageU8
from crack_perception.imaging.weather import sample_log_uniform

BLUE_TO_RED = np.array([-1, 0, 1])  # a colour temperature shift, per BGR channel
_SUPERSAMPLING = 2
_MIN_WIDTH_PX = 1.5
_MAX_WIDTH_PX = 26


def sample_value_noise(shape: tuple[int, ...], cell_size_px: float, rng: Generator) -> Float32Array:
    """Sample smooth noise (H, W) of about unit variance, with features of `cell_size_px`."""
    grid = rng.standard_normal([max(2, round(side / cell_size_px)) for side in shape[:2]], np.float32)
    return np.asarray(cv2.resize(grid, shape[1::-1], interpolation=cv2.INTER_CUBIC))


def apply_gain(image: ImageU8, gain: Float32Array) -> ImageU8:
    """Multiply all channels by `gain` (H, W), with saturation."""
    return np.asarray(cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U))


def make_unit_vector(angle_rad: float) -> Float64Array:
    return np.array([np.cos(angle_rad), np.sin(angle_rad)])


def generate_surface(height: int, width: int, rng: Generator) -> ImageU8:
    """Generate a texture between smooth concrete and coarse asphalt, with stones, pits and stains."""
    shape = height, width
    texture = sum(
        sample_value_noise(shape, cell_size_px * rng.uniform(1, 2), rng) * sample_log_uniform(rng, 0.005, 0.09)
        for cell_size_px in (1, 3, 9, 70)
    )
    for _ in range(rng.integers(3)):
        spots = sample_value_noise(shape, sample_log_uniform(rng, 2, 14), rng) - rng.uniform(0.5, 2.4)
        texture = texture + (4 * spots).clip(0, 1) * rng.uniform(-0.55, 0.4)
    colour = rng.uniform(85, 205) * (1 + rng.normal(0.02, 0.04) * BLUE_TO_RED)
    return apply_gain(np.full((*shape, 3), colour.clip(0, 255), np.uint8), np.asarray(1 + texture, np.float32))


def generate_crack_alpha(shape: tuple[int, ...], rng: Generator) -> ImageU8:
    """Generate the alpha (H, W), from 0 to 255, of one crack and up to two branches."""
    height, width = shape
    alpha = np.zeros((height * _SUPERSAMPLING, width * _SUPERSAMPLING), np.uint8)
    heading = rng.integers(2) * np.pi / 2 + rng.normal(0, 0.35)
    width_px = sample_log_uniform(rng, _MIN_WIDTH_PX, _MAX_WIDTH_PX)
    length_px = max(20 * width_px, max(height, width) * rng.uniform(0.3, 1.3))
    centre = rng.uniform(0.15, 0.85, 2) * (width, height)
    half_extent = make_unit_vector(heading) * length_px / 2
    centreline = _draw_jagged_line(alpha, centre - half_extent, centre + half_extent, width_px, rng)
    branch_count = rng.choice(3, p=[0.65, 0.25, 0.1])
    for start in rng.choice(centreline, branch_count):
        branch_heading = heading + rng.choice([-1, 1]) * rng.uniform(0.4, 1.3) + np.pi * rng.integers(2)
        end = start + make_unit_vector(branch_heading) * length_px * rng.uniform(0.08, 0.3)
        _draw_jagged_line(alpha, start, end, max(_MIN_WIDTH_PX, width_px * rng.uniform(0.2, 0.7)), rng)
    return np.asarray(cv2.resize(alpha, (width, height), interpolation=cv2.INTER_AREA))


def render_crack(image: ImageU8, alpha: ImageU8, rng: Generator) -> ImageU8:
    """Darken the pixels under `alpha` unevenly, as debris does, and stain or lighten the crack's edges."""
    opacity = np.asarray(cv2.GaussianBlur(alpha * np.float32(1 / 255), (0, 0), rng.uniform(0.4, 1.1)))
    debris = sum(
        sample_value_noise(image.shape, cell_size_px, rng) * rng.uniform(0, 0.14)
        for cell_size_px in (sample_log_uniform(rng, 2, 9), 40)
    )
    darkness = np.clip(rng.uniform(0.35, 0.92) + debris, 0.1, 0.97)
    edge_gain = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(1.5, 5)) * (rng.normal(0, 0.2) + 2 * debris)
    return apply_gain(image, np.asarray((1 - opacity * darkness) * (1 + edge_gain), np.float32))


def _draw_jagged_line(
    alpha: ImageU8, start: Float64Array, end: Float64Array, width_px: float, rng: Generator
) -> Float32Array:
    """Fill a jagged line with tapered ends into the supersampled `alpha`, and return its centreline (N, 2)."""
    length_px = float(np.hypot(*(end - start)))
    point_count = max(8, int(length_px / 2))
    normal = (end - start)[::-1] * (-1, 1) / length_px
    fractions = np.linspace(0, 1, point_count)[:, None]
    offsets = _sample_fractal_noise(point_count, rng.uniform(0.3, 0.75), rng) * length_px * rng.uniform(0.01, 0.06)
    centreline = start + fractions * (end - start) + (offsets - offsets[0]) * normal

    taper = np.minimum(1, 0.25 + np.minimum(fractions, 1 - fractions) / rng.uniform(0.02, 0.3))
    half_widths = width_px / 2 * taper * np.exp(rng.uniform(0.08, 0.35) * _sample_fractal_noise(point_count, 1, rng))
    edges = []
    for side in (1, -1):
        distances = half_widths * np.exp(rng.uniform(0.05, 0.35) * _sample_fractal_noise(point_count, 1.3, rng))
        # fillPoly includes the outline, which is one supersampled pixel wide.
        edges.append(centreline + side * (distances - 0.5 / _SUPERSAMPLING).clip(0) * normal)
    outline = np.vstack([edges[0], edges[1][::-1]])
    cv2.fillPoly(alpha, [(outline * _SUPERSAMPLING).round().astype(np.int32)], 255)
    return np.asarray(centreline, np.float32)


def _sample_fractal_noise(count: int, roughness: float, rng: Generator) -> Float32Array:
    """Sample noise (count, 1) of unit variance, whose amplitude spectrum is frequency ** (roughness - 2)."""
    frequencies = np.arange(1.0, count // 2 + 1)
    coefficients = rng.normal(size=len(frequencies)) + 1j * rng.normal(size=len(frequencies))
    noise = np.fft.irfft(np.r_[0, coefficients * frequencies ** (roughness - 2)], count)
    return np.asarray(noise / noise.std(), np.float32)[:, None]
