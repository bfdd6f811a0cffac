"""Assignment of predictions to target boxes.

Each assigner returns target scores (B, N, A) for N boxes and A predictions, which are zero for unassigned pairs.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import generalized_box_iou

from crack_perception.geometry.boxes_torch import elementwise_box_iou
from crack_perception.models.network import Prediction
from crack_perception.training.data.batch import Batch

_MAX_ANCHORS_PER_BOX = 10
_MIN_MATCHED_SCORE = 0.05


def find_points_in_boxes(prediction: Prediction, boxes: Tensor) -> Tensor:
    """Return whether each anchor point, or each centre of a set prediction, is in each box (B, N, A).

    A box narrower than the finest stride is widened to it, so that it contains an anchor point.
    """
    if prediction.grid:
        points, min_size = prediction.grid
    else:
        points, min_size = (prediction.boxes[:, None, :, :2] + prediction.boxes[:, None, :, 2:]) / 2, 0
    top_left, bottom_right = boxes[:, :, None].chunk(2, 3)
    half_sizes = (bottom_right - top_left).clamp(min=min_size) / 2
    is_inside = (points - (top_left + bottom_right) / 2).abs() <= half_sizes
    return is_inside[..., 0] & is_inside[..., 1]


@torch.no_grad()
def assign_task_aligned(prediction: Prediction, batch: Batch, is_inside: Tensor) -> Tensor:
    """Assign to each box the anchors in it with the best product of score and IoU (Feng et al. 2021)."""
    is_candidate = is_inside & (batch.labels >= 0)[..., None]
    ious = elementwise_box_iou(batch.boxes[:, :, None], prediction.boxes[:, None]) * is_candidate
    alignment = _gather_class_scores(prediction, batch.labels).sqrt() * ious**4
    top_anchors = alignment.topk(min(_MAX_ANCHORS_PER_BOX, alignment.shape[2])).indices
    is_selected = torch.zeros_like(alignment).scatter(2, top_anchors, 1) * (alignment > 0)
    # An anchor that several boxes select goes to the one with the highest IoU.
    best_boxes = (ious * is_selected).max(1, keepdim=True).indices
    is_assigned = torch.zeros_like(alignment).scatter(1, best_boxes, 1) * is_selected
    alignment, ious = alignment * is_assigned, ious * is_assigned
    return alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30) * ious.amax(2, keepdim=True)


@torch.no_grad()
def assign_hungarian(prediction: Prediction, batch: Batch) -> Tensor:
    """Assign one prediction to each box. The criterion is a product, so a high score cannot offset a low IoU."""
    scores = _gather_class_scores(prediction, batch.labels)
    target_scores = torch.zeros_like(scores)
    for image_index, predicted_boxes in enumerate(prediction.boxes):
        box_indices = (batch.labels[image_index] >= 0).nonzero()[:, 0]
        boxes = batch.boxes[image_index, box_indices]
        similarity = (generalized_box_iou(boxes, predicted_boxes) + 1) / 2
        alignment = scores[image_index, box_indices].sqrt() * similarity**6
        matches = linear_sum_assignment(alignment.nan_to_num().cpu().numpy(), maximize=True)
        rows, columns = map(torch.from_numpy, matches)
        ious = elementwise_box_iou(boxes[rows], predicted_boxes[columns])
        target_scores[image_index, box_indices[rows], columns] = ious.clamp(min=_MIN_MATCHED_SCORE)
    return target_scores


def _gather_class_scores(prediction: Prediction, labels: Tensor) -> Tensor:
    """Return each prediction's score (B, N, A) for the class of each box."""
    return prediction.logits.sigmoid().mT.take_along_dim(labels.clamp(min=0)[..., None], 1)
