"""Estimates the local plane from image motion. The images give its normal, and the poses give its distance."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.plane import Plane, PlaneEstimate
from crack_perception.survey.estimation.calibration import Calibration
from crack_perception.survey.estimation.motion import ImageMotion
from crack_perception.survey.estimation.trajectory import Trajectory

# A parallax is a translation divided by the distance to the plane.
_MIN_SAMPLE_PARALLAX = 0.01
_MIN_TOTAL_PARALLAX = 0.08
_WINDOW_PARALLAX = 1.2
_MAX_WINDOW_SAMPLES = 24
_MIN_SAMPLE_COUNT = 2
_REFERENCE_SAMPLE_COUNT = 3
_MIN_NORMAL_COSINE = math.cos(math.radians(15))  # between samples of one plane
_MAX_STEP_RATIO = 0.3  # between samples of one plane, to the camera's distance
_MIN_DIRECTION_COSINE = math.cos(math.radians(35))  # between the images' translation and the poses'
_MAX_EXTRAPOLATION_RATIO = 0.7  # to the distance at which the nearest sample was seen
_MIN_VIEW_COSINE = math.cos(math.radians(20))
_SUPPORT_MARGIN_RATIO = 0.1  # about the size of a patch
_MIN_RAY_SINE = 0.05
_ODOMETRY_SCALE_SIGMA = 0.01
_POSITION_SIGMA_M = 0.02  # assumed while the samples are too few to show their scatter
_MAX_SCALE_SIGMA = 0.15
_MIN_TILT_SIGMA_RAD = 0.003

_SAMPLE_TYPE = np.dtype(
    [
        ("position", float, 3),  # of the first camera, in the map, like the other vectors
        ("rotation", float, (3, 3)),  # of the first camera
        ("normal", float, 3),
        ("center", float, 3),  # of the matched points
        ("parallax", float),
        ("baseline_m", float),  # the poses' translation along the images'
        ("travel_m", float),
    ]
)


class ParallaxModel:
    """Holds the image motions that have parallax, in order of time, combined with their poses."""

    def __init__(self) -> None:
        self._motions: list[ImageMotion] = []
        self._samples: list[np.void] = []

    def __len__(self) -> int:
        return len(self._motions)

    def add_motion(self, motion: ImageMotion, trajectory: Trajectory, calibration: Calibration) -> None:
        if np.linalg.norm(motion.translation) >= _MIN_SAMPLE_PARALLAX:
            self._motions.append(motion)
            self._samples.extend(_compute_samples([motion], trajectory, calibration))

    def recompute_samples(self, trajectory: Trajectory, calibration: Calibration) -> None:
        if self._motions:
            self._samples = list(_compute_samples(self._motions, trajectory, calibration))

    def discard_old_samples(self) -> None:
        """Keep only the samples that a later frame can use."""
        del self._motions[:-_MAX_WINDOW_SAMPLES], self._samples[:-_MAX_WINDOW_SAMPLES]

    def estimate_plane(self, stamp_s: float, map_from_camera: Float64Array) -> PlaneEstimate | None:
        """Fit the samples nearest to the image stamp `stamp_s`. Return None unless the camera still sees them."""
        indices = self._select_samples(stamp_s)
        samples = np.array([self._samples[index] for index in sorted(indices)], _SAMPLE_TYPE)
        if len(samples) < _MIN_SAMPLE_COUNT or samples["parallax"].sum() < _MIN_TOTAL_PARALLAX:
            return None
        estimate = _fit_plane(samples) if _is_in_view(samples, map_from_camera) else None
        support_rays = self._motions[indices[0]].support_rays
        if estimate is None or support_rays is None:
            return estimate
        support = _intersect_rays(support_rays, self._samples[indices[0]], estimate.plane)
        return estimate._replace(support=support, support_margin_ratio=_SUPPORT_MARGIN_RATIO)

    def _select_samples(self, stamp_s: float) -> list[int]:
        """Return the indices, nearest to `stamp_s` first, of the samples on the same plane as the nearest ones."""
        index = bisect_left(self._motions, stamp_s, key=lambda motion: motion.end_s)
        window = slice(max(0, index - _MAX_WINDOW_SAMPLES), index + _MAX_WINDOW_SAMPLES)
        samples = np.array(self._samples[window], _SAMPLE_TYPE)
        order = np.argsort([abs(motion.end_s - stamp_s) for motion in self._motions[window]], kind="stable")
        order = order[samples["baseline_m"][order] > 0][:_MAX_WINDOW_SAMPLES]
        if not len(order):
            return []
        nearest = samples[order]
        # The reference is the medoid of the nearest few, so that one bad sample does not select the plane.
        candidates = nearest[:_REFERENCE_SAMPLE_COUNT]
        offsets_m = np.einsum("ijk,ik->ij", nearest["center"] - candidates["center"][:, None], candidates["normal"])
        max_steps_m = _MAX_STEP_RATIO * candidates["baseline_m"] / candidates["parallax"]
        is_coplanar = candidates["normal"] @ nearest["normal"].T > _MIN_NORMAL_COSINE
        is_coplanar &= abs(offsets_m) < max_steps_m[:, None]
        reference_index = is_coplanar[:, :_REFERENCE_SAMPLE_COUNT].sum(axis=1).argmax()
        is_in_window = np.cumsum(nearest["parallax"]) - nearest["parallax"] < _WINDOW_PARALLAX
        return [window.start + int(index) for index in order[is_coplanar[reference_index] & is_in_window]]


def _compute_samples(motions: Sequence[ImageMotion], trajectory: Trajectory, calibration: Calibration) -> np.ndarray:
    stamps_s = np.array([(motion.start_s, motion.end_s) for motion in motions]) - calibration.time_offset_s
    poses = trajectory.interpolate_poses(stamps_s)
    map_from_optical = poses[:, 0, :3, :3] @ calibration.mount.rotation
    vectors = np.array([(motion.translation, motion.normal, motion.center_ray) for motion in motions])
    translations, normals, rays = np.einsum("nij,nvj->vni", map_from_optical, vectors)
    steps_m = poses[:, 1, :3, 3] - poses[:, 0, :3, 3]

    samples = np.empty(len(motions), _SAMPLE_TYPE)
    samples["position"], samples["normal"] = poses[:, 0, :3, 3], normals
    samples["rotation"] = map_from_optical
    samples["parallax"] = np.linalg.norm(translations, axis=1)
    samples["baseline_m"] = (steps_m * translations).sum(axis=1) / samples["parallax"]
    samples["travel_m"] = np.linalg.norm(steps_m, axis=1)
    ray_scales = samples["baseline_m"] / samples["parallax"] / -(rays * normals).sum(axis=1)
    samples["center"] = samples["position"] + rays * ray_scales[:, None]
    return samples


def _fit_plane(samples: np.ndarray) -> PlaneEstimate | None:
    parallaxes, count = samples["parallax"], len(samples)
    if samples["baseline_m"].sum() < _MIN_DIRECTION_COSINE * samples["travel_m"].sum():
        return None
    weights = parallaxes**2 / (parallaxes**2).sum()
    normal = weights @ samples["normal"]
    normal /= np.linalg.norm(normal)
    tilt_variance = weights @ ((samples["normal"] - normal) ** 2).sum(axis=1) / (count - 1)

    # Each baseline is its parallax times the camera's distance. The noise of a pose cancels between its two
    # baselines, so the distance is the slope of a line through the cumulative sums.
    mean_position = weights @ samples["position"]
    level_baselines_m = samples["baseline_m"] - parallaxes * ((samples["position"] - mean_position) @ normal)
    sums = np.cumsum([np.append(0, parallaxes), np.append(0, level_baselines_m)], axis=1)
    xs, ys = sums - sums.mean(axis=1, keepdims=True)
    distance_m = xs @ ys / (xs @ xs)
    noise_variance = (((ys - distance_m * xs) ** 2).sum() + _POSITION_SIGMA_M**2) / count
    sigma_m = math.sqrt(noise_variance / (xs @ xs) + (_ODOMETRY_SCALE_SIGMA * distance_m) ** 2)
    if sigma_m > _MAX_SCALE_SIGMA * distance_m:
        return None
    plane = Plane.from_point(mean_position - distance_m * normal, normal)
    tilt_sigma_rad = math.sqrt(tilt_variance + _MIN_TILT_SIGMA_RAD**2)
    return PlaneEstimate(plane, "parallax", sigma_m, tilt_sigma_rad, anchor=weights @ samples["center"])


def _intersect_rays(rays: Float64Array, sample: np.void, plane: Plane) -> Float64Array:
    """Return the map points on `plane` of (N, 3) rays from the sample's camera."""
    directions = rays @ sample["rotation"].T
    scales = plane.compute_distance_m(sample["position"]) / (-directions @ plane.axes[2]).clip(_MIN_RAY_SINE)
    return np.asarray(sample["position"] + directions * scales[:, None])


def _is_in_view(samples: np.ndarray, map_from_camera: Float64Array) -> bool:
    """Test whether some sample was seen in nearly the camera's direction, and its center is near the optical axis."""
    position, optical_axis = map_from_camera[:3, 3], map_from_camera[:3, 2]
    is_same_direction = samples["rotation"][:, :, 2] @ optical_axis > _MIN_VIEW_COSINE
    offsets = samples["center"] - position
    depths_m = offsets @ optical_axis
    lateral_distances_m = np.linalg.norm(offsets - depths_m[:, None] * optical_axis, axis=1)
    sample_ranges_m = np.linalg.norm(samples["center"] - samples["position"], axis=1)
    is_near_axis = (depths_m > 0) & (lateral_distances_m < _MAX_EXTRAPOLATION_RATIO * sample_ranges_m)
    return bool((is_same_direction & is_near_axis).any())
