"""The pose of a MAVLink gimbal, whose attitude is relative to the horizon and not to the vehicle."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from crack_perception.arrays import Float64Array
from crack_perception.geometry.transforms import LocalizationError, Pose, TransformBuffer, transform_from_xyz_rpy

FRD_FROM_FLU = transform_from_xyz_rpy((0, 0, 0, 180, 0, 0))  # forward-right-down; its own inverse
_NORTH_YAW_RAD = math.pi / 2  # in an east-north-up map
_MAVROS_FRAME_PATTERN = re.compile(r"gimbal_\d+")
_HORIZON_FRAME, _NORTH_RELATIVE_FRAME, _HEADING_RELATIVE_FRAME = "horizon", "north-relative", "heading-relative"


class GimbalAttitude(NamedTuple):
    """The rotation of the gimbal's forward-right-down frame in a level frame whose z axis points down."""

    stamp_s: float
    quaternion: Sequence[float]  # x, y, z, w
    is_north_relative: bool  # the level frame's x axis points north, and otherwise along the vehicle's heading


class Gimbal:
    """The recent attitudes of one gimbal. Attitudes with different yaw references are never interpolated."""

    def __init__(self, max_gap_s: float) -> None:
        self._buffer = TransformBuffer(max_gap_s)

    @property
    def has_attitude(self) -> bool:
        frames = _NORTH_RELATIVE_FRAME, _HEADING_RELATIVE_FRAME
        return any(self._buffer.are_connected(_HORIZON_FRAME, frame) for frame in frames)

    def add_attitude(self, attitude: GimbalAttitude) -> None:
        frame = _NORTH_RELATIVE_FRAME if attitude.is_north_relative else _HEADING_RELATIVE_FRAME
        self._buffer.add_transform(_HORIZON_FRAME, frame, Pose(attitude.stamp_s, (0, 0, 0), attitude.quaternion))

    def lookup_pose(self, map_from_mount: Float64Array, stamp_s: float) -> Float64Array:
        """Return the pose of the gimbal's forward-right-down frame in the map, or raise LocalizationError.

        `map_from_mount` has the gimbal's position, and the vehicle's forward direction as its x axis.
        """
        for frame, yaw_rad in ((_NORTH_RELATIVE_FRAME, _NORTH_YAW_RAD), (_HEADING_RELATIVE_FRAME, None)):
            with suppress(LocalizationError):
                level_from_gimbal = self._buffer.lookup_transform(_HORIZON_FRAME, frame, stamp_s)
                return compute_level_frame(map_from_mount, yaw_rad) @ level_from_gimbal
        raise LocalizationError("no gimbal attitude before and after the image's stamp, within max_pose_gap_s")


def compute_level_frame(map_from_mount: Float64Array, yaw_rad: float | None = None) -> Float64Array:
    """Return the level forward-right-down frame at the mount's position. `yaw_rad` defaults to the mount's."""
    if yaw_rad is None:
        yaw_rad = math.atan2(map_from_mount[1, 0], map_from_mount[0, 0])
    cosine, sine = math.cos(yaw_rad), math.sin(yaw_rad)
    map_from_level = map_from_mount.copy()
    map_from_level[:3, :3] = (cosine, sine, 0), (sine, -cosine, 0), (0, 0, -1)
    return map_from_level


def find_mavros_gimbal_link(parent_chain: Sequence[str]) -> tuple[str, str] | None:
    """Return the child and parent frames of the transform that MAVROS's gimbal plugin sends, if the chain has it.

    MAVROS sends the attitude unchanged under `base_link_frd`, so tf would apply the vehicle's tilt twice.
    """
    for child, parent in pairwise(parent_chain):
        if _MAVROS_FRAME_PATTERN.fullmatch(child) and parent.endswith("_frd"):
            return child, parent
    return None
