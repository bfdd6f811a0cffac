import cv2
import numpy as np
from support import make_pavement

from crack_perception.training.data.pseudo_masks import trace_mask


def test_crack_is_traced_and_a_box_without_one_stays_invalid():
    points = np.int32([[10, 20], [90, 40], [230, 25]])
    expected_mask = cv2.polylines(np.zeros((160, 240), np.uint8), [points], False, 255, 2)
    image = make_pavement(240, 160)
    image[expected_mask > 0] = 70
    mask, valid_mask = trace_mask(image, np.float32([[10, 10, 230, 50], [10, 100, 230, 140]]), [True, True])
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.6
    assert valid_mask[10:50].mean() > 0.9
    assert valid_mask[100:140, 10:230].mean() < 0.2
