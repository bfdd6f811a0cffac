"""Refinement of a single-class model's boxes with its segmentation mask."""

import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array
from crack_perception.geometry.boxes import (
    MaskComponents,
    box_area,
    box_intersection_area,
    box_iou,
    box_size,
    mask_to_boxes,
)
from crack_perception.inference.postprocess import ScoredBoxes

_MASK_THRESHOLD = 0.5
_CELL_PX = 4
_BOX_MARGIN_PX = np.array([-8, -8, 8, 8], np.float32)
_MIN_CONTAINED_FRACTION = 0.5  # of a component's box
_MIN_CONFIRMING_IOU = 0.4
_UNCONFIRMED_SCORE_FACTOR = 0.5
_MAX_COMPONENT_SCORE = 0.3
_FULL_SCORE_LENGTH_FRACTION = 0.25  # of the mask's longer side; a shorter component scores proportionally less


def refine_boxes_with_mask(detections: ScoredBoxes, probabilities: Float32Array) -> ScoredBoxes:
    """Fit each box to the mask components inside it, and append each component as a low-scoring box.

    The box head groups components into cracks, also across occlusions such as snow; the mask gives their extents.
    """
    components = mask_to_boxes(probabilities, _MASK_THRESHOLD, _CELL_PX)
    fitted_boxes, is_confirmed = _fit_boxes(detections.boxes, components.boxes)
    refined = detections._replace(
        boxes=np.where(is_confirmed[:, None], fitted_boxes, detections.boxes),
        scores=np.where(is_confirmed, detections.scores, detections.scores * _UNCONFIRMED_SCORE_FACTOR),
    )
    return ScoredBoxes.concatenate([refined, _score_components(components, max(probabilities.shape))])


def _fit_boxes(boxes: Float32Array, component_boxes: Float32Array) -> tuple[Float32Array, NDArray[np.bool_]]:
    """Return the bounding box of the components in each box, and whether it overlaps the box enough to confirm it."""
    intersections = box_intersection_area(boxes + _BOX_MARGIN_PX, component_boxes)
    contains = intersections > _MIN_CONTAINED_FRACTION * box_area(component_boxes)
    has_components = contains.any(1)
    top_left = np.where(contains[..., None], component_boxes[:, :2], np.inf).min(1, initial=np.inf)
    bottom_right = np.where(contains[..., None], component_boxes[:, 2:], -np.inf).max(1, initial=-np.inf)
    fitted_boxes = np.where(has_components[:, None], np.hstack([top_left, bottom_right]), boxes)
    return fitted_boxes, has_components & (box_iou(fitted_boxes, boxes).diagonal() > _MIN_CONFIRMING_IOU)


def _score_components(components: MaskComponents, image_side_px: int) -> ScoredBoxes:
    lengths = box_size(components.boxes).max(1)
    length_factors = np.minimum(1, lengths / (_FULL_SCORE_LENGTH_FRACTION * image_side_px))
    scores = _MAX_COMPONENT_SCORE * components.mean_values * length_factors
    return ScoredBoxes(components.boxes, scores.astype(np.float32), np.zeros(len(scores), np.intp))
