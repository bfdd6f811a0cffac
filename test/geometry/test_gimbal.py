import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from crack_perception.geometry.gimbal import Gimbal, GimbalAttitude, find_mavros_gimbal_link
from crack_perception.geometry.transforms import LocalizationError, transform_from_xyz_rpy

TILTS_DEG, YAWS_DEG = st.floats(-40, 40), st.floats(-180, 180)


@given(
    roll_deg=TILTS_DEG, pitch_deg=TILTS_DEG, yaw_deg=YAWS_DEG, gimbal_yaw_deg=YAWS_DEG, is_north_relative=st.booleans()
)
def test_direction_is_independent_of_the_vehicle_tilt(roll_deg, pitch_deg, yaw_deg, gimbal_yaw_deg, is_north_relative):
    gimbal = Gimbal(max_gap_s=0.5)
    quaternion = Rotation.from_euler("ZY", (gimbal_yaw_deg, -30), degrees=True).as_quat()
    gimbal.add_attitude(GimbalAttitude(1.0, quaternion, is_north_relative))
    map_from_gimbal = gimbal.lookup_pose(transform_from_xyz_rpy((1, 2, 3, roll_deg, pitch_deg, yaw_deg)), 1.0)

    bearing_rad = np.radians(gimbal_yaw_deg + (0 if is_north_relative else 90 - yaw_deg))
    horizontal_direction = np.cos(np.radians(30)) * np.array([np.sin(bearing_rad), np.cos(bearing_rad)])
    np.testing.assert_allclose(map_from_gimbal[:3, 0], (*horizontal_direction, -0.5), atol=1e-9)
    np.testing.assert_allclose(map_from_gimbal[:3, 3], (1, 2, 3))


def test_attitudes_with_different_yaw_references_are_not_interpolated():
    gimbal = Gimbal(max_gap_s=0.5)
    gimbal.add_attitude(GimbalAttitude(1.0, (0, 0, 0, 1), is_north_relative=False))
    gimbal.add_attitude(GimbalAttitude(1.2, (0, 0, 0, 1), is_north_relative=True))
    with pytest.raises(LocalizationError, match="no gimbal attitude"):
        gimbal.lookup_pose(np.eye(4), 1.1)


def test_only_the_mavros_transform_is_recognized():
    assert find_mavros_gimbal_link(["lens", "gimbal_154", "base_link_frd"]) == ("gimbal_154", "base_link_frd")
    assert find_mavros_gimbal_link(["lens", "gimbal_1", "base_link"]) is None
