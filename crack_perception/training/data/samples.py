"""Sampling of training batches. A batch depends only on the seed, step and process, which makes resuming exact."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch.utils.data import Dataset

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import AnnotatedImage, read_dataset
from crack_perception.errors import LabelError, SettingError
from crack_perception.geometry.boxes import box_intersection_area
from crack_perception.imaging.codecs import read_image
from crack_perception.imaging.weather import Weather, apply_weather
from crack_perception.inference.config import DetectorConfig
from crack_perception.training.config import TrainingConfig
from crack_perception.training.data.batch import IGNORED_LABEL, Batch, pad_targets
from crack_perception.training.data.distractors import add_stripe, add_tree_shadow, render_cover, render_hose
from crack_perception.training.data.pseudo_masks import trace_mask
from crack_perception.training.data.synthetic import generate_crack_alpha, generate_surface, render_crack
from crack_perception.training.data.transforms import (
    MIN_BOX_LENGTH_PX,
    Sample,
    Scene,
    crop_sample,
    jitter_colour,
    jitter_sharpness,
    make_mosaic,
    orient_sample,
)

_MAX_CROP_ATTEMPTS = 2
_MAX_PLACEMENT_ATTEMPTS = 3
_CRACK_MARGIN_PX = np.array([-24, -24, 24, 24], np.float32)  # between a synthetic crack's box and any other
_MIN_CRACK_LENGTH_PX = 3 * MIN_BOX_LENGTH_PX
_SECOND_CRACK_PROBABILITY = 0.4
_TREE_SHADOW_PROBABILITY = 0.45
_HOSE_PROBABILITY = 0.4  # for an opaque object; otherwise it is a cover
_MAX_OCCLUDED_FRACTION = 0.08  # of a box's area


class BatchDataset(Dataset[Batch]):
    """The augmented batches of one process, indexed by training step."""

    def __init__(self, config: TrainingConfig, process_index: int = 0) -> None:
        self._config, self._augmentation, self._process_index = config, config.augmentation, process_index
        self._class_names = class_names = config.model.class_names
        self.images = [(image, dataset) for dataset in config.train for image in _read_images(dataset, class_names)]
        weights = np.array([dataset.weight for _, dataset in self.images])
        self._image_probabilities = weights / weights.sum()

        swapped_names = self._augmentation.quarter_turn_swaps
        has_directional_classes = set(swapped_names) <= set(class_names)
        has_synthetic_cracks = self._augmentation.generated_cracks or self._augmentation.generated_surfaces
        if has_synthetic_cracks and not has_directional_classes and len(class_names) > 1:
            raise SettingError(
                "augmentation.generated_cracks and generated_surfaces require a single class, or both of "
                f"augmentation.quarter_turn_swaps {list(swapped_names)}; model.classes is {list(class_names)}"
            )
        vertical_id, horizontal_id = map(class_names.index, swapped_names) if has_directional_classes else (0, 0)
        self._vertical_class_id, self._horizontal_class_id = vertical_id, horizontal_id
        self._transposed_class_ids = np.arange(len(class_names))
        self._transposed_class_ids[[vertical_id, horizontal_id]] = horizontal_id, vertical_id

    def __getitem__(self, step: int) -> Batch:
        rng = default_rng([self._config.seed, step, self._process_index])
        size = self._augmentation.sizes[step % len(self._augmentation.sizes)]
        scenes = [self._sample_scene(size, rng) for _ in range(self._config.batch_size)]
        scenes = self._apply_mosaics(scenes, size, rng)
        scenes = [scenes[index] for index in rng.permutation(len(scenes))]  # some losses use only the first images
        weathers = self._sample_weathers(len(scenes), rng)
        degraded = [_degrade_scene(scene, weather, rng) for scene, weather in zip(scenes, weathers, strict=True)]
        return _collate_scenes(scenes, degraded)

    def _sample_scene(self, size: tuple[int, int], rng: Generator) -> Scene:
        augmentation = self._augmentation
        is_synthetic = rng.random() < augmentation.generated_surfaces
        scene = self._generate_scene(size, rng) if is_synthetic else self._sample_photograph(size, rng)
        if rng.random() < augmentation.distractions:
            scene.image[scene.content] = add_stripe(scene.image[scene.content], rng)
        # At their defaults, `clutter` and `recoloured` draw no random number, so format 1 states keep their batches.
        if augmentation.clutter > 0 and rng.random() < augmentation.clutter:
            add_clutter(scene, rng)
        if rng.random() < augmentation.refocused:
            scene.image[scene.content] = jitter_sharpness(scene.image[scene.content], rng)
        return scene

    def _generate_scene(self, size: tuple[int, int], rng: Generator) -> Scene:
        width, height = size
        scene = Scene(
            generate_surface(height, width, rng),
            boxes=np.zeros((0, 4), np.float32),
            labels=np.zeros(0, np.int64),
            mask=np.zeros((height, width), np.uint8),
            valid_mask=np.ones((height, width), bool),
        )
        if rng.random() < self._augmentation.crack_free_surfaces:
            return scene
        for _ in range(2 if rng.random() < _SECOND_CRACK_PROBABILITY else 1):
            scene = self._add_crack(scene, rng)
        return scene

    def _sample_photograph(self, size: tuple[int, int], rng: Generator) -> Scene:
        image, dataset = self.images[rng.choice(len(self.images), p=self._image_probabilities)]
        sample = self._augment_sample(self._load_sample(image), dataset.upright, size, rng)
        scene = self._make_scene(sample, has_boxes=image.boxes is not None)
        # An upright image also shows sky and walls, where a crack would be implausible.
        if rng.random() < self._augmentation.generated_cracks and not dataset.upright:
            return self._add_crack(scene, rng)
        return scene

    def _load_sample(self, annotated_image: AnnotatedImage) -> Sample:
        image = read_image(annotated_image.path)
        height, width = image.shape[:2]
        labels = [
            IGNORED_LABEL if box.is_ignored else self._class_names.index(box.class_name)
            for box in annotated_image.boxes or ()
        ]
        boxes, mask = annotated_image.scale_boxes(height, width), annotated_image.read_mask(height, width)
        return Sample(image, boxes, np.array(labels, np.int64), mask)

    def _augment_sample(self, sample: Sample, is_upright: bool, size: tuple[int, int], rng: Generator) -> Sample:
        augmentation = self._augmentation
        transpose, flip_x, flip_y = (rng.random(3) < 0.5).tolist()
        if is_upright:
            transpose = flip_y = False
        sample = orient_sample(sample, transpose, flip_x, flip_y, self._transposed_class_ids)
        inference_scale = min(1, DetectorConfig.input_size / max(sample.image.shape))
        scale_xy = inference_scale * np.exp(rng.uniform(*np.log(augmentation.scale)) + rng.normal(0, 0.06, 2))
        if augmentation.recoloured == 1 or rng.random() < augmentation.recoloured:
            sample = replace(sample, image=jitter_colour(sample.image, rng))
        for _ in range(_MAX_CROP_ATTEMPTS):  # until the crop contains a box, if the sample has any
            crop = crop_sample(sample, size, scale_xy, rng.uniform(-0.15, 1.15, 2).clip(0, 1))
            if (crop.labels != IGNORED_LABEL).any() or not len(sample.labels):
                break
        return crop

    def _make_scene(self, sample: Sample, has_boxes: bool) -> Scene:
        """Complete `sample` with a pseudo mask if it has no mask."""
        if sample.mask is None:
            classes = self._config.model.classes
            is_line = [label != IGNORED_LABEL and classes[label].geometry == "line" for label in sample.labels]
            mask, valid_mask = trace_mask(sample.image, sample.boxes, is_line)
        else:
            mask, valid_mask = sample.mask, np.ones(sample.mask.shape, bool)
        return Scene(sample.image, sample.boxes, sample.labels, mask, valid_mask, sample.content, has_boxes)

    def _add_crack(self, scene: Scene, rng: Generator) -> Scene:
        """Add a synthetic crack, unless every attempt is too short or too close to an existing box."""
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            alpha = np.zeros_like(scene.mask)
            alpha[scene.content] = generate_crack_alpha(alpha[scene.content].shape, rng)
            mask = np.asarray(cv2.threshold(alpha, 127, 255, cv2.THRESH_BINARY)[1], np.uint8)
            x, y, width, height = cv2.boundingRect(mask)
            box = np.array([[x, y, x + width, y + height]], np.float32)
            is_isolated = not box_intersection_area(box + _CRACK_MARGIN_PX, scene.boxes).any()
            if is_isolated and max(width, height) > _MIN_CRACK_LENGTH_PX:
                scene.image[scene.content] = render_crack(scene.image[scene.content], alpha[scene.content], rng)
                labels = np.append(
                    scene.labels, self._horizontal_class_id if width > height else self._vertical_class_id
                )
                return replace(scene, boxes=np.vstack([scene.boxes, box]), labels=labels, mask=scene.mask | mask)
        return scene

    def _apply_mosaics(self, scenes: list[Scene], size: tuple[int, int], rng: Generator) -> list[Scene]:
        """Replace some groups of four scenes with four mosaics, which use each quadrant once."""
        scenes = scenes.copy()
        for start in range(0, len(scenes) - 3, 4):
            if rng.random() < self._augmentation.mosaics:
                group = scenes[start : start + 4]
                x, y = (rng.uniform(0.2, 0.8, 2) * size).astype(int).tolist()
                scenes[start : start + 4] = [make_mosaic(group[shift:] + group[:shift], (x, y)) for shift in range(4)]
        return scenes

    def _sample_weathers(self, count: int, rng: Generator) -> list[Weather]:
        weights = np.array(list(self._augmentation.weather.values()))
        return list(rng.choice(list(self._augmentation.weather), count, p=weights / weights.sum()))


def add_clutter(scene: Scene, rng: Generator) -> None:
    """Add a tree shadow, a hose or a manhole cover to `scene`, in place. An opaque object is labelled background."""
    content = scene.image[scene.content]
    if min(content.shape[:2]) < MIN_BOX_LENGTH_PX:
        return
    if rng.random() < _TREE_SHADOW_PROBABILITY:
        content[:] = add_tree_shadow(content, rng)
        return
    render_object = render_hose if rng.random() < _HOSE_PROBABILITY else render_cover
    for _ in range(_MAX_PLACEMENT_ATTEMPTS):
        overlay = render_object(content, rng)
        alpha = np.zeros(scene.mask.shape, np.float32)
        alpha[scene.content] = overlay.alpha
        if not _occludes_any_box(alpha, scene.boxes):
            content[:] = overlay.blend_onto(content)
            is_opaque = alpha > 0.5
            scene.mask[is_opaque] = 0
            scene.valid_mask[is_opaque] = True
            return


def _occludes_any_box(alpha: Float32Array, boxes: Float32Array) -> bool:
    regions = (alpha[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes.round().astype(int))
    return any(region.sum() > _MAX_OCCLUDED_FRACTION * region.size for region in regions)


def _read_images(dataset: DatasetConfig, class_names: Sequence[str]) -> list[AnnotatedImage]:
    """Read `dataset`, and check that the model has each of its classes."""
    images = read_dataset(dataset, class_names)
    for box in (box for image in images for box in image.boxes or ()):
        if box.class_name not in class_names:
            raise LabelError(f"{dataset.boxes}: class '{box.class_name}' is not in model.classes {list(class_names)}")
    return images


def _degrade_scene(scene: Scene, weather: Weather, rng: Generator) -> ImageU8:
    """Apply `weather` to the scene's image but not to its padding, which has none at inference either."""
    degraded = scene.image.copy()
    degraded[scene.content] = apply_weather(degraded[scene.content], weather, rng)
    if scene.inner_padding is not None:
        cv2.copyTo(scene.image, scene.inner_padding.view(np.uint8), degraded)
    return degraded


def _collate_scenes(scenes: Sequence[Scene], degraded_images: Sequence[ImageU8]) -> Batch:
    boxes, labels = pad_targets(
        [torch.from_numpy(scene.boxes) for scene in scenes], [torch.from_numpy(scene.labels) for scene in scenes]
    )
    return Batch(
        degraded=torch.from_numpy(np.stack(degraded_images)).permute(0, 3, 1, 2),
        clear=torch.from_numpy(np.stack([scene.image for scene in scenes])).permute(0, 3, 1, 2),
        boxes=boxes,
        labels=labels,
        masks=torch.from_numpy(np.stack([scene.mask for scene in scenes])),
        valid_masks=torch.from_numpy(np.stack([scene.valid_mask for scene in scenes])),
        has_boxes=torch.tensor([scene.has_boxes for scene in scenes]),
    )
