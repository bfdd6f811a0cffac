"""Rigid transforms, and a buffer of time-stamped transforms with tf2's semantics."""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from crack_perception.arrays import Float64Array

_HISTORY_DURATION_S = 10.0
_MAX_HISTORY_LENGTH = 10_000  # bounds the history if the stamps stop advancing
_MAX_BACKWARD_JUMP_S = 1.0  # a larger jump is a clock reset
_MIN_QUATERNION_NORM = 0.5
_MIN_SLERP_ANGLE_RAD = 1e-6
_get_stamp = attrgetter("stamp_s")


class LocalizationError(Exception):
    """A frame cannot be located. Frames are counted by message, so it must not contain per-frame values."""


class Pose(NamedTuple):
    stamp_s: float
    position: Sequence[float]
    quaternion: Sequence[float]  # x, y, z, w


def make_transform(translation: Sequence[float] | Float64Array, rotation: Rotation) -> Float64Array:
    """Return the 4x4 homogeneous transform."""
    transform = np.eye(4)
    transform[:3, :3] = rotation.as_matrix()
    transform[:3, 3] = translation
    return transform


def transform_from_xyz_rpy(xyz_rpy: Sequence[float]) -> Float64Array:
    """Return the 4x4 transform for x, y, z in metres and roll, pitch, yaw in degrees, with URDF's axis order."""
    return make_transform(xyz_rpy[:3], Rotation.from_euler("xyz", xyz_rpy[3:], degrees=True))


# These helpers use scalar arithmetic: for a single pose, scipy's Rotation is several times slower.


def _convert_to_matrix(position: Sequence[float], quaternion: Sequence[float]) -> Float64Array:
    """Return the 4x4 transform for a unit `quaternion`."""
    x, y, z, w = quaternion
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), position[0]],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), position[1]],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), position[2]],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def _interpolate_poses(before: Pose, after: Pose, stamp_s: float) -> Float64Array:
    """Interpolate the position linearly and the unit quaternions by slerp, along the shortest arc."""
    fraction = (stamp_s - before.stamp_s) / (after.stamp_s - before.stamp_s)
    position = [start + fraction * (end - start) for start, end in zip(before.position, after.position, strict=True)]
    component_pairs = list(zip(before.quaternion, after.quaternion, strict=True))
    cosine = sum(start * end for start, end in component_pairs)
    angle_rad = max(math.acos(min(abs(cosine), 1)), _MIN_SLERP_ANGLE_RAD)
    start_weight = math.sin((1 - fraction) * angle_rad) / math.sin(angle_rad)
    end_weight = math.copysign(math.sin(fraction * angle_rad) / math.sin(angle_rad), cosine)
    return _convert_to_matrix(position, [start_weight * start + end_weight * end for start, end in component_pairs])


@dataclass
class _TransformHistory:
    """The recent poses of one frame in its parent, in stamp order."""

    parent: str
    is_static: bool
    poses: list[Pose] = field(default_factory=list)

    def add_pose(self, pose: Pose) -> None:
        is_clock_reset = bool(self.poses) and pose.stamp_s < self.poses[-1].stamp_s - _MAX_BACKWARD_JUMP_S
        if self.is_static or is_clock_reset:
            self.poses.clear()
        insort(self.poses, pose, key=_get_stamp)
        expired_count = bisect_left(self.poses, pose.stamp_s - _HISTORY_DURATION_S, key=_get_stamp)
        del self.poses[: max(expired_count, len(self.poses) - _MAX_HISTORY_LENGTH)]

    def lookup_transform(self, stamp_s: float, max_gap_s: float) -> Float64Array | None:
        """Return parent_from_child, or None if no two poses within `max_gap_s` of each other enclose `stamp_s`."""
        index = 0 if self.is_static else bisect_left(self.poses, stamp_s, key=_get_stamp)
        if index == len(self.poses):
            return None
        before, after = self.poses[index - 1], self.poses[index]
        if self.is_static or after.stamp_s == stamp_s:
            return _convert_to_matrix(after.position, after.quaternion)
        if index == 0 or after.stamp_s - before.stamp_s > max_gap_s:
            return None
        return _interpolate_poses(before, after, stamp_s)


class TransformBuffer:
    """A tree of coordinate frames. Lookups interpolate across gaps of up to `max_gap_s` and never extrapolate."""

    def __init__(self, max_gap_s: float) -> None:
        self._max_gap_s = max_gap_s
        self._histories: dict[str, _TransformHistory] = {}  # by child frame

    def add_transform(self, parent: str, child: str, pose: Pose, is_static: bool = False) -> None:
        """Store the pose of `child` in `parent`. A pose with NaN, Inf or a near-zero quaternion is ignored."""
        norm = math.hypot(*pose.quaternion)
        if not all(map(math.isfinite, (*pose.position, norm))) or norm < _MIN_QUATERNION_NORM:
            return
        pose = Pose(pose.stamp_s, [*map(float, pose.position)], [float(value) / norm for value in pose.quaternion])
        history = self._histories.get(child)
        if history is None or (history.parent, history.is_static) != (parent, is_static):
            history = self._histories[child] = _TransformHistory(parent, is_static)
        history.add_pose(pose)

    def get_parent_chain(self, frame_id: str) -> list[str]:
        """Return `frame_id` and its ancestors, ending with the root."""
        chain = [frame_id]
        while (history := self._histories.get(chain[-1])) and history.parent not in chain:
            chain.append(history.parent)
        return chain

    def are_connected(self, first: str, second: str) -> bool:
        return self.get_parent_chain(first)[-1] == self.get_parent_chain(second)[-1]

    def lookup_transform(self, target: str, source: str, stamp_s: float) -> Float64Array:
        """Return target_from_source at `stamp_s`, or raise LocalizationError."""
        target_chain, source_chain = self.get_parent_chain(target), self.get_parent_chain(source)
        if target_chain[-1] != source_chain[-1]:
            raise LocalizationError(f"tf does not link '{source}' to '{target}'")
        target_links = [frame_id for frame_id in target_chain if frame_id not in source_chain]
        source_links = [frame_id for frame_id in source_chain if frame_id not in target_chain]
        ancestor_from_source = self._compose_transforms(source_links, stamp_s)
        if not target_links:
            return ancestor_from_source
        ancestor_from_target = self._compose_transforms(target_links, stamp_s)
        return np.asarray(np.linalg.solve(ancestor_from_target, ancestor_from_source), np.float64)

    def _compose_transforms(self, chain: list[str], stamp_s: float) -> Float64Array:
        """Return the transform from the first frame of `chain` to the parent of its last."""
        transform = np.eye(4)
        for child in chain:
            parent_from_child = self._histories[child].lookup_transform(stamp_s, self._max_gap_s)
            if parent_from_child is None:
                raise LocalizationError(
                    f"no pose of '{child}' before and after the image's stamp, within max_pose_gap_s"
                )
            transform = parent_from_child @ transform
        return transform
