"""Generates the shadows of bare trees and of wires from their physical sizes.

The model is independent of the training augmentations: a penumbra from the sun's disc, and shading in linear light.
"""

import cv2
import numpy as np
from numpy.random import Generator

from crack_perception.arrays import ComplexPoints, Float32Array, ImageU8

_SUN_DIAMETER_RAD = 0.0093
_GAMMA = 2.2
_LAYER_DISTANCES_M = (1.5, 3, 4.5, 6, 8)  # from the surface to each generation of branches
_SEGMENTS_PER_BRANCH = 8
_SUBPIXEL_BITS = 4


def render_tree_occlusion(shape: tuple[int, int], gsd_m: float, rng: Generator) -> Float32Array:
    """Return the (H, W) fraction of the sun's disc that a bare tree covers. Its crown is near the image's center."""
    heading_rad, length_m = rng.uniform(0, 2 * np.pi), rng.uniform(1, 2.5)
    root_m = complex(shape[1], shape[0]) * gsd_m / 2 - np.exp(1j * heading_rad) * length_m * rng.uniform(0.5, 1.8)
    branches, width_m = [(root_m, heading_rad)], rng.uniform(0.08, 0.3)
    transmission = np.ones(shape, np.float32)
    for distance_m in _LAYER_DISTANCES_M:
        curves_m, children = [], []
        for start_m, branch_heading_rad in branches:
            headings_rad = branch_heading_rad + rng.normal(0, 0.15, _SEGMENTS_PER_BRANCH).cumsum()
            curve_m = start_m + np.append(0, np.exp(1j * headings_rad).cumsum()) * length_m / _SEGMENTS_PER_BRANCH
            curves_m.append(curve_m)
            for index in (-1, *rng.integers(3, _SEGMENTS_PER_BRANCH, 2)):
                children.append((curve_m[index], headings_rad[index] + rng.normal(0, 0.6)))
        transmission *= 1 - _render_layer(shape, gsd_m, curves_m, width_m, distance_m)
        branches, length_m, width_m = children, 0.7 * length_m, 0.55 * width_m
    return np.asarray(1 - transmission)


def render_wire_occlusion(shape: tuple[int, int], gsd_m: float, rng: Generator) -> Float32Array:
    """Return the (H, W) fraction of the sun's disc that a few parallel, sagging cables cover."""
    size_m = complex(shape[1], shape[0]) * gsd_m
    direction, along = np.exp(1j * rng.uniform(0, np.pi)), np.linspace(-1, 1, 40)
    curve_m = size_m / 2 + direction * abs(size_m) * (along + 1j * rng.uniform(0, 0.1) * along**2)
    curves_m = [curve_m + 1j * direction * index * rng.uniform(0.3, 0.6) for index in range(rng.integers(1, 4))]
    return _render_layer(shape, gsd_m, curves_m, rng.uniform(0.015, 0.1), rng.uniform(3, 9))


def apply_shadow(image: ImageU8, occlusion: Float32Array, rng: Generator) -> ImageU8:
    """Shade a BGR image. Skylight is 10% to 40% of the blue light, and less of the green and the red."""
    skylight = rng.uniform(0.1, 0.4) * np.exp(-rng.uniform(0, 0.9) * np.arange(3))
    gain = (1 - occlusion[..., None] * (1 - skylight).astype(np.float32)) ** (1 / _GAMMA)
    return np.asarray(cv2.multiply(image, gain, dtype=cv2.CV_8U))


def _render_layer(
    shape: tuple[int, int], gsd_m: float, curves_m: list[ComplexPoints], width_m: float, distance_m: float
) -> Float32Array:
    """Return the occlusion by curves, given as complex points, that are `distance_m` from the surface."""
    silhouette = np.zeros(shape, np.uint8)
    for curve_m in curves_m:
        points = np.column_stack([curve_m.real, curve_m.imag]) / gsd_m * 2**_SUBPIXEL_BITS
        thickness_px = max(1, round(width_m / gsd_m))
        cv2.polylines(silhouette, [points.astype(np.int32)], False, 255, thickness_px, cv2.LINE_8, _SUBPIXEL_BITS)
    diameter_px = max(3, round(_SUN_DIAMETER_RAD * distance_m / gsd_m) | 1)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter_px, diameter_px)).astype(np.float32)
    opacity = min(1, width_m / gsd_m) / 255
    return np.asarray(cv2.filter2D(silhouette.astype(np.float32) * opacity, -1, disc / disc.sum()).clip(0, 1))
