"""Absolute and relative position encodings."""

import math

import torch
from torch import Tensor

from crack_perception.models.pcdetr.backbone import STRIDE

_MIN_WAVELENGTH_PX = 3 * STRIDE
_MAX_WAVELENGTH_PX = 4096


def encode_positions(points: Tensor, channels: int) -> Tensor:
    """Return the sinusoidal encoding (..., channels) of coordinates (..., N).

    Coordinates are in pixels, not normalised by the image size, so that a crop and a full frame share one scale.
    """
    frequency_count = channels // points.shape[-1] // 2
    exponents = torch.arange(frequency_count, device=points.device) / (frequency_count - 1)
    max_frequency = 2 * math.pi / _MIN_WAVELENGTH_PX
    frequencies = max_frequency * (exponents * math.log(_MIN_WAVELENGTH_PX / _MAX_WAVELENGTH_PX)).exp()
    angles = (points[..., None] * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)


def compute_relative_offsets(boxes_cxcywh: Tensor, points: Tensor) -> Tensor:
    """Return offsets (B, N, M, 2) of points (M, 2) from boxes (B, N, 4), scaled to about -1..1 inside the box."""
    centres, sizes = boxes_cxcywh[:, :, None, :2], boxes_cxcywh[:, :, None, 2:]
    return (points - centres) / (sizes / 2 + STRIDE / 2)
