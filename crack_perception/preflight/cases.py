"""The detector configurations to check, and their input frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError
from crack_perception.files import list_files
from crack_perception.imaging.codecs import read_image
from crack_perception.inference.config import DetectorConfig
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.simulation.pavement import generate_road

FRAME_COUNT = 3
_ROAD_WIDTH_PX = 1280
_ROAD_SECTION_COUNT = 8


@dataclass(frozen=True)
class InferenceCase:
    """One detector configuration with one set of heads. Each set of heads is a separate compiled graph."""

    config: DetectorConfig
    mask: bool = False
    restored: bool = False

    def __str__(self) -> str:
        heads = "boxes+mask+restored" if self.restored else "boxes+mask" if self.mask else "boxes"
        return f"{Path(self.config.model).stem}, {heads}{', tiled' if self.config.tile else ''}"


def list_cases(config: DetectorConfig) -> Iterator[InferenceCase]:
    """Yield a case for every set of heads that the model has."""
    abilities = Checkpoint.open(config.model).card.network.abilities
    yield InferenceCase(config)
    if abilities.mask:
        yield InferenceCase(config, mask=True)
    if abilities.restored_image:
        yield InferenceCase(config, mask=abilities.mask, restored=True)


def generate_frames(frame_size: tuple[int, int]) -> list[ImageU8]:
    """Return frames of synthetic cracked pavement, of size (width, height)."""
    width, height = frame_size
    road, _ = generate_road(_ROAD_WIDTH_PX, _ROAD_SECTION_COUNT, np.random.default_rng(0))
    crop_height = min(len(road), max(1, _ROAD_WIDTH_PX * height // width))
    top_rows = np.linspace(0, len(road) - crop_height, FRAME_COUNT, dtype=int)
    return [_resize_image(road[top : top + crop_height], frame_size) for top in top_rows]


def read_frames(image_directory: Path, frame_size: tuple[int, int]) -> list[ImageU8]:
    """Return the directory's first FRAME_COUNT images, resized to (width, height)."""
    paths = list_files(image_directory)[:FRAME_COUNT]
    if not paths:
        raise ImageError(f"{image_directory} contains no images")
    return [_resize_image(read_image(path), frame_size) for path in paths]


def _resize_image(image: ImageU8, size: tuple[int, int]) -> ImageU8:
    return np.asarray(cv2.resize(image, size), np.uint8)
