import numpy as np

from crack_perception.imaging.drawing import draw_detections
from crack_perception.inference.engine import Detections


def test_boxes_are_drawn_on_a_copy_with_the_top_score_on_top():
    image = np.zeros((200, 300, 3), np.uint8)
    boxes = np.float32([[50, 50, 150, 150], [50, 50, 250, 150]])
    annotated = draw_detections(image, Detections(boxes, np.float32([0.9, 0.5]), ["pothole", "repair"]))
    first_edge, second_edge, shared_edge = (annotated[100, x].tolist() for x in (150, 250, 50))
    assert shared_edge == first_edge != second_edge
    assert annotated[40:50, 50:100].any()  # the caption
    assert not annotated[100, 100].any()
    assert not image.any()
