"""Box operations on tensors, without data-dependent shapes or host synchronisation.

torchvision's equivalents index by mask or assert on values, which a CUDA graph cannot capture.
"""

import torch
from torch import Tensor


def box_cxcywh_to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    """Convert boxes (..., 4) from centre and size to x0, y0, x1, y1."""
    centres, half_sizes = boxes_cxcywh[..., :2], boxes_cxcywh[..., 2:] / 2
    return torch.cat([centres - half_sizes, centres + half_sizes], -1)


def elementwise_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """Return the IoU (...) of xyxy boxes (..., 4) whose leading dimensions broadcast."""
    intersection = _compute_intersection_area(boxes1, boxes2)
    return intersection / (_compute_area(boxes1) + _compute_area(boxes2) - intersection + eps)


def box_iou_cxcywh(boxes_cxcywh: Tensor, eps: float = 1e-3) -> Tensor:
    """Return the IoU (B, N, N) of each pair of boxes (B, N, 4). The default `eps` is a normal number in float16."""
    boxes = box_cxcywh_to_xyxy(boxes_cxcywh)
    areas = boxes_cxcywh[..., 2] * boxes_cxcywh[..., 3]
    intersection = _compute_intersection_area(boxes[:, :, None], boxes[:, None])
    return intersection / (areas[:, :, None] + areas[:, None] - intersection + eps)


def _compute_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _compute_intersection_area(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    width = boxes1[..., 2].minimum(boxes2[..., 2]) - boxes1[..., 0].maximum(boxes2[..., 0])
    height = boxes1[..., 3].minimum(boxes2[..., 3]) - boxes1[..., 1].maximum(boxes2[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)
