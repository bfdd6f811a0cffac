"""The inputs and outputs that all networks share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

# ImageNet statistics, averaged over the channels so that normalisation is a scalar operation.
PIXEL_MEAN = 114.0
PIXEL_STD = 58.0


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Map (B, 3, H, W) pixel values from 0..255 to about zero mean and unit variance."""
    # Computed in the input's channels-last layout, so that a compiler inserts no transposes.
    return ((pixels.permute(0, 2, 3, 1) - PIXEL_MEAN) * (1 / PIXEL_STD)).permute(0, 3, 1, 2)


def denormalize_pixels(images: Tensor) -> Tensor:
    """Invert `normalize_pixels`."""
    return images * PIXEL_STD + PIXEL_MEAN


def convert_stem_to_bgr(backbone: nn.Module) -> None:
    """Reverse the input channels of an RGB backbone's first convolution, so that frames need no channel swap."""
    stem = next(module for module in backbone.modules() if isinstance(module, nn.Conv2d))
    stem.weight.data = stem.weight.data.flip(1)


def make_anchor_points(feature_map: Tensor, stride: int) -> Tensor:
    """Return the cell centres (rows * columns, 2) of a feature map (..., rows, columns), as x and y in pixels."""
    ys, xs = (torch.arange(size, device=feature_map.device) + 0.5 for size in feature_map.shape[-2:])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1) * stride


class AnchorGrid(NamedTuple):
    """The anchor points of a dense prediction."""

    points: Tensor  # (A, 2): x, y in pixels
    min_stride: int


class Prediction(NamedTuple):
    """A network's outputs for a batch."""

    boxes: Tensor  # (B, A, 4): x0, y0, x1, y1
    logits: Tensor  # (B, A, classes)
    grid: AnchorGrid | None = None  # None for set prediction
    mask_logits: Tensor | None = None  # (B, H, W)
    restored_quarter: Tensor | None = None  # (B, 3, H / 4, W / 4), 0 to 255
    restored: Tensor | None = None  # (restore_count, 3, H, W), 0 to 255
    aux_outputs: tuple["Prediction", ...] = ()  # of intermediate layers, for deep supervision
    feature_maps: tuple[Tensor, ...] = ()  # the box head's inputs, for feature distillation


class Network(nn.Module, ABC):
    """A detection network: a backbone, followed by everything that `predict` runs."""

    backbone: nn.Module

    @abstractmethod
    def extract_features(self, pixels: Tensor) -> list[Tensor]:
        """Run the backbone."""

    @abstractmethod
    def predict(self, features: list[Tensor], epsilon: Tensor, with_mask: bool, restore_count: int) -> Prediction:
        """Run the layers after the backbone."""

    @abstractmethod
    def get_class_row_offsets(self) -> dict[str, int]:
        """Map the name of each tensor with one row per class to the row of class 0."""

    def sort_channels(self, pixels: Tensor) -> None:
        """Sort prunable channels by decreasing importance on `pixels`, because pruning keeps the leading ones."""

    def forward(
        self, inputs: Tensor | list[Tensor], epsilon: Tensor, with_mask: bool = True, restore_count: int = 0
    ) -> Prediction:
        """Run on BGR pixels (B, 3, H, W) in 0..255, with H and W divisible by 32, or on their extracted features.

        Only the first `restore_count` images are restored at full resolution.
        """
        features = inputs if isinstance(inputs, list) else self.extract_features(inputs)
        return self.predict(features, epsilon, with_mask, restore_count)
