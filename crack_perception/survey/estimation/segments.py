"""Compares a few seconds of image motion with the poses, at every candidate time offset.

The result holds only second moments, from which the misfit under any mount rotation follows without the poses.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from crack_perception.arrays import Float64Array
from crack_perception.survey.estimation.motion import ImageMotion
from crack_perception.survey.estimation.trajectory import Trajectory

_MIN_MOTION_COUNT = 6
# Interpolation reduces pose noise between samples, which would favor some offsets. Smoothing removes that.
_SMOOTHING_SIGMA_STEPS = 1.5
_NOISE_FLOOR_RAD = 0.001
_MIN_SIGNAL_TO_NOISE = 2.0  # as a ratio of powers
_MIN_TRAVEL_RATIO = 0.1  # to the surface's distance, for a direction of travel
_DIRECTION_SIGMA_RAD = math.radians(2)
_POSITION_SIGMA_M = 0.1
_MAX_ANGULAR_RATE_RAD_S = 2 * math.pi  # a faster change is a discontinuity, such as an autopilot's yaw reset


class Moments(NamedTuple):
    """The second moments of a 3D signal from the poses and of the same signal from the images, by time offset."""

    cross: Float64Array  # (offsets, 3, 3): the mean of pose * image^T
    pose_power: Float64Array  # (offsets,)
    image_power: float
    noise_power: float  # the misfit at the best offset and mount

    @property
    def has_signal(self) -> bool:
        return self.image_power > _MIN_SIGNAL_TO_NOISE * self.noise_power

    def compute_misfit(self, mount: Float64Array) -> Float64Array:
        """Return the mean of |pose - mount @ image|^2 for each offset."""
        misfit = self.pose_power + self.image_power - 2 * (self.cross * mount).sum(axis=(1, 2))
        return np.asarray(misfit.clip(0) + _NOISE_FLOOR_RAD**2)


class Segment(NamedTuple):
    rotation: Moments  # of the attitude in radians, without its linear trend
    translation: Moments  # of the position divided by the surface's distance, without its linear trend
    direction: Moments | None  # of the unit direction of travel; None in a hover
    pose_travel_m: float
    end_s: float  # an image stamp


def compare_motions(motions: Sequence[ImageMotion], trajectory: Trajectory, offsets_s: Float64Array) -> Segment | None:
    """Return None if too few of `motions` have poses at all of `offsets_s`, or if the attitude is discontinuous."""
    stamps_s, indices = np.unique([(motion.start_s, motion.end_s) for motion in motions], return_inverse=True)
    poses = trajectory.interpolate_poses(stamps_s - offsets_s[:, None])
    indices = indices.reshape(-1, 2)
    has_poses = np.isfinite(poses).all(axis=(0, 2, 3))[indices].all(axis=1)
    if has_poses.sum() < _MIN_MOTION_COUNT:
        return None
    motions = [motion for motion, is_kept in zip(motions, has_poses, strict=True) if is_kept]
    start_poses, end_poses = (poses[:, column] for column in indices[has_poses].T)
    pose_rotations, pose_steps_m = _compute_increments(start_poses, end_poses)
    durations_s = np.array([motion.end_s - motion.start_s for motion in motions])
    if (np.linalg.norm(pose_rotations, axis=-1) > _MAX_ANGULAR_RATE_RAD_S * durations_s).any():
        return None

    times_s = np.cumsum([0, *durations_s])
    image_steps = _chain_translations(motions)
    image_lengths, pose_lengths_m = np.linalg.norm(image_steps, axis=-1), np.linalg.norm(pose_steps_m, axis=-1)
    inverse_distances = image_lengths.sum() / pose_lengths_m.sum(axis=1).clip(_POSITION_SIGMA_M)
    image_rotations = np.array([motion.rotation for motion in motions])
    # Steps against the principal direction are reversed, so that a flight out and back does not cancel.
    signs = np.sign(image_steps @ np.linalg.eigh(image_steps.T @ image_steps)[1][:, -1])
    pose_travels_m = signs @ pose_steps_m
    return Segment(
        _compare_increments(pose_rotations, image_rotations, times_s),
        _compare_increments(pose_steps_m * inverse_distances[:, None, None], image_steps, times_s),
        _compare_directions(pose_travels_m, signs @ image_steps),
        float(np.linalg.norm(pose_travels_m, axis=1).max()),
        motions[-1].end_s,
    )


def compute_alignment_gains(cross: Float64Array) -> Float64Array:
    """Return the maximum of trace(rotation^T @ cross) over all rotations, for (..., 3, 3) matrices."""
    singular_values = np.linalg.svd(cross, compute_uv=False)
    return np.asarray(singular_values[..., :2].sum(axis=-1) + singular_values[..., 2] * np.sign(np.linalg.det(cross)))


def _compute_increments(start_poses: Float64Array, end_poses: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the rotation vectors and translations between (offsets, N, 4, 4) poses, in the frames of the first."""
    start_from_map = start_poses[..., :3, :3].swapaxes(-1, -2)
    relative = start_from_map @ end_poses[..., :3, :3]
    sines = (relative[..., [2, 0, 1], [1, 2, 0]] - relative[..., [1, 2, 0], [2, 0, 1]]) / 2
    cosines = (np.trace(relative, axis1=-2, axis2=-1) - 1) / 2
    angles = np.arctan2(np.linalg.norm(sines, axis=-1), cosines)
    rotations = sines / np.sinc(angles / np.pi)[..., None]
    translations = (start_from_map @ (end_poses[..., :3, 3:] - start_poses[..., :3, 3:]))[..., 0]
    smoothed = gaussian_filter1d([rotations, translations], _SMOOTHING_SIGMA_STEPS, axis=1, mode="nearest")
    return smoothed[0], smoothed[1]


def _chain_translations(motions: Sequence[ImageMotion]) -> Float64Array:
    """Return the translations in one unit: the first camera's distance from the surface."""
    translations = np.array([motion.translation for motion in motions])
    distance_ratios = [1 + motion.normal @ motion.translation for motion in motions[:-1]]
    return np.asarray(translations * np.cumprod([1, *distance_ratios])[:, None])


def _compare_increments(pose_steps: Float64Array, image_steps: Float64Array, times_s: Float64Array) -> Moments:
    """Compare the cumulative sums. Removing their linear trends removes any constant bias of the image motion."""
    trend_basis = np.column_stack([np.ones(len(times_s)), times_s])
    detrend = np.eye(len(times_s)) - trend_basis @ np.linalg.pinv(trend_basis)
    operator = detrend @ np.tri(len(times_s), len(image_steps), -1) / math.sqrt(len(times_s))
    pose_signal, image_signal = operator @ pose_steps, operator @ image_steps
    cross = pose_signal.swapaxes(1, 2) @ image_signal
    pose_power, image_power = (pose_signal**2).sum(axis=(1, 2)), float((image_signal**2).sum())
    min_misfit = (pose_power + image_power - 2 * compute_alignment_gains(cross)).min()
    return Moments(cross, pose_power, image_power, max(0.0, min_misfit) + _NOISE_FLOOR_RAD**2)


def _compare_directions(pose_travels_m: Float64Array, image_travel: Float64Array) -> Moments | None:
    travel_ratio = np.linalg.norm(image_travel)
    if travel_ratio < _MIN_TRAVEL_RATIO:
        return None
    lengths_m = np.linalg.norm(pose_travels_m, axis=1).clip(1e-6)
    cross = (pose_travels_m / lengths_m[:, None])[:, :, None] * image_travel / travel_ratio
    noise_power = _DIRECTION_SIGMA_RAD**2 + (_POSITION_SIGMA_M / np.median(lengths_m)) ** 2
    return Moments(cross, np.ones(len(cross)), 1.0, float(noise_power))
