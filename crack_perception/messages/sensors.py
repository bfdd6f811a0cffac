"""Converts transforms, poses, calibration, GPS fixes and gimbal attitudes for a localizer."""

import math
from typing import Any

import numpy as np

from crack_perception.geometry.camera import Camera
from crack_perception.geometry.georeference import Fix
from crack_perception.geometry.gimbal import GimbalAttitude
from crack_perception.geometry.transforms import Pose
from crack_perception.messages.headers import get_frame_id, get_stamp_s
from crack_perception.survey.tf_localizer import TfLocalizer

_DEFAULT_GPS_SIGMA_M = 2.5  # for a fix without a covariance
_STATUS_NO_FIX = -1  # -2 means unknown, and is the default of a driver that never sets the status
# MAVLink's GIMBAL_DEVICE_FLAGS. MAVROS passes on all bits, although its message defines only those up to YAW_LOCK.
_YAW_LOCK, _YAW_IN_VEHICLE_FRAME, _YAW_IN_EARTH_FRAME = 16, 32, 64


def add_transforms(localizer: TfLocalizer, message: Any, is_static: bool = False) -> None:
    """Add each transform of a TFMessage."""
    for stamped in message.transforms:
        pose = _to_pose(stamped.header, stamped.transform.translation, stamped.transform.rotation)
        localizer.add_transform(get_frame_id(stamped.header), stamped.child_frame_id.lstrip("/"), pose, is_static)


def add_pose(localizer: TfLocalizer, message: Any) -> None:
    """Add a PoseStamped, a PoseWithCovarianceStamped or an Odometry."""
    pose_message = getattr(message.pose, "pose", message.pose)
    child_frame_id = getattr(message, "child_frame_id", "").lstrip("/")
    pose = _to_pose(message.header, pose_message.position, pose_message.orientation)
    localizer.add_pose(get_frame_id(message.header), pose, child_frame_id)


def to_camera(message: Any, is_rectified: bool) -> Camera:
    """Convert a CameraInfo. A rectified image has no distortion, and uses the projection matrix if that is set."""
    field_names = ("d", "k", "p") if hasattr(message, "k") else ("D", "K", "P")  # upper case in ROS 1
    distortion, intrinsics, projection = (getattr(message, name) for name in field_names)
    matrix = np.reshape(projection, (3, 4)) if is_rectified and any(projection) else np.reshape(intrinsics, (3, 3))
    # The calibration describes the full sensor; the image may be a binned region of interest.
    roi = message.roi
    binning = np.maximum(1, (message.binning_x, message.binning_y))
    width, height = np.array([roi.width or message.width, roi.height or message.height]) // binning
    fx, fy = matrix.diagonal()[:2] / binning
    cx, cy = (matrix[:2, 2] - (roi.x_offset, roi.y_offset)) / binning
    coefficients = () if is_rectified else tuple(distortion)
    return Camera((width, height), (fx, fy), (cx, cy), message.distortion_model, coefficients)


def add_fix(localizer: TfLocalizer, message: Any) -> None:
    """Add a NavSatFix, unless its status is NO_FIX or its position is out of range or (0, 0)."""
    latitude, longitude = message.latitude, message.longitude
    has_position = abs(latitude) <= 90 and abs(longitude) <= 360 and (latitude, longitude) != (0, 0)
    if message.status.status == _STATUS_NO_FIX or not has_position:
        return
    variance = (message.position_covariance[0] + message.position_covariance[4]) / 2  # mean of east and north
    has_covariance = message.position_covariance_type and 0 < variance < math.inf
    sigma_m = math.sqrt(variance) if has_covariance else _DEFAULT_GPS_SIGMA_M
    localizer.add_fix(Fix(get_stamp_s(message.header), get_frame_id(message.header), latitude, longitude, sigma_m))


def add_gimbal_attitude(localizer: TfLocalizer, message: Any) -> None:
    """Add a mavros_msgs/GimbalDeviceAttitudeStatus. YAW_LOCK selects the yaw reference only if no frame flag is set."""
    frame_flags = message.flags & (_YAW_IN_VEHICLE_FRAME | _YAW_IN_EARTH_FRAME)
    is_north_relative = frame_flags == _YAW_IN_EARTH_FRAME if frame_flags else bool(message.flags & _YAW_LOCK)
    quaternion = message.q.x, message.q.y, message.q.z, message.q.w
    localizer.add_gimbal_attitude(GimbalAttitude(get_stamp_s(message.header), quaternion, is_north_relative))


def _to_pose(header: Any, position: Any, rotation: Any) -> Pose:
    quaternion = rotation.x, rotation.y, rotation.z, rotation.w
    return Pose(get_stamp_s(header), (position.x, position.y, position.z), quaternion)
