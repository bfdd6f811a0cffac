import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from crack_perception.geometry.boxes import box_iou, clip_boxes_to_image, mask_to_boxes
from crack_perception.geometry.boxes_torch import box_cxcywh_to_xyxy, box_iou_cxcywh, elementwise_box_iou


@given(st.integers(0, 10_000))
def test_box_operations_match_torchvision(seed):
    boxes_cxcywh = torch.from_numpy(np.random.default_rng(seed).uniform(5, 100, (12, 4)).astype(np.float32))
    boxes = ops.box_convert(boxes_cxcywh, "cxcywh", "xyxy")
    expected_iou = ops.box_iou(boxes, boxes)
    torch.testing.assert_close(box_cxcywh_to_xyxy(boxes_cxcywh), boxes)
    torch.testing.assert_close(elementwise_box_iou(boxes[:, None], boxes), expected_iou)
    torch.testing.assert_close(box_iou_cxcywh(boxes_cxcywh[None])[0], expected_iou, atol=1e-4, rtol=0)
    np.testing.assert_allclose(box_iou(boxes.numpy()[:5], boxes.numpy()), expected_iou[:5], atol=1e-6)
    np.testing.assert_array_equal(
        clip_boxes_to_image(boxes.numpy(), (80, 60)), ops.clip_boxes_to_image(boxes, (60, 80))
    )


@pytest.mark.parametrize("cell_px", [1, 4])
def test_mask_to_boxes_bridges_only_small_gaps(cell_px):
    mask = np.full((200, 500), 0.2, np.float32)
    mask[10:13, 10:101] = mask[10:13, 111:201] = 0.75  # a gap of 2% of the longer side
    mask[43:46, 10:201] = 1  # a gap of 6%
    components = mask_to_boxes(mask, threshold=0.5, cell_px=cell_px)
    assert components.boxes.tolist() == [[10, 10, 201, 13], [10, 43, 201, 46]]
    assert components.mean_values.tolist() == [0.75, 1]


@pytest.mark.parametrize("cell_px", [1, 4])
@pytest.mark.parametrize(("value", "expected_boxes"), [(0, []), (255, [[0, 0, 7, 5]])])
def test_mask_to_boxes_of_a_uniform_mask(cell_px, value, expected_boxes):
    assert mask_to_boxes(np.full((5, 7), value, np.uint8), cell_px=cell_px).boxes.tolist() == expected_boxes
