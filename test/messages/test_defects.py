import numpy as np
import pytest
from std_msgs.msg import Header
from survey_support import SimulatedSurvey, make_leg

from crack_perception.messages.defects import to_detection3d_array, to_markers
from crack_perception.nodes.message_types import create_message


@pytest.fixture(scope="module")
def defects(two_crack_ground):
    return SimulatedSurvey().fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))


def test_detection_has_the_covariance_of_its_record(defects):
    detections = to_detection3d_array(create_message, defects, Header()).detections
    for detection, defect in zip(detections, defects, strict=True):
        covariance = np.reshape(detection.results[0].pose.covariance, (6, 6))
        np.testing.assert_allclose(covariance[:3, :3], defect.position_sigma_m**2 * np.eye(3))
        assert np.linalg.eigvalsh(covariance).min() > 0


def test_markers_show_width_and_severity(defects):
    outline, label = to_markers(create_message, defects[:1], [], Header()).markers
    assert outline.scale.x == pytest.approx(0.014, rel=0.15)
    assert label.text == f"1 transverse, medium, {defects[0].stretch_width_mm:g} mm"
    assert 0 < label.scale.x < label.scale.z
