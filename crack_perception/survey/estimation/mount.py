"""Checks the camera's orientation in the poses against the image motion, and corrects it or names the fault."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.camera import BODY_FROM_OPTICAL
from crack_perception.survey.estimation.motion import compute_angle_rad
from crack_perception.survey.estimation.segments import Moments, Segment, compute_alignment_gains

_BODY_MOUNT = BODY_FROM_OPTICAL[:3, :3]
_MIN_CORRECTION_RAD = math.radians(3)
_MAX_CORRECTION_SIGMA_RAD = math.radians(2)
_MAX_BODY_FRAME_ERROR_RAD = math.radians(8)
_MAX_UNCORRECTED_ERROR_RAD = math.radians(15)
_MAX_DIRECTION_ERROR_RAD = math.radians(25)
_MAX_ROTATION_ERROR_RAD = math.radians(3)
_MIN_POSE_ROTATION_RAD = math.radians(1.2)  # root mean square
_MAX_STABILIZED_POWER_RATIO = 0.15  # of the images' rotation to the poses'
_MIN_POSE_TRAVEL_M = 0.01
_SIGNIFICANT_SIGMAS = 3
_TIE_BREAK_WEIGHT = 0.01  # among offsets that fit equally, for the one that keeps the mount
_ROTATION_SAMPLE_COUNT = 4  # independent samples in one segment

_BODY_FRAME_CORRECTION = "The poses gave the camera's body frame (x forward), and were converted to its optical frame."
_BODY_FRAME_ERROR = (
    "the images move as if tf gave the camera's body frame (x forward) instead of its optical frame, "
    "or the mount is wrong by 90 degrees; check the image's frame_id and camera_mount"
)
_MOUNT_ERROR = "the images move in another direction than the poses; check the camera's mount in tf or camera_mount"
_GIMBAL_ERROR = (
    "the poses rotate while the images do not, as when a gimbal's attitude includes the vehicle's and is counted "
    "twice, or is missing from tf; check gimbal_topic and the camera's tf chain"
)
_ROTATION_ERROR = "the images rotate differently from the poses; check the gimbal's attitude in tf, and time_offset_s"
_STATIC_POSE_ERROR = "the images move while the poses do not; check pose_topic and map_frame"


class MountEstimate(NamedTuple):
    rotation: Float64Array = np.eye(3)  # from the true optical frame to the frame that the poses give
    sigma_rad: float = 0.0  # of the orientation, after the correction
    correction: str | None = None  # a sentence, if `rotation` is not the identity
    contradiction: str | None = None  # why the poses cannot be used
    contradiction_start_s: float = -math.inf  # an image stamp; the poses of earlier frames remain valid

    @property
    def transform(self) -> Float64Array:
        """`rotation` as a 4x4 transform."""
        transform = np.eye(4)
        transform[:3, :3] = self.rotation
        return transform


def estimate_mount(segments: Sequence[Segment], offset_indices: slice, previous: MountEstimate) -> MountEstimate:
    """Fit the rotation between the poses' motion and the images', at the best of the offsets `offset_indices`.

    The correction in `previous` is kept for as long as `segments` neither determine the mount nor refute it.
    """
    estimate = _fit_rotation(segments, offset_indices, previous._replace(contradiction=None))
    contradiction = _find_contradiction(segments, estimate, offset_indices)
    if not contradiction:
        return estimate._replace(contradiction_start_s=-math.inf)
    start_s = previous.contradiction_start_s
    if not previous.contradiction:
        start_s = _find_contradiction_start_s(segments, previous.rotation, offset_indices)
    if start_s == -math.inf:
        return MountEstimate(contradiction=contradiction)
    return previous._replace(contradiction=contradiction, contradiction_start_s=start_s)


def _find_contradiction(segments: Sequence[Segment], estimate: MountEstimate, offset_indices: slice) -> str | None:
    if _is_stabilized(segments):
        return _GIMBAL_ERROR
    errors = [_find_error(segment, estimate.rotation, offset_indices) for segment in segments]
    error_counts = Counter(error for error in errors if error)
    moving_count = sum(segment.direction is not None for segment in segments)
    if not estimate.contradiction and error_counts.total() > max(1, moving_count / 2):
        return error_counts.most_common(1)[0][0]
    return estimate.contradiction


def _find_contradiction_start_s(segments: Sequence[Segment], mount: Float64Array, offset_indices: slice) -> float:
    """Return the change point from segments that confirm `mount` to segments that contradict it, or -inf if none."""
    score = best_score = 0
    start_s = -math.inf
    for segment in segments:
        if any(_list_stabilized_flags([segment])) or _find_error(segment, mount, offset_indices):
            score -= 1
        elif segment.direction and segment.direction.has_signal:
            score += 1
        if score > best_score:
            best_score, start_s = score, segment.end_s
    return start_s if score < best_score else -math.inf


def _list_signals(segment: Segment) -> list[tuple[Moments, float]]:
    """Return the moments that say something about the mount, each with its number of independent samples."""
    candidates = (segment.rotation, _ROTATION_SAMPLE_COUNT), (segment.direction, 1)
    return [(moments, count) for moments, count in candidates if moments and moments.has_signal]


def _fit_rotation(segments: Sequence[Segment], offset_indices: slice, previous: MountEstimate) -> MountEstimate:
    """Solve Wahba's problem. A straight flight without rotation leaves the angle about the direction of travel open."""
    signals = [signal for segment in segments for signal in _list_signals(segment)]
    if not signals:
        return previous
    weights = np.array([count / moments.noise_power for moments, count in signals])
    cross = np.tensordot(weights, [moments.cross[offset_indices] for moments, _ in signals], 1)
    pose_power = weights @ [moments.pose_power[offset_indices] for moments, _ in signals]
    previous_gains = (cross * previous.rotation).sum(axis=(1, 2))
    best_index = np.argmin(pose_power - 2 * compute_alignment_gains(cross) - _TIE_BREAK_WEIGHT * previous_gains)
    pose_axes, information, image_axes = np.linalg.svd(cross[best_index])
    handedness = np.linalg.det(pose_axes @ image_axes)
    rotation = pose_axes * (1, 1, handedness) @ image_axes
    sigma_rad = 1 / math.sqrt(max(information[1] + handedness * information[2], 1e-9))  # about the weakest axis

    if max(sigma_rad, compute_angle_rad(rotation, _BODY_MOUNT)) < _MAX_BODY_FRAME_ERROR_RAD:
        return MountEstimate(_BODY_MOUNT, correction=_BODY_FRAME_CORRECTION)
    if sigma_rad > _MAX_CORRECTION_SIGMA_RAD:
        axis_sigma_rad = 1 / math.sqrt(max(information[0], 1e-9))
        return _check_principal_axis(pose_axes[:, 0], image_axes[0], axis_sigma_rad, previous)
    angle_rad = compute_angle_rad(rotation, np.eye(3))
    if angle_rad < _MIN_CORRECTION_RAD + _SIGNIFICANT_SIGMAS * sigma_rad:
        return MountEstimate(sigma_rad=max(0.0, angle_rad - _SIGNIFICANT_SIGMAS * sigma_rad))
    correction = f"The camera's mount was wrong by {math.degrees(angle_rad):.0f} degrees, and was corrected."
    return MountEstimate(rotation, sigma_rad, correction)


def _check_principal_axis(
    pose_axis: Float64Array, image_axis: Float64Array, sigma_rad: float, mount: MountEstimate
) -> MountEstimate:
    """Compare the one axis that the motion determines. That can refute a mount, but cannot correct it."""
    error_rad = math.acos(np.clip(pose_axis @ mount.rotation @ image_axis, -1, 1))
    if error_rad < _MAX_UNCORRECTED_ERROR_RAD + _SIGNIFICANT_SIGMAS * sigma_rad:
        return mount._replace(sigma_rad=max(0.0, error_rad - 2 * sigma_rad))
    fits_body_frame = pose_axis @ _BODY_MOUNT @ image_axis > math.cos(_MAX_UNCORRECTED_ERROR_RAD)
    return MountEstimate(contradiction=_BODY_FRAME_ERROR if fits_body_frame else _MOUNT_ERROR)


def _is_stabilized(segments: Sequence[Segment]) -> bool:
    """Test whether the images travel without rotating in most of the segments in which the poses rotate."""
    flags = _list_stabilized_flags(segments)
    return sum(flags) > max(1, len(flags) / 2)


def _list_stabilized_flags(segments: Sequence[Segment]) -> list[bool]:
    """Return, for each segment with travel in which the poses rotate, whether the images do not rotate."""
    return [
        bool(segment.rotation.image_power / pose_power < _MAX_STABILIZED_POWER_RATIO)
        for segment in segments
        if segment.direction and (pose_power := segment.rotation.pose_power.min()) > _MIN_POSE_ROTATION_RAD**2
    ]


def _find_error(segment: Segment, mount: Float64Array, offset_indices: slice) -> str | None:
    """Return how the segment contradicts `mount` at every offset, if it does."""
    if segment.direction is None:  # a static image can be dirt on the lens, in front of a blank surface
        return None
    if segment.pose_travel_m < _MIN_POSE_TRAVEL_M:
        return _STATIC_POSE_ERROR
    tolerance_rad = _MAX_DIRECTION_ERROR_RAD + _SIGNIFICANT_SIGMAS * math.sqrt(segment.direction.noise_power)
    if segment.direction.compute_misfit(mount)[offset_indices].min() > tolerance_rad**2:
        return _MOUNT_ERROR
    if segment.rotation.compute_misfit(mount)[offset_indices].min() > _MAX_ROTATION_ERROR_RAD**2:
        return _ROTATION_ERROR
    return None
