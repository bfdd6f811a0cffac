"""The segmentation loss."""

from torch import Tensor
from torch.nn import functional

_DICE_SMOOTHING_PX = 50


def mask_loss(logits: Tensor, masks: Tensor, valid_masks: Tensor) -> Tensor:
    """Compute cross-entropy plus Dice loss over the valid pixels. All inputs are (B, H, W); `masks` is 0 to 255."""
    logits, weights = logits.float(), valid_masks.float()
    targets, probabilities = masks / 255 * weights, logits.sigmoid() * weights
    # Dice is per image, so that a hairline crack has the same weight as a wide one.
    intersections, totals = (probabilities * targets).sum((1, 2)), (probabilities + targets).sum((1, 2))
    dice = (2 * intersections + _DICE_SMOOTHING_PX) / (totals + _DICE_SMOOTHING_PX)
    return 2 * functional.binary_cross_entropy_with_logits(logits, targets, weights) + 1 - dice.mean()
