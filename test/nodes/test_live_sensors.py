"""The node's survey with each kind of sensor, found automatically."""

import signal

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from ros_support import SURVEY_ASSIGNMENTS, TIMEOUT_S, MessagePlayer
from sensor_msgs.msg import Image, PointCloud2, Range
from sensor_support import SCALE_SOURCES_BY_SENSOR, add_sensor, assert_cracks_are_measured

from crack_perception.survey.store import load_survey


@pytest.mark.parametrize("sensor", [sensor for sensor in SCALE_SOURCES_BY_SENSOR if sensor != "gimbal tf"])
def test_sensor_is_discovered_and_measures_the_surface(probe, start_node, recorded_messages, tmp_path, sensor):
    if sensor == "gimbal status":
        pytest.importorskip("mavros_msgs.msg")
    process = start_node(*SURVEY_ASSIGNMENTS, f"report_dir:={tmp_path / 'live'}")
    MessagePlayer(probe, add_sensor(recorded_messages, sensor)).play_messages()
    scale_source = SCALE_SOURCES_BY_SENSOR[sensor]
    assert probe.wait_for_status(lambda status: status["scale_source"] == scale_source)["sensors"]
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_S) == 0
    assert_cracks_are_measured(load_survey(tmp_path / "live"), scale_source)


def test_unusable_sensors_are_dropped_or_reported_and_detection_continues(probe, start_node, cracked_frame, tmp_path):
    start_node("model:=surface", f"report_dir:={tmp_path / 'live'}", "range_topic:=none")
    disabled_publisher = probe.node.create_publisher(Range, "/range", 1)
    colorized_publisher = probe.create_publisher("/depth/preview", Image)
    cloud_publisher = probe.create_publisher("/points", PointCloud2, qos_profile_sensor_data)
    camera_publisher = probe.create_publisher()

    def publish_messages():
        probe.publish_frame(colorized_publisher, cracked_frame[:8, :8])
        probe.publish_frame(cloud_publisher, PointCloud2(width=1, height=1))
        probe.publish_frame(camera_publisher, cracked_frame)

    probe.node.create_timer(0.3, publish_messages)
    probe.wait_until(lambda: not colorized_publisher.get_subscription_count())
    status = probe.wait_for_status(lambda status: status["message"].startswith("/points is not used"))
    assert (status["level"], status["sensors"]) == (DiagnosticStatus.WARN, "/points")
    assert "fields x, y and z" in status["message"]
    assert disabled_publisher.get_subscription_count() == 0
    assert probe.wait_until(lambda: probe.messages["detections"])[-1].detections
