"""Letterboxing of a source image onto the network's input canvas, and the inverse mapping of results."""

import math
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.geometry.boxes import clip_boxes_to_image
from crack_perception.models.architecture import PAD_VALUE

_Scalar = TypeVar("_Scalar", bound=np.generic)
_MAX_NETWORK_STRIDE = 32
# Each canvas size is compiled separately, so a coarse step limits the builds for images of mixed sizes.
_CANVAS_STEP_PX = 128


def _round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


@dataclass(frozen=True)
class Letterbox:
    """Places an image, downscaled but never upscaled, at the top left of a canvas. Sizes are (width, height)."""

    source_size: tuple[int, int]
    content_size: tuple[int, int]  # of the downscaled image
    canvas_size: tuple[int, int]

    @classmethod
    def from_size(cls, width: int, height: int, input_size: int) -> "Letterbox":
        """Compute the letterbox that limits the longer side of a `width` x `height` image to `input_size`."""
        scale = min(1, input_size / max(width, height))
        content_size = max(1, round(width * scale)), max(1, round(height * scale))
        max_side = _round_up(input_size, _MAX_NETWORK_STRIDE)
        canvas_width, canvas_height = (min(max_side, _round_up(side, _CANVAS_STEP_PX)) for side in content_size)
        return cls((width, height), content_size, (canvas_width, canvas_height))

    def make_canvas(self, image: ImageU8) -> ImageU8:
        """Resize `image` to `content_size`, and pad it to `canvas_size`."""
        width, height = self.content_size
        # Halving averages all pixels, so it keeps hairline cracks as INTER_AREA does, at a fraction of the cost.
        while image.shape[1] > 2 * width or image.shape[0] > 2 * height:
            halved_size = max(width, math.ceil(image.shape[1] / 2)), max(height, math.ceil(image.shape[0] / 2))
            image = np.asarray(cv2.resize(image, halved_size))
        canvas = np.full((*self.canvas_size[::-1], 3), PAD_VALUE, np.uint8)
        cv2.resize(image, self.content_size, dst=canvas[:height, :width])
        return canvas

    def crop_padding(self, canvas: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Return a view of `canvas` (H, W, ...) without the padding."""
        width, height = self.content_size
        return canvas[:height, :width]

    def map_boxes_to_source(self, boxes: Float32Array) -> Float32Array:
        """Convert xyxy boxes from canvas pixels to source pixels."""
        scales = np.tile(np.divide(self.source_size, self.content_size), 2)
        return clip_boxes_to_image(boxes * scales, self.source_size)

    def map_image_to_source(self, canvas: ImageU8) -> ImageU8:
        """Crop the padding from an image of `canvas_size`, and resize it to `source_size`."""
        return np.asarray(cv2.resize(self.crop_padding(canvas), self.source_size))
