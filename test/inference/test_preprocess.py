import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.inference.preprocess import Letterbox


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(64, 1000))
def test_box_round_trips_through_the_canvas(width, height, input_size):
    frame = np.zeros((height, width, 3), np.uint8)
    x0, y0, x1, y1 = expected_box = [width // 4, height // 3, width - width // 5, height - height // 4]
    frame[y0:y1, x0:x1] = 255
    letterbox = Letterbox.from_size(width, height, input_size)
    canvas = letterbox.make_canvas(frame)
    assert canvas.shape[0] % 32 == canvas.shape[1] % 32 == 0
    assert max(letterbox.content_size) == min(input_size, max(width, height))
    assert letterbox.map_image_to_source(canvas).shape == frame.shape
    if min(letterbox.content_size) > 3:
        x, y, box_width, box_height = cv2.boundingRect((canvas[..., 0] > 120).astype(np.uint8))
        [box] = letterbox.map_boxes_to_source(np.float32([[x, y, x + box_width, y + box_height]]))
        canvas_pixel_size = np.divide(letterbox.source_size, letterbox.content_size)
        assert (abs(box - expected_box) <= np.tile(canvas_pixel_size, 2)).all()


@pytest.mark.parametrize("width", [1280, 1920, 3840])
def test_downscaling_keeps_a_one_pixel_line_at_any_offset(width):
    for column in range(100, 112):
        frame = np.full((width * 9 // 16, width, 3), 240, np.uint8)
        frame[:, column] = 0
        assert Letterbox.from_size(width, len(frame), 640).make_canvas(frame)[100].min() <= 230
