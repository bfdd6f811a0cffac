"""Compare a back end's detections with the reference's, after all post-processing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crack_perception.geometry.boxes import box_iou
from crack_perception.inference.detector import Detections

# The limits allow for 16-bit arithmetic, which moves some boxes and mask pixels across their thresholds.
MAX_BOX_ERROR = 0.3
MAX_MASK_ERROR = 0.25
MAX_RESTORED_ERROR = 3.0
_MASK_SMOOTHING_PX = 1000  # keeps a few pixels from dominating the error of a nearly empty mask


@dataclass(frozen=True)
class OutputError:
    """The difference from the reference in one output."""

    output: str
    value: float
    limit: float

    @property
    def is_within_limit(self) -> bool:
        return self.value <= self.limit  # False for NaN

    def __str__(self) -> str:
        return f"{self.output} {self.value:.3f}" + ("" if self.is_within_limit else f" (limit {self.limit})")


def compute_output_errors(
    expected: Sequence[Detections], actual: Sequence[Detections], confidence: float
) -> list[OutputError]:
    """Return the error of each output that `expected` has, over all frames. `confidence` is the score threshold."""
    frame_pairs = list(zip(expected, actual, strict=True))
    errors = [OutputError("boxes", _compute_box_error(frame_pairs, confidence), MAX_BOX_ERROR)]
    if expected[0].mask is not None:
        errors.append(OutputError("mask", _compute_mask_error(frame_pairs), MAX_MASK_ERROR))
    if expected[0].restored is not None:
        errors.append(OutputError("restored", _compute_restored_error(frame_pairs), MAX_RESTORED_ERROR))
    return errors


def _compute_box_error(frame_pairs: Sequence[tuple[Detections, Detections]], confidence: float) -> float:
    """Return the mean of 1 - IoU between each box and its best match on the other side, in both directions.

    A box is weighted by its score's margin over `confidence`, because rounding adds and removes boxes near it.
    """
    error_sum = weight_sum = 0.0
    for expected, actual in frame_pairs:
        for source, target in ((expected, actual), (actual, expected)):
            best_ious = box_iou(source.boxes, target.boxes).max(axis=1, initial=0)
            weights = source.scores - confidence
            error_sum += float(weights @ (1 - best_ious))
            weight_sum += float(weights.sum())
    return error_sum / weight_sum if weight_sum else 0.0


def _compute_mask_error(frame_pairs: Sequence[tuple[Detections, Detections]]) -> float:
    """Return 1 - IoU of the masks."""
    expected_masks = np.array([expected.mask for expected, _ in frame_pairs], bool)
    actual_masks = np.array([actual.mask for _, actual in frame_pairs], bool)
    union_px = np.count_nonzero(expected_masks | actual_masks)
    return float(np.count_nonzero(expected_masks != actual_masks) / (union_px + _MASK_SMOOTHING_PX))


def _compute_restored_error(frame_pairs: Sequence[tuple[Detections, Detections]]) -> float:
    """Return the mean absolute difference of the restored images, in grey levels."""
    expected_images = np.array([expected.restored for expected, _ in frame_pairs], np.int16)
    actual_images = np.array([actual.restored for _, actual in frame_pairs], np.int16)
    return float(np.abs(expected_images - actual_images).mean())
