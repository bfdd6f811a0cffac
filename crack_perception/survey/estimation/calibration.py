"""Estimates the camera's time offset and mount from the agreement between image motion and poses."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from crack_perception.arrays import Float64Array
from crack_perception.survey.estimation.motion import ImageMotion, compute_angle_rad
from crack_perception.survey.estimation.mount import MountEstimate, estimate_mount
from crack_perception.survey.estimation.segments import Segment, compare_motions
from crack_perception.survey.estimation.trajectory import Trajectory

MIN_OFFSET_S, MAX_OFFSET_S = -0.5, 1.0
_OFFSET_STEP_S = 0.02
_OFFSETS_S = np.arange(MIN_OFFSET_S, MAX_OFFSET_S + _OFFSET_STEP_S / 2, _OFFSET_STEP_S)
_FINE_OFFSETS_S = np.arange(MIN_OFFSET_S, MAX_OFFSET_S, 0.002)
_ZERO_OFFSET_INDEX = round(-MIN_OFFSET_S / _OFFSET_STEP_S)
# Half of all cameras are assumed to be synchronized, and half not.
_LOG_PRIOR = np.logaddexp(*(-0.5 * (_FINE_OFFSETS_S / sigma_s) ** 2 - math.log(sigma_s) for sigma_s in (0.02, 0.15)))
_MIN_OFFSET_SIGMA_S = 0.005
_MIN_APPLIED_OFFSET_S = 0.008
_SEGMENT_DURATION_S = 3.0
_MIN_SEGMENT_MOTIONS = 8  # a slow camera needs a longer segment
MAX_SEGMENT_DURATION_S = 20.0
_SEGMENT_SAMPLE_COUNT = 20  # independent samples in one signal of a segment
_MAX_ROTATION_RAD = 1.0  # in one motion; the poses cannot be interpolated across more
_MAX_SEGMENT_COUNT = 30
_FORGETTING_FACTOR = 0.97  # per segment with a signal, so that the estimate follows a drifting clock
_MIN_SETTLED_SEGMENTS = 5
_MAX_SETTLED_SIGMA_S = 0.01
_MIN_MOUNT_CHANGE_RAD = math.radians(1.5)


class Calibration(NamedTuple):
    time_offset_s: float  # how late the image stamps are
    time_offset_sigma_s: float
    mount: MountEstimate = MountEstimate()
    is_settled: bool = False

    def list_corrections(self) -> list[str]:
        """Return a sentence for each correction that is applied to the inputs."""
        corrections = [self.mount.correction] if self.mount.correction else []
        if abs(self.time_offset_s) > 2 * self.time_offset_sigma_s:
            direction = "late" if self.time_offset_s > 0 else "early"
            offset_ms = 1000 * abs(self.time_offset_s)
            corrections.append(f"The image stamps were {offset_ms:.0f} ms {direction}, and were corrected.")
        return corrections

    def differs_from(self, earlier: "Calibration") -> bool:
        """Test whether frames that were located with `earlier` would gain from being located again."""
        return (
            abs(self.time_offset_s - earlier.time_offset_s) > max(_MIN_APPLIED_OFFSET_S, self.time_offset_sigma_s)
            or max(self.time_offset_sigma_s, _MIN_APPLIED_OFFSET_S) < earlier.time_offset_sigma_s / 2
            or compute_angle_rad(self.mount.rotation, earlier.mount.rotation) > _MIN_MOUNT_CHANGE_RAD
            or bool(self.mount.contradiction) != bool(earlier.mount.contradiction)
        )


class CalibrationEstimator:
    """Updates `calibration` after each segment of motion. `fixed_offset_s` disables the time offset's estimation."""

    def __init__(self, fixed_offset_s: float | None) -> None:
        self._fixed_offset_s = fixed_offset_s
        self._offsets_s = _OFFSETS_S + (fixed_offset_s or 0)
        self._pending_motions: list[ImageMotion] = []
        self._segments: deque[Segment] = deque(maxlen=_MAX_SEGMENT_COUNT)
        self._log_likelihood = np.zeros(len(_FINE_OFFSETS_S))
        self.calibration = Calibration(*self._estimate_offset())

    def add_motion(self, motion: ImageMotion) -> None:
        if self._pending_motions and not 0 <= motion.end_s - self._pending_motions[0].end_s < MAX_SEGMENT_DURATION_S:
            self._pending_motions.clear()
        if np.linalg.norm(motion.rotation) < _MAX_ROTATION_RAD:
            self._pending_motions.append(motion)

    def update_calibration(self, trajectory: Trajectory, is_final: bool = False) -> None:
        """Evaluate the motions whose poses have arrived for every offset, if they fill a segment or `is_final`."""
        motions = [motion for motion in self._pending_motions if motion.end_s - self._offsets_s[0] <= trajectory.end_s]
        is_full = len(motions) >= _MIN_SEGMENT_MOTIONS and motions[-1].end_s - motions[0].start_s >= _SEGMENT_DURATION_S
        if motions and (is_full or is_final):
            del self._pending_motions[: len(motions)]
            if segment := compare_motions(motions, trajectory, self._offsets_s):
                self._add_segment(segment)

    def _add_segment(self, segment: Segment) -> None:
        self._segments.append(segment)
        previous = self.calibration.mount
        is_fixed = self._fixed_offset_s is not None
        offset_indices = slice(_ZERO_OFFSET_INDEX, _ZERO_OFFSET_INDEX + 1) if is_fixed else slice(None)
        mount = estimate_mount(self._segments, offset_indices, previous)
        has_mount_changed = compute_angle_rad(mount.rotation, previous.rotation) > _MIN_MOUNT_CHANGE_RAD
        if has_mount_changed:
            self._log_likelihood[:] = 0
        for evidence in self._segments if has_mount_changed else [segment]:
            self._add_offset_evidence(evidence, mount.rotation)

        offset_s, sigma_s = self._estimate_offset()
        is_checked = sum(segment.direction is not None for segment in self._segments) >= _MIN_SETTLED_SEGMENTS
        is_settled = is_checked and sigma_s <= _MAX_SETTLED_SIGMA_S and not mount.contradiction
        self.calibration = Calibration(offset_s, sigma_s, mount, is_settled)

    def _add_offset_evidence(self, segment: Segment, mount: Float64Array) -> None:
        """Add the log likelihood for noise of unknown power, under which a corrupt segment has little weight."""
        for moments in (segment.rotation, segment.translation):
            misfit = moments.compute_misfit(mount)
            if moments._replace(noise_power=misfit.min()).has_signal:
                fine_misfit = CubicSpline(_OFFSETS_S, misfit)(_FINE_OFFSETS_S).clip(misfit.min() / 2)
                self._log_likelihood *= _FORGETTING_FACTOR
                self._log_likelihood -= _SEGMENT_SAMPLE_COUNT / 2 * np.log(fine_misfit)

    def _estimate_offset(self) -> tuple[float, float]:
        """Return the posterior mean, or 0 if that is negligible, and the root mean square error of that value."""
        if self._fixed_offset_s is not None:
            return self._fixed_offset_s, 0.0
        log_posterior = _LOG_PRIOR + self._log_likelihood
        weights = np.exp(log_posterior - log_posterior.max())
        mean_s = float(np.average(_FINE_OFFSETS_S, weights=weights))
        offset_s = mean_s if abs(mean_s) >= _MIN_APPLIED_OFFSET_S else 0.0
        variance = np.average((_FINE_OFFSETS_S - offset_s) ** 2, weights=weights)
        return offset_s, math.sqrt(variance + _MIN_OFFSET_SIGMA_S**2)
