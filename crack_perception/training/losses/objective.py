"""The complete training objective (Eq. 11, 14 and 16)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.network import Prediction
from crack_perception.training.config import TrainingConfig
from crack_perception.training.data.batch import Batch
from crack_perception.training.losses.boxes import compute_detection_losses
from crack_perception.training.losses.contrastive import PatchNetwork, contrastive_loss
from crack_perception.training.losses.distillation import TeacherTargets, compute_distillation_losses
from crack_perception.training.losses.mask import mask_loss
from crack_perception.training.losses.restoration import PerceptualLoss, l1_loss, log_mse_loss


class Objective(nn.Module):
    """The loss terms that the configured network and weights enable, and the frozen networks that they need."""

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        abilities = config.model.network.abilities
        self._weights = weights = config.loss
        self._contrastive_box_count = config.patches.boxes_per_step
        self.has_restoration_losses = abilities.restored_image and weights.auxiliary > 0
        has_perceptual_loss = self.has_restoration_losses and weights.perceptual > 0
        has_contrastive_loss = weights.contrastive > 0 and not abilities.set_prediction
        self.perceptual = PerceptualLoss(config.pretrained) if has_perceptual_loss else None
        self.patch_network = PatchNetwork(config.patches, config.pretrained) if has_contrastive_loss else None

    def forward(
        self, prediction: Prediction, batch: Batch, teacher_targets: TeacherTargets | None = None
    ) -> dict[str, Tensor]:
        """Return each unweighted term under the name of its weight, and their weighted sum as "total"."""
        primary = self._compute_primary_losses(prediction, batch, teacher_targets)
        auxiliary = self._compute_restoration_losses(prediction, batch)
        weighted_losses = [
            group_weight * getattr(self._weights, name) * loss
            for group_weight, losses in ((self._weights.primary, primary), (self._weights.auxiliary, auxiliary))
            for name, loss in losses.items()
        ]
        return {"total": torch.stack(weighted_losses).sum(), **primary, **auxiliary}

    def _compute_primary_losses(
        self, prediction: Prediction, batch: Batch, teacher_targets: TeacherTargets | None
    ) -> dict[str, Tensor]:
        with torch.autocast(prediction.boxes.device.type, enabled=False):
            detection = compute_detection_losses(prediction, batch)
            losses = {"box": detection.box, "classes": detection.classes}
            for aux_output in prediction.aux_outputs:
                aux_losses = compute_detection_losses(aux_output, batch)
                losses = {"box": losses["box"] + aux_losses.box, "classes": losses["classes"] + aux_losses.classes}
            if prediction.mask_logits is not None:
                losses["mask"] = mask_loss(prediction.mask_logits, batch.masks, batch.valid_masks)
            if teacher_targets is not None:
                losses |= compute_distillation_losses(prediction, teacher_targets)
        if self.patch_network is not None:
            losses["contrastive"] = self._compute_contrastive_loss(
                self.patch_network, prediction.boxes, detection.target_scores, batch.clear
            )
        return losses

    def _compute_contrastive_loss(
        self, patch_network: PatchNetwork, boxes: Tensor, target_scores: Tensor, clear_images: Tensor
    ) -> Tensor:
        """Average the loss over the best box in each of the first images that have one.

        It uses the clear images, because weather that hides a crack would also hide the box's error.
        """
        best_scores, best_anchors = target_scores.max(1)
        image_indices = (best_scores == 0).byte().argsort(stable=True)[: self._contrastive_box_count]
        best_boxes = boxes[image_indices, best_anchors[image_indices]]
        has_box = best_scores[image_indices] > 0
        losses = contrastive_loss(patch_network, clear_images[image_indices], best_boxes)
        return (losses * has_box).sum() / has_box.sum().clamp(min=1)

    def _compute_restoration_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        restored, restored_quarter = prediction.restored, prediction.restored_quarter
        if restored is None or restored_quarter is None:
            return {}
        clear, restore_count = batch.clear.float(), len(restored)
        clear_quarter = functional.avg_pool2d(clear, clear.shape[3] // restored_quarter.shape[3])
        losses = {
            "l1": l1_loss(restored_quarter, clear_quarter),
            "picture": log_mse_loss(restored, clear[:restore_count]),
        }
        if self.perceptual is not None:
            losses["perceptual"] = self.perceptual(restored_quarter[:restore_count], clear_quarter[:restore_count])
        return losses
