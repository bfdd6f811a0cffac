import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from survey_support import CAMERA, CAMERA_FRAME, IMAGE_SIZE, NADIR, make_header

from crack_perception.geometry.camera import Camera
from crack_perception.geometry.transforms import LocalizationError, Pose
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.estimation.frame_locator import FrameLocator
from crack_perception.survey.tf_localizer import RangeReading, TfLocalizer

IDENTITY_QUATERNION = (0, 0, 0, 1)
STAMP_S = 1
RANGEFINDER_CONFIG = SurveyConfig(pose_topic="/pose", range_topic="/range", camera_mount=(0.2, 0, -0.1, 0, 90, 0))


def compute_view(config, localizer):
    locator = FrameLocator(config, localizer)
    pose = locator.read_pose(make_header(STAMP_S), IMAGE_SIZE)
    return locator.compute_view(pose, locator.read_sensors(pose))


def make_localizer(position, rotation=NADIR, camera=CAMERA):
    localizer = TfLocalizer(SurveyConfig())
    localizer.add_camera(CAMERA_FRAME, camera)
    localizer.add_transform("map", CAMERA_FRAME, Pose(STAMP_S, position, rotation.as_quat()), is_static=False)
    return localizer


@pytest.fixture
def rangefinder_localizer():
    """A vehicle at (3, 4, 10), facing along y."""
    localizer = TfLocalizer(RANGEFINDER_CONFIG)
    localizer.add_pose("odom", Pose(STAMP_S, (3, 4, 10), Rotation.from_euler("z", 90, degrees=True).as_quat()))
    localizer.add_camera(CAMERA_FRAME, CAMERA)
    return localizer


def test_missing_inputs_are_reported_in_turn():
    localizer = TfLocalizer(SurveyConfig(pose_topic="/pose"))
    assert "/pose" in localizer.get_missing_input(CAMERA_FRAME)
    localizer.add_pose("odom", Pose(STAMP_S, (0, 0, 2), IDENTITY_QUATERNION))
    assert "camera_mount" in localizer.get_missing_input(CAMERA_FRAME)
    localizer.add_transform("base_link", CAMERA_FRAME, Pose(0, (0, 0, 0), NADIR.as_quat()), is_static=True)
    assert "CameraInfo" in localizer.get_missing_input(CAMERA_FRAME)
    localizer.add_camera(CAMERA_FRAME, CAMERA)
    assert (localizer.get_missing_input(CAMERA_FRAME), localizer.map_frame) == (None, "odom")


def test_view_combines_pose_topic_camera_mount_and_range(rangefinder_localizer):
    rangefinder_localizer.add_range(RangeReading(STAMP_S, "beam", 2.1))
    view = compute_view(RANGEFINDER_CONFIG, rangefinder_localizer)
    assert (view.distance_m, view.plane.offset_m) == pytest.approx((2, 7.9))
    pixels = np.subtract(CAMERA.principal_point_px, [(0, 0), (0, 50)])
    assert view.project(pixels) == pytest.approx([3 + 4.2j, 3 + 4.4j])


def test_single_range_outlier_is_rejected(rangefinder_localizer):
    for range_m in (2.1, 2.1, 0.5):
        rangefinder_localizer.add_range(RangeReading(STAMP_S, "beam", range_m))
    assert compute_view(RANGEFINDER_CONFIG, rangefinder_localizer).distance_m == pytest.approx(2)


def test_odometry_pose_applies_to_its_child_frame():
    config = SurveyConfig(pose_topic="/odom", surface_point=(0, 0, 0), camera_mount=(0, 0, 1, 0, 90, 0))
    localizer = TfLocalizer(config)
    localizer.add_camera(CAMERA_FRAME, CAMERA)
    localizer.add_transform("base_footprint", "base_link", Pose(0, (0, 0, 0.5), IDENTITY_QUATERNION), is_static=True)
    localizer.add_pose("odom", Pose(STAMP_S, (3, 4, 0), IDENTITY_QUATERNION), "base_footprint")
    assert compute_view(config, localizer).distance_m == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("camera", "expected_message"),
    [
        (Camera(IMAGE_SIZE, (0, 0), (0, 0)), "uncalibrated"),
        (Camera((1280, 720), (900, 900), (640, 360)), "1280x720"),
        (Camera(IMAGE_SIZE, (500, 500), (320, 180), "omni", (0.1,) * 4), "'omni' with 4 coefficients"),
    ],
)
def test_unusable_calibration_is_rejected(camera, expected_message):
    with pytest.raises(LocalizationError, match=expected_message):
        make_localizer((0, 0, 2), camera=camera).locate_camera(make_header(STAMP_S), IMAGE_SIZE)


@pytest.mark.parametrize(
    ("altitude_m", "rotation", "expected_message"),
    [(-2, NADIR, "behind the surface"), (0.1, NADIR, "min_distance_m"), (2, Rotation.identity(), "optical frame")],
)
def test_camera_without_a_view_of_the_surface_is_rejected(altitude_m, rotation, expected_message):
    with pytest.raises(LocalizationError, match=expected_message):
        compute_view(SurveyConfig(surface_point=(0, 0, 0)), make_localizer((0, 0, altitude_m), rotation))
