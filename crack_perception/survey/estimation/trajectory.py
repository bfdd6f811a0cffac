"""A camera's poses at a fixed rate. It outlasts the localizer's history, and interpolates many stamps at once."""

from bisect import bisect_left

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.transforms import LocalizationError

SAMPLE_INTERVAL_S = 0.05
_MAX_SAMPLE_DISTANCE_S = 1.01 * SAMPLE_INTERVAL_S


class Trajectory:
    def __init__(self) -> None:
        self._stamps_s: list[float] = []
        self._poses: list[Float64Array] = []

    @property
    def end_s(self) -> float:
        return self._stamps_s[-1] if self._stamps_s else -np.inf

    def add_pose(self, stamp_s: float, map_from_camera: Float64Array) -> None:
        """Append a sample. `stamp_s` must be later than `end_s`."""
        self._stamps_s.append(stamp_s)
        self._poses.append(map_from_camera)

    def discard_poses(self, before_s: float) -> None:
        expired_count = bisect_left(self._stamps_s, before_s)
        del self._stamps_s[:expired_count], self._poses[:expired_count]

    def lookup_pose(self, stamp_s: float) -> Float64Array:
        """Return the rigid transform at `stamp_s`, or raise LocalizationError."""
        [pose] = self.interpolate_poses(np.array([stamp_s]))
        if np.isnan(pose).any():
            raise LocalizationError("no pose at the image's stamp, after subtracting the time offset")
        left, _, right = np.linalg.svd(pose[:3, :3])
        pose[:3, :3] = left @ right
        return np.asarray(pose)

    def interpolate_poses(self, stamps_s: Float64Array) -> Float64Array:
        """Return (..., 4, 4) poses, NaN farther than one interval from every sample.

        The matrices are interpolated linearly, so between samples they are only nearly orthonormal.
        """
        start = max(0, bisect_left(self._stamps_s, stamps_s.min()) - 2)
        stop = bisect_left(self._stamps_s, stamps_s.max()) + 2
        sample_stamps_s, poses = np.array(self._stamps_s[start:stop]), np.array(self._poses[start:stop])
        if len(poses) < 2:
            return np.full((*stamps_s.shape, 4, 4), np.nan)
        after = np.searchsorted(sample_stamps_s, stamps_s).clip(1, len(poses) - 1)
        elapsed_s, remaining_s = stamps_s - sample_stamps_s[after - 1], sample_stamps_s[after] - stamps_s
        is_near = np.minimum(abs(elapsed_s), abs(remaining_s)) <= _MAX_SAMPLE_DISTANCE_S
        fractions = np.where(is_near, elapsed_s / (elapsed_s + remaining_s), np.nan)[..., None, None]
        return np.asarray(poses[after - 1] * (1 - fractions) + poses[after] * fractions)
