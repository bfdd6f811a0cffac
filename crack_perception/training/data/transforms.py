"""Geometric and photometric transforms of images, with their boxes and masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.geometry.boxes import box_size
from crack_perception.models.architecture import PAD_VALUE
from crack_perception.training.data.batch import IGNORED_LABEL

MIN_BOX_LENGTH_PX = 16  # a box that cropping shortens below this is ignored
WHOLE_IMAGE = slice(None), slice(None)


@dataclass(frozen=True)
class Sample:
    """An image with the labels that its dataset has."""

    image: ImageU8
    boxes: Float32Array
    labels: NDArray[np.int64]
    mask: ImageU8 | None
    content: tuple[slice, slice] = WHOLE_IMAGE  # the rest of the image is padding


@dataclass(frozen=True)
class Scene:
    """A sample at its final size, with a mask even if its dataset has none."""

    image: ImageU8
    boxes: Float32Array
    labels: NDArray[np.int64]
    mask: ImageU8
    valid_mask: NDArray[np.bool_]  # true where `mask` is known
    content: tuple[slice, slice] = WHOLE_IMAGE
    has_boxes: bool = True
    inner_padding: NDArray[np.bool_] | None = None  # a mosaic's padding, which lies inside `content`


def jitter_colour(image: ImageU8, rng: Generator) -> ImageU8:
    """Randomly change the contrast, brightness, saturation and white balance."""
    contrast, brightness = np.exp(rng.uniform(-0.3, 0.35)), rng.uniform(-30, 25)
    saturation = rng.uniform(0.5, 1.4)
    matrix = contrast * rng.normal(1, 0.02, (3, 1)) * (saturation * np.eye(3) + (1 - saturation) / 3)
    offset = (1 - contrast) * np.mean(cv2.mean(image)[:3]) + brightness
    return np.asarray(cv2.transform(image, np.column_stack([matrix, np.full(3, offset)])))


def jitter_sharpness(image: ImageU8, rng: Generator) -> ImageU8:
    """Randomly blur the image, or sharpen it with an unsharp mask."""
    blur_weight = rng.uniform(-1.2, 1)
    blurred = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.6, 1.5))
    return np.asarray(cv2.addWeighted(image, 1 - blur_weight, blurred, blur_weight, 0))


def orient_sample(
    sample: Sample, transpose: bool, flip_x: bool, flip_y: bool, transposed_class_ids: NDArray[np.int64]
) -> Sample:
    """Transpose, then flip `sample`. Transposing changes class `c` to `transposed_class_ids[c]`."""

    def orient_image(image: ImageU8) -> ImageU8:
        if transpose:
            image = np.asarray(cv2.transpose(image))
        if flip_x:
            image = np.asarray(cv2.flip(image, 1))
        return np.asarray(cv2.flip(image, 0)) if flip_y else image

    image, boxes, labels = orient_image(sample.image), sample.boxes.copy(), sample.labels
    if transpose:
        boxes = boxes[:, [1, 0, 3, 2]]
        labels = np.where(labels == IGNORED_LABEL, IGNORED_LABEL, transposed_class_ids[labels])
    if flip_x:
        boxes[:, [0, 2]] = image.shape[1] - boxes[:, [2, 0]]
    if flip_y:
        boxes[:, [1, 3]] = image.shape[0] - boxes[:, [3, 1]]
    return Sample(image, boxes, labels, None if sample.mask is None else orient_image(sample.mask))


def crop_sample(
    sample: Sample, size: tuple[int, int], scale: NDArray[np.float64], position: NDArray[np.float64]
) -> Sample:
    """Resize by `scale` (x, y), then crop or pad to `size`. `position` runs from 0 (top left) to 1 (bottom right)."""
    source_size = np.array(sample.image.shape[1::-1])
    scaled_size = np.maximum(1, (source_size * scale).round()).astype(int)
    offset = ((np.array(size) - scaled_size) * position).round()
    translation = np.column_stack([np.eye(2), offset])
    interpolation = cv2.INTER_AREA if scale.max() < 0.5 else cv2.INTER_LINEAR

    def crop_image(image: ImageU8, pad_value: int) -> ImageU8:
        resized = cv2.resize(image, scaled_size.tolist(), interpolation=interpolation)
        cropped = cv2.warpAffine(resized, translation, size, flags=cv2.INTER_NEAREST, borderValue=(pad_value,) * 3)
        return np.asarray(cropped)

    mask = None if sample.mask is None else crop_image(sample.mask, 0)
    unclipped_boxes = sample.boxes * np.tile(scaled_size / source_size, 2) + np.tile(offset, 2)
    boxes, labels = _clip_targets(unclipped_boxes, sample.labels, mask, (0, 0, *size))
    left, top = offset.astype(int).clip(0)
    right, bottom = offset.astype(int) + scaled_size
    return Sample(crop_image(sample.image, PAD_VALUE), boxes, labels, mask, np.s_[top:bottom, left:right])


def make_mosaic(scenes: Sequence[Scene], centre: tuple[int, int]) -> Scene:
    """Combine one quadrant from each of four `scenes`. The quadrants meet at `centre` (x, y)."""
    image, mask, valid_mask = scenes[0].image.copy(), scenes[0].mask.copy(), scenes[0].valid_mask.copy()
    is_padding = np.zeros(mask.shape, bool)
    column_spans, row_spans = (pairwise((0, split, end)) for split, end in zip(centre, mask.shape[::-1], strict=True))
    targets = []
    for scene, ((x0, x1), (y0, y1)) in zip(scenes, product(column_spans, row_spans), strict=True):
        quadrant = np.s_[y0:y1, x0:x1]
        image[quadrant] = scene.image[quadrant]
        mask[quadrant] = scene.mask[quadrant]
        valid_mask[quadrant] = scene.valid_mask[quadrant]
        is_padding[quadrant] = _make_padding_mask(scene)[quadrant]
        targets.append(_get_quadrant_targets(scene, (x0, y0, x1, y1)))
    boxes, labels = map(np.concatenate, zip(*targets, strict=True))
    return Scene(image, boxes, labels, mask, valid_mask, inner_padding=is_padding)


def _make_padding_mask(scene: Scene) -> NDArray[np.bool_]:
    is_padding = np.ones(scene.mask.shape, bool)
    is_padding[scene.content] = False
    return is_padding


def _get_quadrant_targets(scene: Scene, window: tuple[int, int, int, int]) -> tuple[Float32Array, NDArray[np.int64]]:
    """Return the boxes and labels in `window`, or one ignored box over it if the scene has no box labels."""
    if not scene.has_boxes:
        return np.array([window], np.float32), np.array([IGNORED_LABEL])
    return _clip_targets(scene.boxes, scene.labels, scene.mask if scene.valid_mask.all() else None, window)


def _clip_targets(
    boxes: Float32Array, labels: NDArray[np.int64], mask: ImageU8 | None, window: tuple[int, int, int, int]
) -> tuple[Float32Array, NDArray[np.int64]]:
    """Clip `boxes` to `window` (x0, y0, x1, y1). Drop those outside it, and ignore those that become ambiguous."""
    clipped_boxes = boxes.clip(window[:2] * 2, window[2:] * 2).astype(np.float32)
    if mask is not None:
        # Shortening a diagonal crack also narrows its box.
        for index in np.flatnonzero((abs(clipped_boxes - boxes) > 1).any(1)):
            clipped_boxes[index] = _shrink_box_to_mask(clipped_boxes[index], mask)
    sizes, original_sizes = box_size(clipped_boxes), box_size(boxes)
    is_visible = (sizes >= 1).all(1)
    is_ambiguous = sizes.max(1) < np.minimum(MIN_BOX_LENGTH_PX, original_sizes.max(1) - 1)
    if mask is None:
        # The crack may not pass through the part of the box that remains.
        is_ambiguous |= (sizes.min(1) < 0.5 * original_sizes.min(1)) & (sizes.prod(1) < 0.5 * original_sizes.prod(1))
    return clipped_boxes[is_visible], np.where(is_ambiguous, IGNORED_LABEL, labels)[is_visible]


def _shrink_box_to_mask(box: Float32Array, mask: ImageU8) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = box.round().astype(int)
    x, y, width, height = cv2.boundingRect(mask[y0:y1, x0:x1]) if x1 > x0 and y1 > y0 else (0, 0, 0, 0)
    return x0 + x, y0 + y, x0 + x + width, y0 + y + height
