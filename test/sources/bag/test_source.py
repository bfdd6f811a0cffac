import numpy as np
import pytest
from sensor_support import GIMBAL_TOPIC, GROUND_Z_M, add_sensor
from survey_support import ALTITUDE_M, IMAGE_SIZE, NADIR, write_bag

from crack_perception.errors import BagError
from crack_perception.sources.bag.reader import BagReader
from crack_perception.sources.bag.source import BagSource
from crack_perception.sources.frame import Frame
from crack_perception.survey.config import SurveyConfig

IMAGE_TOPIC = "/cam/image/compressed"


def rename_topics(messages, new_names):
    return [(time_ns, new_names.get(topic, topic), message) for time_ns, topic, message in messages]


def test_depth_and_camera_images_are_distinguished_by_encoding(recorded_messages, tmp_path):
    new_names = {"/cam/depth/image_raw": "/tof/image", IMAGE_TOPIC: "/depth_cam/image/compressed"}
    new_names["/cam/camera_info"] = "/depth_cam/camera_info"
    messages = rename_topics(add_sensor(recorded_messages, "depth image"), new_names)
    with BagReader(write_bag(tmp_path / "bag", messages)) as bag:
        source = BagSource(bag, SurveyConfig())
        assert source.image_topic == "/depth_cam/image/compressed"
        assert "/tof/image" not in source.sensor_topics
        assert "/tof/image" in BagSource(bag, SurveyConfig(depth_topic="tof/image")).sensor_topics


def test_camera_info_of_aligned_depth_is_not_matched_to_the_camera(recorded_messages, tmp_path):
    messages = rename_topics(add_sensor(recorded_messages, "depth image"), {"/cam/camera_info": "/info"})
    with BagReader(write_bag(tmp_path / "bag", messages)) as bag:
        assert BagSource(bag, SurveyConfig()).config.camera_info_topic == "/info"


def test_bag_with_only_depth_images_has_no_camera(recorded_messages, tmp_path):
    bag_path = write_bag(tmp_path / "bag", add_sensor(recorded_messages, "depth image"), [IMAGE_TOPIC])
    with BagReader(bag_path) as bag, pytest.raises(BagError, match="no camera image topic"):
        BagSource(bag, SurveyConfig())


def locate_last_frame(bag_path, **settings):
    """Return map_from_camera."""
    with BagReader(bag_path) as bag:
        source = BagSource(bag, SurveyConfig(**settings))
        for item in source.read_frames():
            if isinstance(item, Frame):
                header = item.header
                item.update_localizer()
            else:
                item()
    assert source.localizer.get_missing_input(header.frame_id) is None
    return source.localizer.locate_camera(header, IMAGE_SIZE).map_from_camera


@pytest.mark.parametrize("sensor", ["gimbal status", "gimbal tf"])
def test_gimbal_camera_points_down_while_the_vehicle_tilts(recorded_messages, tmp_path, sensor):
    map_from_camera = locate_last_frame(write_bag(tmp_path / "bag", add_sensor(recorded_messages, sensor)))
    np.testing.assert_allclose(map_from_camera[:3, :3], NADIR.as_matrix(), atol=1e-6)
    np.testing.assert_allclose(map_from_camera[:3, 3], (4, 0, ALTITUDE_M + GROUND_Z_M), atol=1e-6)


def test_camera_mount_is_fixed_unless_gimbal_topic_is_set(recorded_messages, tmp_path):
    bag_path = write_bag(tmp_path / "bag", add_sensor(recorded_messages, "gimbal status"))
    camera_mount = 0.2, 0, -0.1, 0, 90, 0
    fixed_pose = locate_last_frame(bag_path, camera_mount=camera_mount)
    gimbal_pose = locate_last_frame(bag_path, camera_mount=camera_mount, gimbal_topic=GIMBAL_TOPIC)
    assert not np.allclose(fixed_pose[:3, :3], NADIR.as_matrix(), atol=0.1)
    np.testing.assert_allclose(gimbal_pose[:3, :3], NADIR.as_matrix(), atol=1e-6)
    np.testing.assert_allclose(gimbal_pose[:3, 3], fixed_pose[:3, 3])
