"""Mask files, and the boxes of a dataset that has only masks."""

from pathlib import Path

import cv2
import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.datasets.annotations import BoxAnnotation, make_annotation
from crack_perception.errors import LabelError
from crack_perception.geometry.boxes import box_size, mask_to_boxes
from crack_perception.imaging.codecs import read_samples

_MAX_CLASS_ID = 31  # a mask whose maximum is higher contains intensities, not class ids
_MIN_LENGTH_FRACTION = 0.1  # of the image's longer side; a shorter component is ignored


def read_binary_mask(path: Path) -> ImageU8:
    """Read a mask as 255 on cracks and 0 elsewhere, whether the file marks them with 1, 255 or a colour."""
    values = read_samples(path, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if values.ndim == 3:
        values = values.max(2)
    max_value = int(values.max())
    has_intensities = max_value > _MAX_CLASS_ID
    if has_intensities and (values == 1).any() and np.isin(values, (0, 1, max_value)).all():
        raise LabelError(f"{path} contains both 1 and {max_value}; mark cracks with one value, and background with 0")
    threshold = max_value // 2 if has_intensities else 0  # intensities may have antialiased edges or JPEG artefacts
    return np.asarray(values > threshold, np.uint8) * np.uint8(255)


def derive_annotations(mask: ImageU8) -> list[BoxAnnotation]:
    """Return a box of the class "crack" for each component of `mask`."""
    boxes = mask_to_boxes(mask).boxes
    is_short = box_size(boxes).max(1) < _MIN_LENGTH_FRACTION * max(mask.shape)
    return [
        make_annotation("crack", box_xyxy, is_ignored, mask.shape[::-1])
        for box_xyxy, is_ignored in zip(boxes.tolist(), is_short.tolist(), strict=True)
    ]
