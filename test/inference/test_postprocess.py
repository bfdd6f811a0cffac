import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.geometry.boxes import box_iou, box_size
from crack_perception.inference.postprocess import (
    ScoredBoxes,
    batched_nms,
    decode_dense_predictions,
    decode_set_predictions,
)
from crack_perception.inference.refine import refine_boxes_with_mask

CLASS_COUNT = 3


def sample_boxes(rng, count):
    top_left = rng.uniform(-20, 120, (count, 2))
    return np.hstack([top_left, top_left + rng.uniform(5, 60, (count, 2))]).astype(np.float32)


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_dense_decoding_is_clipped_sorted_distinct_and_covers_all_candidates(seed, confidence):
    rng = np.random.default_rng(seed)
    boxes, scores = sample_boxes(rng, 60), rng.random((60, CLASS_COUNT), np.float32)
    detections = decode_dense_predictions(boxes, scores, confidence, (100, 80))
    assert ((detections.boxes >= 0) & (detections.boxes <= [100, 80] * 2)).all()
    assert (np.diff(detections.scores) <= 0).all()
    assert (detections.scores >= confidence).all()
    clipped_boxes = boxes.clip(0, [100, 80] * 2)
    for class_id in range(CLASS_COUNT):
        kept_boxes = detections.boxes[detections.class_ids == class_id]
        assert (np.triu(box_iou(kept_boxes, kept_boxes), 1) <= 0.8).all()
        candidates = clipped_boxes[(scores[:, class_id] >= confidence) & (box_size(clipped_boxes) >= 1).all(1)]
        assert (box_iou(candidates, kept_boxes).max(1, initial=0) >= 0.2).all()


@given(st.integers(0, 10_000), st.sampled_from([0.4, 0.5]))
def test_nms_keeps_no_duplicates_and_covers_all_candidates(seed, iou_threshold):
    rng = np.random.default_rng(seed)
    candidates = ScoredBoxes(sample_boxes(rng, 180), rng.random(180, np.float32), rng.integers(CLASS_COUNT, size=180))
    detections = batched_nms(candidates, iou_threshold)
    for class_id in range(CLASS_COUNT):
        kept_boxes = detections.boxes[detections.class_ids == class_id]
        assert (np.triu(box_iou(kept_boxes, kept_boxes), 1) <= iou_threshold + 0.001).all()
        best_ious = box_iou(candidates.boxes[candidates.class_ids == class_id], kept_boxes).max(1)
        assert (best_ious >= iou_threshold - 0.001).all()


@pytest.mark.parametrize("confidence", [0.2, 0.5])
def test_box_voting_averages_same_class_duplicates_at_any_confidence(confidence):
    boxes = np.float32([[10, 10, 100, 20], [10, 10, 130, 20], [10, 10, 100, 20], [60, 10, 190, 20]])
    scores = np.float32([[0.6, 0], [0.3, 0], [0, 0.1], [0.1, 0]])
    detections = decode_dense_predictions(boxes, scores, confidence, (200, 200))
    np.testing.assert_allclose(detections.boxes, [[10, 10, 110, 20]], 1e-5)


def test_set_decoding_applies_no_nms():
    boxes, scores = np.float32([[0, 0, 50, 9], [0, 0, 50, 10]]), np.float32([[0.5], [0.6]])
    assert decode_set_predictions(boxes, scores, 0.3, (64, 64)).scores.tolist() == pytest.approx([0.6, 0.5])


class TestMaskRefinement:
    DETECTIONS = ScoredBoxes(np.float32([[5, 42, 380, 62]]), np.float32([0.8]), np.array([0]))

    def test_box_without_mask_has_its_score_halved(self):
        refined = refine_boxes_with_mask(self.DETECTIONS, np.zeros((300, 500), np.float32))
        assert (refined.boxes.tolist(), refined.scores[0]) == (self.DETECTIONS.boxes.tolist(), pytest.approx(0.4))

    def test_box_is_fitted_to_its_components_and_other_components_are_added(self):
        mask = np.zeros((300, 500), np.float32)
        mask[45:50, 10:150] = mask[55:60, 220:400] = mask[100:280, 100:102] = 1
        refined = batched_nms(refine_boxes_with_mask(self.DETECTIONS, mask))
        assert (refined.boxes[0].tolist(), refined.scores[0]) == ([10, 45, 400, 60], pytest.approx(0.8))
        assert [100, 100, 102, 280] in refined.boxes.tolist()
