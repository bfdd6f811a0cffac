"""The distillation losses between a student's prediction and its teacher's, for the same scenes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from crack_perception.models.network import Prediction
from crack_perception.training.losses.iou import complete_iou_loss

_MIN_TEACHER_SCORE = 0.05  # the box of an anchor with a lower score is untrained


class TeacherTargets(NamedTuple):
    prediction: Prediction  # with logits in the order of the student's classes
    class_ids: Tensor  # the classes that the teacher was trained on


def compute_distillation_losses(student: Prediction, targets: TeacherTargets) -> dict[str, Tensor]:
    """Compare boxes, scores and feature maps at each anchor. The student's maps must have the teacher's shapes."""
    teacher = targets.prediction
    student_logits = student.logits.index_select(2, targets.class_ids)
    teacher_logits = teacher.logits.index_select(2, targets.class_ids)
    teacher_scores = teacher_logits.sigmoid()
    max_scores = teacher_scores.amax(2)
    weights = max_scores * (max_scores > _MIN_TEACHER_SCORE)
    normalizer = weights.sum().clamp(min=len(weights) / 2)
    cross_entropy = functional.binary_cross_entropy_with_logits(student_logits, teacher_scores, reduction="sum")
    entropy = functional.binary_cross_entropy_with_logits(teacher_logits, teacher_scores, reduction="sum")
    feature_losses = [
        functional.mse_loss(standardize_channels(student_map), standardize_channels(teacher_map))
        for student_map, teacher_map in zip(student.feature_maps, teacher.feature_maps, strict=True)
    ]
    return {
        "taught_box": (complete_iou_loss(student.boxes, teacher.boxes) * weights).sum() / normalizer,
        "taught_classes": (cross_entropy - entropy) / normalizer,
        "taught_maps": torch.stack(feature_losses).mean(),
    }


def standardize_channels(feature_map: Tensor) -> Tensor:
    """Scale each channel of (B, C, H, W) to zero mean and unit variance, in float32."""
    return functional.batch_norm(feature_map.float(), None, None, training=True)
