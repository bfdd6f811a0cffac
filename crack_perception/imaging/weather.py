"""Synthetic weather. Each effect takes a clear BGR image, and samples its strength from a wide range."""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal, get_args

import cv2
import numpy as np
from numpy.random import Generator, default_rng

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.errors import SettingError

Weather = Literal["clear", "rain", "snow", "fog", "low_light", "motion_blur"]

# Rendering particles costs more than a training step, so textures are cached, and each use gets a random transform.
_TEXTURE_SIZE = 512
_TEXTURE_COUNT = 96
_FLAKE_RADIUS_RANGES_PX = (0.7, 2), (2, 5), (5, 14)
_FLAKE_VERTEX_COUNT = 9
_SUBPIXEL_BITS = 4
_MAX_HAZE_OPACITY = 0.88
_BYTE_DIFFERENCE_STD = 104.5  # of the difference of two uniform random bytes


def parse_weather(name: str) -> Weather:
    """Return `name` as a `Weather`, or raise a SettingError."""
    weathers: dict[str, Weather] = {weather: weather for weather in get_args(Weather)}
    if name.strip() not in weathers:
        raise SettingError(f"weather '{name}' is not one of: {', '.join(weathers)}")
    return weathers[name.strip()]


def apply_weather(image: ImageU8, weather: Weather, rng: Generator) -> ImageU8:
    """Return `image` in the given weather, pixel-aligned with the original."""
    if weather == "clear":
        return image
    return _EFFECTS[weather](image.astype(np.float32), rng).clip(0, 255).round().astype(np.uint8)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _apply_rain(image: Float32Array, rng: Generator) -> Float32Array:
    """Add streak layers and haze, after Yang et al. 2017: O = a (B + sum of streak layers) + (1 - a) A."""
    wind_angle_deg = _sample_wind_angle_deg(rng)
    streaks = np.zeros(image.shape[:2], np.float32)
    for _ in range(rng.integers(1, 4)):
        texture = _render_streak_texture(int(rng.integers(_TEXTURE_COUNT)))
        angle_deg, scale = wind_angle_deg + rng.normal(0, 5), sample_log_uniform(rng, 0.8, 2.4)
        streaks += _warp_texture(texture, image.shape[:2], angle_deg, scale, rng) * rng.uniform(50, 210)
    image = np.asarray(np.minimum(image + cv2.merge([streaks] * 3), 255))
    if rng.random() < 0.8:
        return _apply_haze(image, transmission=rng.uniform(0.5, 1), log_depth_std=rng.uniform(0, 0.2), rng=rng)
    return image


def _apply_snow(image: Float32Array, rng: Generator) -> Float32Array:
    """Add flakes of up to three sizes, after Liu et al. 2018: x = a z + y (1 - z), with flake opacity z."""
    wind_angle_deg = _sample_wind_angle_deg(rng)
    transmission = np.ones(image.shape[:2], np.float32)
    for size_index in rng.permutation(3)[: rng.choice([1, 2, 3], p=[0.1, 0.25, 0.65])]:
        texture = _render_flake_texture(int(rng.integers(_TEXTURE_COUNT // 2)), int(size_index))
        angle_deg, scale = wind_angle_deg + rng.normal(0, 10), sample_log_uniform(rng, 0.8, 1.5)
        transmission *= 1 - _warp_texture(texture, image.shape[:2], angle_deg, scale, rng)
    if rng.random() < 0.25:
        image = _apply_haze(image, transmission=rng.uniform(0.6, 1), log_depth_std=0.2, rng=rng)
    return _blend_with_grey(image, 1 - transmission, rng.uniform(195, 255), rng)


def _apply_fog(image: Float32Array, rng: Generator) -> Float32Array:
    image = _apply_haze(image, transmission=rng.uniform(0.18, 0.75), log_depth_std=rng.uniform(0, 0.4), rng=rng)
    return _add_sensor_noise(image, rng.uniform(0, 3.5), rng)


def _apply_low_light(image: Float32Array, rng: Generator) -> Float32Array:
    gamma, gain = rng.uniform(1, 1.6), rng.uniform(0.2, 0.7)
    image = np.asarray((image / 255) ** gamma * (255 * gain), np.float32)
    return _add_sensor_noise(image, rng.uniform(0.5, 5), rng)


def _apply_motion_blur(image: Float32Array, rng: Generator) -> Float32Array:
    kernel = _make_line_kernel(length_px=sample_log_uniform(rng, 3, 13), angle_deg=rng.uniform(0, 180))
    return np.asarray(cv2.filter2D(image, -1, kernel))


_EFFECTS: dict[Weather, Callable[[Float32Array, Generator], Float32Array]] = {
    "rain": _apply_rain,
    "snow": _apply_snow,
    "fog": _apply_fog,
    "low_light": _apply_low_light,
    "motion_blur": _apply_motion_blur,
}


def _make_line_kernel(length_px: float, angle_deg: float) -> Float32Array:
    """Return the normalised convolution kernel of an anti-aliased line."""
    radius = math.ceil(length_px / 2)
    offsets = np.arange(-radius, radius + 1)
    x, y = np.meshgrid(offsets, offsets)
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    normal_distance, axial_distance = abs(x * sin - y * cos), abs(x * cos + y * sin)
    kernel = (1 - normal_distance).clip(0) * (length_px / 2 + 0.5 - axial_distance).clip(0, 1)
    return np.asarray(kernel / kernel.sum(), np.float32)


@cache
def _render_streak_texture(seed: int) -> ImageU8:
    """Render vertical rain streaks that cover 2% to 50% of the texture."""
    rng = default_rng([0, seed])
    texture = np.zeros((_TEXTURE_SIZE, _TEXTURE_SIZE), np.uint8)
    length_px = sample_log_uniform(rng, 10, 70)
    streak_count = int(sample_log_uniform(rng, 0.02, 0.5) * texture.size / length_px)
    starts = rng.uniform(-length_px, _TEXTURE_SIZE, (streak_count, 2))
    ends = starts + length_px * rng.normal((0, 1), (rng.uniform(0, 0.05), 0.25), (streak_count, 2))
    for start, end in zip(starts.astype(int).tolist(), ends.astype(int).tolist(), strict=True):
        cv2.line(texture, start, end, int(rng.integers(60, 256)), 1, cv2.LINE_AA)
    sigma_x, sigma_y = rng.uniform(0.3, 0.9), length_px * rng.uniform(0.03, 0.25)
    return np.asarray(cv2.GaussianBlur(texture, (0, 0), sigma_x, sigmaY=sigma_y))


@cache
def _render_flake_texture(seed: int, size_index: int) -> ImageU8:
    """Render the opacity of snowflakes of one size range, with vertical motion blur."""
    rng = default_rng([1, seed, size_index])
    texture = np.zeros((_TEXTURE_SIZE, _TEXTURE_SIZE), np.uint8)
    radius_px = sample_log_uniform(rng, *_FLAKE_RADIUS_RANGES_PX[size_index])
    flake_count = int(sample_log_uniform(rng, 0.008, 0.09) * texture.size / (np.pi * max(radius_px, 1.2) ** 2))
    for _ in range(flake_count):
        angles = np.sort(rng.uniform(0, 2 * np.pi, _FLAKE_VERTEX_COUNT))
        directions = np.stack([np.cos(angles), np.sin(angles)], 1)
        outline = directions * radius_px * rng.uniform(0.6, 1.7) * rng.normal(1, 0.15, (_FLAKE_VERTEX_COUNT, 1))
        vertices = ((outline + rng.uniform(0, _TEXTURE_SIZE, 2)) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(texture, [vertices], int(rng.integers(100, 256)), cv2.LINE_AA, shift=_SUBPIXEL_BITS)
    sigma_x = 0.3 + radius_px * rng.uniform(0, 0.35)
    sigma_y = sigma_x + radius_px * rng.uniform(0, 0.7)
    return np.asarray(cv2.GaussianBlur(texture, (0, 0), sigma_x, sigmaY=sigma_y))


def _warp_texture(
    texture: ImageU8, shape: tuple[int, ...], angle_deg: float, scale: float, rng: Generator
) -> Float32Array:
    """Rotate, scale and randomly translate a mirrored tiling of `texture` to `shape`, with values from 0 to 1."""
    height, width = shape
    rotation_centre = rng.uniform(0, _TEXTURE_SIZE, 2).tolist()
    image_from_texture = np.asarray(cv2.getRotationMatrix2D(rotation_centre, angle_deg, scale), np.float64)
    image_from_texture[:, 2] += rng.uniform(0, _TEXTURE_SIZE, 2)
    # Padding the texture first is several times faster than warpAffine's own border mode.
    image_corners = [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    texture_corners = cv2.invertAffineTransform(image_from_texture) @ image_corners
    overhangs = np.stack([-texture_corners, texture_corners - _TEXTURE_SIZE]).max(2).clip(0)
    (left, top), (right, bottom) = (2 + overhangs).astype(int).tolist()
    image_from_texture[:, 2] -= image_from_texture[:, :2] @ (left, top)
    padded_texture = cv2.copyMakeBorder(texture, top, bottom, left, right, cv2.BORDER_REFLECT)
    return np.asarray(cv2.warpAffine(padded_texture, image_from_texture, (width, height)) * np.float32(1 / 255))


def _sample_wind_angle_deg(rng: Generator) -> float:
    """Sample the particles' angle: near vertical for a forward camera, or uniform for a nadir camera."""
    return rng.normal(0, 25) if rng.random() < 0.6 else rng.uniform(-90, 90)


def _blend_with_grey(image: Float32Array, opacity: Float32Array, grey_level: float, rng: Generator) -> Float32Array:
    """Alpha-blend a slightly tinted `grey_level` over the image."""
    overlay = cv2.merge([opacity * float(grey_level * tint) for tint in rng.normal(1, 0.015, 3)])
    return np.asarray(image * cv2.merge([1 - opacity] * 3) + overlay)


def _apply_haze(image: Float32Array, transmission: float, log_depth_std: float, rng: Generator) -> Float32Array:
    """Apply Koschmieder's law, with a log-normal optical depth that varies smoothly over the image."""
    grid_shape = rng.integers(2, 8, 2)
    relative_depth = np.exp(rng.normal(0, log_depth_std, grid_shape))
    grid_opacity = (1 - transmission**relative_depth).clip(0, _MAX_HAZE_OPACITY).astype(np.float32)
    opacity = np.asarray(cv2.resize(grid_opacity, image.shape[1::-1], interpolation=cv2.INTER_CUBIC), np.float32)
    return _blend_with_grey(image, opacity, rng.uniform(140, 245), rng)


def _add_sensor_noise(image: Float32Array, std: float, rng: Generator) -> Float32Array:
    """Add triangular noise, which is much cheaper to sample than Gaussian noise."""
    minuend, subtrahend = rng.integers(0, 256, (2, *image.shape), np.uint8)
    return np.asarray(image + (minuend.astype(np.float32) - subtrahend) * (std / _BYTE_DIFFERENCE_STD), np.float32)
