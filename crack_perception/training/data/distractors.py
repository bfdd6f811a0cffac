"""Synthetic hard negatives: shadows, paint stripes, hoses and manhole covers."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.imaging.weather import sample_log_uniform
from crack_perception.training.data.synthetic import BLUE_TO_RED, apply_gain, make_unit_vector, sample_value_noise

_MAX_BRANCH_COUNT = 150
_MIN_FORKING_WIDTH_PX = 1.2
_SEGMENTS_PER_BRANCH = 6
_SEGMENTS_PER_HALF_HOSE = 40
_COVER_TEXTURE_SIZE_PX = 192
_SUBPIXEL_BITS = 4


class Overlay(NamedTuple):
    """An opaque object, rendered at the size of the image that it is for."""

    colours: ImageU8
    alpha: Float32Array  # (H, W), 0 to 1

    def blend_onto(self, image: ImageU8) -> ImageU8:
        return np.asarray(cv2.blendLinear(self.colours, np.ascontiguousarray(image), self.alpha, 1 - self.alpha))


class _Branch(NamedTuple):
    start: Float32Array
    heading: float
    length_px: float
    width_px: float


def add_stripe(image: ImageU8, rng: Generator) -> ImageU8:
    """Add a straight stripe: paint, or the shadow of a wire or a pole."""
    centre = rng.uniform(0, 1, 2) * image.shape[1::-1]
    half_extent = make_unit_vector(rng.uniform(0, np.pi)) * 2 * max(image.shape)
    start, end = np.array([centre - half_extent, centre + half_extent]).astype(int).tolist()
    is_paint = rng.random() < 0.3
    stripe = np.zeros(image.shape[:2], np.uint8)
    cv2.line(stripe, start, end, 255, round(sample_log_uniform(rng, 8 if is_paint else 2, 60)), cv2.LINE_AA)
    alpha = _blur_to_alpha(stripe, 0.7 if is_paint else rng.uniform(1.2, 4))
    contrast = rng.uniform(0.3, 0.9) if is_paint else -rng.uniform(0.2, 0.6)
    return apply_gain(image, np.asarray(1 + alpha * contrast))


def add_tree_shadow(image: ImageU8, rng: Generator) -> ImageU8:
    """Add the shadow of a bare tree: smooth, forking branches with a penumbra, which preserve the surface's texture."""
    alpha = _blur_to_alpha(_draw_tree(image.shape[:2], rng), sample_log_uniform(rng, 0.8, 3.5))
    # Skylight is blue, so a shadow attenuates red most.
    attenuations = rng.uniform(0.3, 0.7) * (1 + rng.uniform(0, 0.15) * BLUE_TO_RED)
    gains = cv2.merge([1 - alpha * float(attenuation) for attenuation in attenuations])
    return np.asarray(cv2.multiply(image, gains, dtype=cv2.CV_8U))


def render_hose(image: ImageU8, rng: Generator) -> Overlay:
    """Render a hose or cable of constant width, with a specular highlight."""
    size = np.array(image.shape[1::-1])
    centre, heading, curvature = size * rng.uniform(0.1, 0.9, 2), rng.uniform(0, np.pi), rng.uniform(0.5, 4)
    first_half, second_half = (
        _sample_curve(centre, direction, size.max() * rng.uniform(0.5, 1.2), curvature, _SEGMENTS_PER_HALF_HOSE, rng)
        for direction in (heading, heading + np.pi)
    )
    points, width_px = np.vstack([first_half[::-1], second_half]), sample_log_uniform(rng, 3, 18)
    silhouette, highlight = np.zeros((2, *image.shape[:2]), np.uint8)
    _draw_curve(silhouette, points, 255, width_px)
    highlight_points = (points + rng.normal(0, width_px / 8, 2)).astype(np.float32)
    _draw_curve(highlight, highlight_points, int(rng.uniform(0, 90)), width_px / 4)
    is_black = rng.random() < 0.7
    colour = np.full(3, rng.uniform(10, 60)) if is_black else rng.uniform(10, 200, 3)
    colours = cv2.add(cv2.cvtColor(cv2.blur(highlight, (3, 3)), cv2.COLOR_GRAY2BGR), np.append(colour, 0))
    return Overlay(np.asarray(colours), _blur_to_alpha(silhouette, 0.7))


def render_cover(image: ImageU8, rng: Generator) -> Overlay:
    """Render a round or square manhole cover or drain grate, with a brightness near that of `image`."""
    texture, alpha = _generate_cover_texture(float(np.mean(cv2.mean(image)[:3])), rng)
    size, texture_centre = image.shape[1::-1], (_COVER_TEXTURE_SIZE_PX / 2,) * 2
    image_from_texture = cv2.getRotationMatrix2D(texture_centre, rng.uniform(0, 180), sample_log_uniform(rng, 0.3, 1.6))
    if rng.random() < 0.4:
        image_from_texture[1] *= rng.uniform(0.35, 1)  # foreshortening
    image_from_texture[:, 2] += rng.uniform(0.1, 0.9, 2) * size - image_from_texture @ (*texture_centre, 1)
    blurred_texture = cv2.GaussianBlur(texture, (0, 0), rng.uniform(0.6, 1.3))
    return Overlay(
        np.asarray(cv2.warpAffine(blurred_texture, image_from_texture, size)),
        np.asarray(cv2.warpAffine(alpha, image_from_texture, size)),
    )


def _draw_tree(shape: tuple[int, ...], rng: Generator) -> ImageU8:
    """Draw the silhouette (H, W) of a tree whose crown is near the image's centre."""
    size = np.array(shape[::-1])
    heading, trunk_length_px = rng.uniform(0, 2 * np.pi), size.max() * rng.uniform(0.2, 0.55)
    root = size * rng.uniform(0.25, 0.75, 2) - make_unit_vector(heading) * trunk_length_px * rng.uniform(0.8, 1.8)
    branches = [_Branch(root, heading, trunk_length_px, sample_log_uniform(rng, 4, 30))]
    curvature, branch_count = rng.uniform(0.05, 0.8), int(sample_log_uniform(rng, 6, _MAX_BRANCH_COUNT))
    silhouette = np.zeros(shape, np.uint8)
    for branch in branches:  # breadth first: the loop appends to the list
        points = _sample_curve(branch.start, branch.heading, branch.length_px, curvature, _SEGMENTS_PER_BRANCH, rng)
        _draw_curve(silhouette, points, 255, branch.width_px)
        if len(branches) < branch_count and branch.width_px > _MIN_FORKING_WIDTH_PX:
            branches += _sample_child_branches(branch, points, rng)
    return silhouette


def _sample_child_branches(parent: _Branch, points: Float32Array, rng: Generator) -> list[_Branch]:
    """Sample a continuation from the end of the parent's `points`, and one or two side branches."""
    forks = [(points[-1], rng.normal(0, 0.25))]
    for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
        forks.append((points[rng.integers(2, len(points))], side * rng.uniform(0.3, 0.9)))
    return [
        _Branch(
            start,
            parent.heading + angle,
            parent.length_px * rng.uniform(0.55, 0.85),
            parent.width_px * rng.uniform(0.5, 0.8),
        )
        for start, angle in forks
    ]


def _generate_cover_texture(surface_brightness: float, rng: Generator) -> Overlay:
    """Generate a top view of a cover, whose lid spans coordinates -1 to 1 inside a frame."""
    coordinates = np.linspace(-1.25, 1.25, _COVER_TEXTURE_SIZE_PX, dtype=np.float32)
    xs, ys = np.meshgrid(coordinates, coordinates)
    is_round = rng.random() < 0.65
    radii = np.hypot(xs, ys) if is_round else np.maximum(abs(xs), abs(ys))
    relief = _sample_relief(xs, ys, rng) * (radii < rng.uniform(0.8, 0.95)) * sample_log_uniform(rng, 0.06, 0.6)
    gap_darkness = np.exp(-(((radii - 1) / rng.uniform(0.015, 0.05)) ** 2)) * rng.uniform(0.3, 0.9)
    frame_gain = np.where(radii > 1, rng.uniform(0.8, 1.5), 1)
    wear = sample_value_noise(xs.shape, 2, rng) * 0.05 + sample_value_noise(xs.shape, 40, rng) * 0.08
    gain = ((1 + relief + wear) * (1 - gap_darkness) * frame_gain).astype(np.float32)
    colour = surface_brightness * rng.uniform(0.4, 1.15) * (1 + rng.uniform(-0.05, 0.2) * BLUE_TO_RED)
    texture = apply_gain(np.full((*xs.shape, 3), colour.clip(0, 255), np.uint8), gain)
    return Overlay(texture, ((rng.uniform(1.05, 1.22) - radii) * 40).clip(0, 1).astype(np.float32))


def _sample_relief(xs: Float32Array, ys: Float32Array, rng: Generator) -> Float32Array:
    """Sample the height pattern of a cast lid, from -1 to 1."""
    frequency = rng.uniform(10, 40)
    radii, angles = np.hypot(xs, ys), np.arctan2(ys, xs)
    match rng.integers(5):
        case 0:  # chequer plate
            wave = np.sin(frequency * xs) * np.sin(frequency * ys)
        case 1:  # studs
            wave = np.minimum(np.cos(frequency * xs), np.cos(frequency * ys)) + 0.6
        case 2:  # bars
            wave = np.maximum(np.sin(frequency * xs), -np.cos(rng.uniform(3, 9) * ys) * 3 - 2)
        case 3:  # rings
            wave = np.sin(frequency * radii)
        case _:  # rings with spokes
            wave = np.minimum(np.sin(frequency * radii / 2), np.sin(2 * rng.integers(4, 16) * angles)) + 0.5
    return np.asarray((3 * wave).clip(-1, 1), np.float32)


def _sample_curve(
    start: Float32Array, heading: float, length_px: float, curvature: float, segment_count: int, rng: Generator
) -> Float32Array:
    """Sample a smooth polyline (segment_count + 1, 2) whose curvature is a random walk."""
    headings = heading + rng.normal(0, curvature, segment_count).cumsum().cumsum() / segment_count**1.5
    segments = np.stack([np.cos(headings), np.sin(headings)], 1) * length_px / segment_count
    return np.vstack([start, start + segments.cumsum(0)]).astype(np.float32)


def _draw_curve(image: ImageU8, points: Float32Array, value: int, width_px: float) -> None:
    fixed_point = (points * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(image, [fixed_point], False, value, max(1, round(width_px)), cv2.LINE_AA, _SUBPIXEL_BITS)


def _blur_to_alpha(silhouette: ImageU8, sigma_px: float) -> Float32Array:
    return np.asarray(cv2.GaussianBlur(silhouette * np.float32(1 / 255), (0, 0), sigma_px))
