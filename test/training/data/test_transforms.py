import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.training.data.batch import IGNORED_LABEL
from crack_perception.training.data.transforms import Sample, Scene, crop_sample, make_mosaic, orient_sample

fractions = st.floats(0, 1)


def make_diagonal_crack():
    mask = cv2.line(np.zeros((120, 200), np.uint8), (20, 30), (170, 70), 255, 5)
    x, y, width, height = cv2.boundingRect(mask)
    return Sample(np.dstack([mask] * 3), np.float32([[x, y, x + width, y + height]]), np.array([0]), mask)


@given(st.booleans(), st.booleans(), st.booleans(), st.floats(0.6, 1.8), fractions, fractions)
def test_box_and_mask_follow_the_image(transpose, flip_x, flip_y, scale, x, y):
    oriented = orient_sample(make_diagonal_crack(), transpose, flip_x, flip_y, np.array([1, 0]))
    assert oriented.labels.tolist() == [int(transpose)]
    sample = crop_sample(oriented, (128, 96), np.full(2, scale), np.array([x, y]))
    np.testing.assert_array_equal(sample.image[sample.content][..., 0], sample.mask[sample.content])
    left, top, width, height = cv2.boundingRect(sample.mask)
    if max(width, height) > 8:
        np.testing.assert_allclose(sample.boxes, [[left, top, left + width, top + height]], atol=2)


@given(st.integers(1, 199), st.integers(1, 119))
def test_mosaic_clips_boxes_to_quadrants_and_ignores_an_unlabelled_quadrant(x, y):
    crack, valid_mask = make_diagonal_crack(), np.ones((120, 200), bool)
    scenes = [
        Scene(crack.image, crack.boxes, np.array([index]), crack.mask, valid_mask, has_boxes=index < 3)
        for index in range(4)
    ]
    mosaic = make_mosaic(scenes, (x, y))
    np.testing.assert_array_equal(mosaic.image, crack.image)
    assert (mosaic.boxes[-1].tolist(), mosaic.labels[-1]) == ([x, y, 200, 120], IGNORED_LABEL)
    mask_outside_boxes = mosaic.mask.copy()
    for x0, y0, x1, y1 in mosaic.boxes.astype(int):
        assert not x0 < x < x1
        assert not y0 < y < y1
        mask_outside_boxes[y0:y1, x0:x1] = 0
    assert not mask_outside_boxes.any()
