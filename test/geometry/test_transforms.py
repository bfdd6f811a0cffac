import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

from crack_perception.geometry.transforms import LocalizationError, Pose, TransformBuffer

IDENTITY_QUATERNION = (0, 0, 0, 1)


def make_yaw_quaternion(yaw_deg):
    return Rotation.from_euler("z", yaw_deg, degrees=True).as_quat()


@given(fraction=st.floats(0, 1, allow_subnormal=False))
def test_lookup_interpolates_out_of_order_poses_along_the_shortest_arc(fraction):
    buffer = TransformBuffer(max_gap_s=1)
    buffer.add_transform("base", "lens", Pose(0, (1, 0, 0), IDENTITY_QUATERNION), is_static=True)
    buffer.add_transform("map", "base", Pose(11, (4, 0, 0), make_yaw_quaternion(-170)))
    buffer.add_transform("map", "base", Pose(10.2, (0, 0, 0), make_yaw_quaternion(170)))

    map_from_lens = buffer.lookup_transform("map", "lens", min(11, 10.2 + 0.8 * fraction))

    yaw_rad = np.radians(170 + 20 * fraction)
    np.testing.assert_allclose(map_from_lens[:3, 3], (4 * fraction + np.cos(yaw_rad), np.sin(yaw_rad), 0), atol=1e-6)


@given(seed=st.integers(0, 1000), fraction=st.floats(0, 1))
def test_interpolation_of_unnormalized_quaternions_matches_scipy(seed, fraction):
    quaternions = 5 * np.random.default_rng(seed).normal(size=(2, 4))
    buffer = TransformBuffer(max_gap_s=1)
    for stamp_s, quaternion in enumerate(quaternions):
        buffer.add_transform("map", "lens", Pose(stamp_s, (0, 0, 0), quaternion))
    expected = Slerp([0, 1], Rotation.from_quat(quaternions))(fraction).as_matrix()
    np.testing.assert_allclose(buffer.lookup_transform("map", "lens", fraction)[:3, :3], expected, atol=1e-9)
    np.testing.assert_allclose(buffer.lookup_transform("lens", "map", fraction)[:3, :3], expected.T, atol=1e-9)


@pytest.mark.parametrize("stamp_s", [0.9, 2.0, 3.15, 3.5], ids=["before first", "in gap", "at NaN pose", "after last"])
def test_lookup_fails_without_enclosing_poses(stamp_s):
    buffer = TransformBuffer(max_gap_s=0.2)
    for pose_stamp_s, x_m in ((1, 0), (1.1, 0), (3, 0), (3.15, np.nan), (3.3, 0)):
        buffer.add_transform("map", "lens", Pose(pose_stamp_s, (x_m, 0, 0), IDENTITY_QUATERNION))
    with pytest.raises(LocalizationError, match="no pose of 'lens'"):
        buffer.lookup_transform("map", "lens", stamp_s)


def test_clock_reset_clears_the_history():
    buffer = TransformBuffer(max_gap_s=1)
    for stamp_s in (8, 8.5, 2):
        buffer.add_transform("map", "lens", Pose(stamp_s, (stamp_s, 0, 0), IDENTITY_QUATERNION))
    assert buffer.lookup_transform("map", "lens", 2)[0, 3] == 2
    with pytest.raises(LocalizationError):
        buffer.lookup_transform("map", "lens", 8.2)
