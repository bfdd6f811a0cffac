import numpy as np
import pytest

from crack_perception.inference.detector import Detections
from crack_perception.preflight.agreement import compute_output_errors

CONFIDENCE = 0.2
BOX = (10, 10, 110, 60)
OTHER_BOX = (150, 100, 190, 180)


def make_detections(scores_by_box, mask_rows=slice(0, 50), grey_level=100):
    mask = np.zeros((200, 200), np.uint8)
    mask[mask_rows] = 255
    boxes = np.array(list(scores_by_box), np.float32).reshape(-1, 4)
    scores = np.array(list(scores_by_box.values()), np.float32)
    return Detections(boxes, scores, ["crack"] * len(boxes), mask, np.full((200, 200, 3), grey_level, np.uint8))


@pytest.mark.parametrize(
    ("actual", "expected_failures"),
    [
        pytest.param(make_detections({BOX: 0.8}), [], id="identical"),
        pytest.param(make_detections({(11, 10, 111, 61): 0.78}, slice(0, 49), 101), [], id="rounding"),
        pytest.param(make_detections({BOX: 0.8, OTHER_BOX: 0.21}), [], id="extra box at the threshold"),
        pytest.param(make_detections({}), ["boxes"], id="no boxes"),
        pytest.param(make_detections({BOX: 0.8, OTHER_BOX: 0.9}), ["boxes"], id="extra confident box"),
        pytest.param(make_detections({(50, 10, 150, 60): 0.8}), ["boxes"], id="shifted box"),
        pytest.param(make_detections({BOX: np.nan}), ["boxes"], id="NaN score"),
        pytest.param(make_detections({BOX: 0.8}, mask_rows=slice(0)), ["mask"], id="empty mask"),
        pytest.param(make_detections({BOX: 0.8}, grey_level=90), ["restored"], id="darker restored image"),
    ],
)
def test_only_differences_beyond_rounding_exceed_the_limits(actual, expected_failures):
    errors = compute_output_errors([make_detections({BOX: 0.8})], [actual], CONFIDENCE)
    assert [error.output for error in errors if not error.is_within_limit] == expected_failures
