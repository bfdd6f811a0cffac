"""From the network's raw boxes and scores to one box per defect: thresholding, NMS and box voting."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array
from crack_perception.geometry.boxes import box_iou, box_size, clip_boxes_to_image

_MAX_DETECTIONS = 300
_MAX_CANDIDATES = 3000
_DUPLICATE_IOU = 0.5
_DENSE_NMS_IOU = 0.4  # lower, because anchors disagree on where a crack ends
_MIN_VOTE_SCORE = 0.01


class ScoredBoxes(NamedTuple):
    """Boxes with a score and a class index each."""

    boxes: Float32Array  # (N, 4): x0, y0, x1, y1
    scores: Float32Array  # (N,)
    class_ids: NDArray[np.intp]  # (N,)

    @classmethod
    def concatenate(cls, parts: Iterable["ScoredBoxes"]) -> "ScoredBoxes":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def select(self, indices: NDArray[np.intp] | NDArray[np.bool_]) -> "ScoredBoxes":
        """Return the boxes at `indices`, an index array or a boolean mask."""
        return ScoredBoxes(self.boxes[indices], self.scores[indices], self.class_ids[indices])

    def select_top_scoring(self) -> "ScoredBoxes":
        """Return at most _MAX_CANDIDATES boxes, sorted by decreasing score."""
        return self.select(np.argsort(-self.scores, kind="stable")[:_MAX_CANDIDATES])


def decode_set_predictions(
    boxes: Float32Array, scores: Float32Array, confidence: float, image_size: tuple[int, int]
) -> ScoredBoxes:
    """Threshold, clip and sort boxes (A, 4) with scores (A, classes), without NMS."""
    query_indices, class_ids = np.divmod(np.flatnonzero(scores >= confidence), scores.shape[1])
    clipped_boxes = clip_boxes_to_image(boxes[query_indices], image_size)
    candidates = ScoredBoxes(clipped_boxes, scores[query_indices, class_ids], class_ids)
    sizes = box_size(clipped_boxes)
    return candidates.select(np.minimum(sizes[:, 0], sizes[:, 1]) >= 1).select_top_scoring()


def decode_dense_predictions(
    boxes: Float32Array, scores: Float32Array, confidence: float, image_size: tuple[int, int]
) -> ScoredBoxes:
    """Reduce the anchors' boxes (A, 4) with scores (A, classes) to one box per defect, by NMS and box voting."""
    candidates = decode_set_predictions(boxes, scores, min(confidence, _MIN_VOTE_SCORE), image_size)
    detections = batched_nms(candidates.select(candidates.scores >= confidence), _DENSE_NMS_IOU)
    return detections._replace(boxes=clip_boxes_to_image(_vote_boxes(detections, candidates), image_size))


def batched_nms(candidates: ScoredBoxes, iou_threshold: float = _DUPLICATE_IOU) -> ScoredBoxes:
    """Apply non-maximum suppression per class, and return at most _MAX_DETECTIONS boxes by decreasing score."""
    candidates = candidates.select_top_scoring()
    boxes_xywh = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in candidates.boxes.tolist()]
    scores, class_ids = candidates.scores.tolist(), candidates.class_ids.tolist()
    kept_indices = cv2.dnn.NMSBoxesBatched(boxes_xywh, scores, class_ids, 0, iou_threshold)
    return candidates.select(np.asarray(kept_indices, np.intp).ravel()[:_MAX_DETECTIONS])


def _vote_boxes(detections: ScoredBoxes, candidates: ScoredBoxes) -> Float32Array:
    """Return, for each detection, the score-weighted mean of the candidates that duplicate it."""
    is_same_class = detections.class_ids[:, None] == candidates.class_ids
    is_duplicate = is_same_class & (box_iou(detections.boxes, candidates.boxes) > _DUPLICATE_IOU)
    weights = is_duplicate * np.maximum(candidates.scores, 1e-9)
    return np.asarray(np.einsum("dc,cx->dx", weights, candidates.boxes) / weights.sum(1, keepdims=True))
