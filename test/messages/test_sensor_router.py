import math
from dataclasses import replace
from unittest.mock import create_autospec

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sensor_support import (
    YAW_IN_EARTH_FRAME,
    YAW_IN_VEHICLE_FRAME,
    YAW_LOCK,
    make_depth_image,
    make_depth_info,
    make_gimbal_status,
    make_range,
)
from survey_support import make_message

from crack_perception.messages.sensor_router import SensorRouter
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.tf_localizer import TfLocalizer

DEPTH_TOPIC = "/depth/image"


@pytest.fixture
def localizer():
    localizer = create_autospec(TfLocalizer, instance=True)
    localizer.has_mount.side_effect = lambda frame_id: frame_id == "mounted"
    return localizer


@pytest.fixture
def router(localizer):
    return SensorRouter(localizer, SurveyConfig(), "/image")


def make_header(stamp_s=1.0, frame_id="lens"):
    stamp = make_message("builtin_interfaces/Time", *divmod(round(stamp_s * 1e9), 10**9))
    return make_message("std_msgs/Header", stamp, frame_id)


@pytest.mark.parametrize(("status", "expected_count"), [(-2, 1), (-1, 0), (0, 1), (2, 1)])
def test_only_status_no_fix_is_dropped(router, localizer, status, expected_count):
    status_message = make_message("sensor_msgs/NavSatStatus", status, 1)
    fix = make_message("sensor_msgs/NavSatFix", make_header(), status_message, 48.0, 11.0, 0.0, np.zeros(9), 0)
    router.make_handler("gps", "/fix")(fix)
    assert localizer.add_fix.call_count == expected_count


@pytest.mark.parametrize("range_m", [math.inf, -math.inf, math.nan, 0.0, 0.05, 41.0])
def test_invalid_range_is_dropped(router, localizer, range_m):
    router.make_handler("range", "/range")(make_range(make_header(), "mounted", range_m))
    localizer.add_range.assert_not_called()


@pytest.mark.parametrize(
    ("other_frame_id", "other_range_m", "is_used"),
    [("other", 3.1, True), ("other", 8.0, False), ("other", math.inf, False), ("mounted", 8.0, True)],
)
def test_rangefinders_without_tf_must_agree(router, localizer, other_frame_id, other_range_m, is_used):
    for stamp_s in (1.0, 1.1, 1.2):
        router.make_handler("range", "/other")(make_range(make_header(stamp_s), other_frame_id, other_range_m))
        router.make_handler("range", "/range")(make_range(make_header(stamp_s), "lidar", 3.0))
    assert ("lidar" in {call.args[0].frame_id for call in localizer.add_range.call_args_list}) == is_used
    assert ("set range_topic" in router.errors.get("/range", "")) != is_used


def test_depth_at_30_hz_is_decoded_at_10_hz(router, localizer):
    router.make_handler("depth_info", "/depth/camera_info")(make_depth_info(make_header()))
    for index in range(30):
        router.make_handler("depth", DEPTH_TOPIC)(make_depth_image(make_header(1 + index / 30)))
    assert localizer.add_depth.call_count == 10


def test_depth_without_camera_info_is_reported_once_and_recovers(router, localizer, caplog):
    router.make_handler("camera_info", "/camera_info")(make_depth_info(make_header(frame_id="other")))
    for stamp_s in range(5):
        router.make_handler("depth", DEPTH_TOPIC)(make_depth_image(make_header(stamp_s)))
    assert caplog.messages == [f"{DEPTH_TOPIC} is not used: it has no CameraInfo; check depth_info_topic"]
    localizer.add_depth.assert_not_called()

    router.make_handler("camera_info", "/camera_info")(make_depth_info(make_header()))
    router.make_handler("depth", DEPTH_TOPIC)(make_depth_image(make_header(5)))
    assert (localizer.add_depth.call_count, router.errors) == (1, {})


def test_depth_frame_that_is_not_in_tf_is_reported():
    router = SensorRouter(TfLocalizer(SurveyConfig()), SurveyConfig(), "/image")
    router.make_handler("depth_info", "/depth/camera_info")(make_depth_info(make_header()))
    for stamp_s in range(3):
        router.make_handler("depth", DEPTH_TOPIC)(make_depth_image(make_header(stamp_s, "tof")))
    assert "tf does not link its frame 'tof'" in router.errors[DEPTH_TOPIC]


@pytest.mark.parametrize(
    ("image_topic", "rectified", "expected_distortion_count"),
    [("/image", None, 5), ("/image_rect", None, 0), ("/image", True, 0), ("/image_rect", False, 5)],
)
def test_rectified_overrides_the_topic_name(localizer, image_topic, rectified, expected_distortion_count):
    router = SensorRouter(localizer, SurveyConfig(rectified=rectified), image_topic)
    router.make_handler("camera_info", "/camera_info")(replace(make_depth_info(make_header()), d=np.full(5, 0.1)))
    _, camera = localizer.add_camera.call_args.args
    assert len(camera.distortion) == expected_distortion_count


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(0, False), (YAW_LOCK, True), (YAW_LOCK | YAW_IN_VEHICLE_FRAME, False), (YAW_IN_EARTH_FRAME, True)],
)
def test_gimbal_flags_select_the_yaw_reference(router, localizer, flags, expected):
    router.make_handler("gimbal", "/gimbal")(make_gimbal_status(make_header(), Rotation.identity(), flags))
    assert localizer.add_gimbal_attitude.call_args.args[0].is_north_relative == expected
