import pytest

from crack_perception.errors import SettingError
from crack_perception.messages.topics import (
    TOPIC_AUTO,
    get_requested_topics,
    is_rectified_topic,
    resolve_topics,
    select_topic,
)
from crack_perception.survey.config import SurveyConfig

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FIX = "sensor_msgs/msg/NavSatFix"
POSE = "geometry_msgs/msg/PoseStamped"


def test_defaults_select_camera_info_and_sensors_but_no_pose():
    topic_types = {
        "/cam/camera_info": "sensor_msgs/msg/CameraInfo",
        "/fix": FIX,
        "/pose": POSE,
        "/range": "sensor_msgs/msg/Range",
        "/sonar": "sensor_msgs/msg/Range",
        "/cam/depth/image/compressedDepth": COMPRESSED_IMAGE,
        "/cam/depth/camera_info": "sensor_msgs/msg/CameraInfo",
    }
    topic_map = resolve_topics(get_requested_topics(SurveyConfig(), "/cam/image/compressed"), topic_types)
    assert topic_map.topics_by_role == {
        "camera_info": ["/cam/camera_info"],
        "gps": ["/fix"],
        "range": ["/range", "/sonar"],
        "depth": ["/cam/depth/image/compressedDepth"],
        "depth_info": ["/cam/depth/camera_info"],
    }
    assert topic_map.errors == []

    config = SurveyConfig(gps_topic="none", depth_topic="none", range_topic="sonar")
    topic_map = resolve_topics(get_requested_topics(config, "/cam/image"), topic_types)
    assert topic_map.topics_by_role == {"camera_info": ["/cam/camera_info"], "range": ["/sonar"]}


def test_missing_topic_is_an_error_unless_allowed():
    assert resolve_topics({"gps": "/gps"}, {"/fix": FIX}).errors == ["gps_topic /gps was not found; candidates: /fix"]
    topic_map = resolve_topics({"gps": "/gps"}, {"/fix": FIX}, allow_missing=True)
    assert (topic_map.topics_by_role, topic_map.errors) == ({}, [])


@pytest.mark.parametrize("allow_missing", [False, True])
def test_wrong_type_and_ambiguity_are_reported_together(allow_missing):
    topic_types = {"/a": FIX, "/b": FIX}
    pose_error, gps_error = resolve_topics(
        {"pose": "/a", "gps": TOPIC_AUTO}, topic_types, allow_missing=allow_missing
    ).errors
    assert pose_error.startswith(f"pose_topic /a has type {FIX}")
    assert gps_error == "gps_topic is ambiguous; set it to one of: /a, /b"


def test_image_selection_ignores_depth_outputs_and_compressed_duplicates():
    topic_types = dict.fromkeys(["/cam/image", "/cam/depth", "/crack_detector/mask"], IMAGE)
    topic_types["/cam/image/compressed"] = COMPRESSED_IMAGE
    assert select_topic("image", TOPIC_AUTO, topic_types) == "/cam/image"
    with pytest.raises(SettingError, match="/cam/image, /rear"):
        select_topic("image", TOPIC_AUTO, topic_types | {"/rear": IMAGE})


def test_requested_image_topic_may_omit_slash_and_transport_suffix():
    assert select_topic("image", "cam/image", {"/cam/image/compressed": COMPRESSED_IMAGE}) == "/cam/image/compressed"


def test_pose_selection_ignores_commanded_poses():
    topic_types = dict.fromkeys(["/goal_pose", "/initialpose", "/mavros/setpoint_position/local"], POSE)
    assert select_topic("pose", TOPIC_AUTO, topic_types) is None
    assert select_topic("pose", TOPIC_AUTO, topic_types | {"/pose": POSE}) == "/pose"


@pytest.mark.parametrize(
    ("topic", "expected"), [("/cam/image_rect_color/compressed", True), ("/rect/image", False), ("/direct", False)]
)
def test_rectification_is_inferred_from_the_base_name(topic, expected):
    assert is_rectified_topic(topic) == expected
