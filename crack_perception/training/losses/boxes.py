"""The detection losses of Eq. 14 and 15: complete IoU and binary cross-entropy."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from crack_perception.models.network import Prediction
from crack_perception.training.data.batch import IGNORED_LABEL, Batch
from crack_perception.training.losses.assignment import assign_hungarian, assign_task_aligned, find_points_in_boxes
from crack_perception.training.losses.iou import complete_iou_loss


class DetectionLosses(NamedTuple):
    box: Tensor
    classes: Tensor
    target_scores: Tensor  # (B, A); zero for a prediction that is assigned to no box


def compute_detection_losses(prediction: Prediction, batch: Batch) -> DetectionLosses:
    """Compute the box and class losses. Images without box labels and anchors in ignored boxes contribute nothing."""
    is_inside = find_points_in_boxes(prediction, batch.boxes)
    if prediction.grid:
        target_scores, box_indices = assign_task_aligned(prediction, batch, is_inside).max(1)
        weights = target_scores
    else:
        target_scores, box_indices = assign_hungarian(prediction, batch).max(1)
        weights = (target_scores > 0).float()  # each box has one prediction, however poor
    normalizer = weights.sum().clamp(min=len(weights) / 2)

    box_losses = complete_iou_loss(prediction.boxes, batch.boxes.take_along_dim(box_indices[..., None], 1))

    labels = batch.labels.gather(1, box_indices).clamp(min=0)
    class_targets = torch.zeros_like(prediction.logits).scatter(2, labels[..., None], target_scores[..., None])
    class_losses = functional.binary_cross_entropy_with_logits(prediction.logits, class_targets, reduction="none")
    is_ignored = (is_inside & (batch.labels == IGNORED_LABEL)[..., None]).any(1)
    is_supervised = (target_scores > 0) | (batch.has_boxes[:, None] & ~is_ignored)
    return DetectionLosses(
        box=(box_losses * weights).sum() / normalizer,
        classes=(class_losses * is_supervised[..., None]).sum() / normalizer,
        target_scores=target_scores,
    )
