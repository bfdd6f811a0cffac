"""The complete IoU loss. torchvision's version indexes by mask, which a CUDA graph cannot capture."""

import math

import torch
from torch import Tensor

from crack_perception.geometry.boxes_torch import elementwise_box_iou

_EPS = 1e-7


def complete_iou_loss(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Compute the loss of Zheng et al. (2020) for xyxy boxes (..., 4) whose leading dimensions broadcast."""
    iou_loss = 1 - elementwise_box_iou(boxes, target_boxes)
    offsets = boxes - target_boxes
    centre_offsets = (offsets[..., :2] + offsets[..., 2:]) / 2
    enclosing_sizes = boxes[..., 2:].maximum(target_boxes[..., 2:]) - boxes[..., :2].minimum(target_boxes[..., :2])
    distance_loss = centre_offsets.square().sum(-1) / (enclosing_sizes.square().sum(-1) + _EPS)
    aspect_loss = (2 / math.pi * (_compute_aspect_angle(boxes) - _compute_aspect_angle(target_boxes))).square()
    aspect_weight = (aspect_loss / (iou_loss + aspect_loss + _EPS)).detach()
    return iou_loss + distance_loss + aspect_weight * aspect_loss


def _compute_aspect_angle(boxes: Tensor) -> Tensor:
    width, height = (boxes[..., 2:] - boxes[..., :2] + _EPS).unbind(-1)
    return torch.atan2(width, height)
