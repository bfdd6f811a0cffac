"""The tensors of one training step."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

IGNORED_LABEL = -1
PADDING_LABEL = -2
_MIN_PADDED_BOX_COUNT = 16


class Batch(NamedTuple):
    degraded: Tensor  # (B, 3, H, W), BGR uint8: the network's input
    clear: Tensor  # the same images without weather
    boxes: Tensor  # (B, N, 4): x0, y0, x1, y1
    labels: Tensor  # (B, N): a class id, IGNORED_LABEL or PADDING_LABEL
    masks: Tensor  # (B, H, W), 0 to 255
    valid_masks: Tensor  # (B, H, W): true where `masks` is known
    has_boxes: Tensor  # (B,): false for an image whose dataset has no box labels
    features: list[Tensor] | None = None  # cached backbone features, which replace the images and masks


def pad_targets(boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Stack each image's boxes and labels, padded to a power of two, because each shape needs its own CUDA graph."""
    max_box_count = max(map(len, labels))
    padded_count = max(_MIN_PADDED_BOX_COUNT, 1 << (max_box_count - 1).bit_length())
    padded_boxes = torch.zeros(len(boxes), padded_count, 4)
    padded_labels = torch.full((len(boxes), padded_count), PADDING_LABEL)
    for index, (image_boxes, image_labels) in enumerate(zip(boxes, labels, strict=True)):
        padded_boxes[index, : len(image_boxes)] = image_boxes
        padded_labels[index, : len(image_labels)] = image_labels
    return padded_boxes, padded_labels
