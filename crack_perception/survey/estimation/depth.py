"""Fits the plane that most of a depth image or point cloud shows in the camera's view."""

import math

import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float64Array
from crack_perception.geometry.camera import Camera
from crack_perception.geometry.plane import Plane, PlaneEstimate

_MIN_POINT_COUNT = 30
_MAX_POINT_COUNT = 400
_SAMPLE_FRACTIONS = (np.arange(_MAX_POINT_COUNT) + np.random.default_rng(0).random(_MAX_POINT_COUNT)) / _MAX_POINT_COUNT
_HYPOTHESIS_COUNT = 40
_TRIPLET_FRACTIONS = np.random.default_rng(0).random((_HYPOTHESIS_COUNT, 3))
_INLIER_RATIO = 0.02  # of a point's distance from the camera
_REFINEMENT_COUNT = 2
_MIN_INLIER_FRACTION = 0.3
_MIN_EXTENT_RATIO = 0.05  # of the inliers' two principal extents; a single scan line gives no plane
_SUPPORT_MARGIN_RATIO = 0.025  # about half the spacing of the sampled points
_SENSOR_SCALE_SIGMA = 0.005
_MIN_TILT_SIGMA_RAD = 0.002


def select_visible_points(points: Float64Array, camera: Camera) -> NDArray[np.intp]:
    """Return the indices of a sample of the (N, 3) points, given in the optical frame, that are in the image."""
    (min_x, min_y), (max_x, max_y) = camera.ray_bounds
    xs, ys, zs = points.T
    indices = np.flatnonzero((xs > min_x * zs) & (xs < max_x * zs) & (ys > min_y * zs) & (ys < max_y * zs))
    if len(indices) > _MAX_POINT_COUNT:  # a fixed stride could select a few columns of an image
        return np.asarray(indices[(_SAMPLE_FRACTIONS * len(indices)).astype(int)])
    return indices


def fit_depth_plane(points: Float64Array, source: str, map_from_camera: Float64Array) -> PlaneEstimate | None:
    """Fit (N, 3) points in the optical frame by RANSAC and least squares. Return None if no plane is dominant."""
    if len(points) < _MIN_POINT_COUNT:
        return None
    tolerances_m = _INLIER_RATIO * np.linalg.norm(points, axis=1)
    is_inlier = _find_consensus(points, tolerances_m)
    for _ in range(_REFINEMENT_COUNT):
        if is_inlier.sum() < max(_MIN_POINT_COUNT, _MIN_INLIER_FRACTION * len(points)):
            return None
        centroid = points[is_inlier].mean(axis=0)
        deviations = points[is_inlier] - centroid
        variances, axes = np.linalg.eigh(deviations.T @ deviations / len(deviations))
        normal = -axes[:, 0] * math.copysign(1, axes[:, 0] @ centroid)
        is_inlier = abs((points - centroid) @ normal) < tolerances_m
    if variances[1] <= _MIN_EXTENT_RATIO**2 * variances[2]:
        return None

    rotation, position = map_from_camera[:3, :3], map_from_camera[:3, 3]
    anchor = rotation @ centroid + position
    roughness_m2 = max(0.0, variances[0])
    return PlaneEstimate(
        Plane.from_point(anchor, rotation @ normal),
        source,
        distance_sigma_m=math.sqrt(roughness_m2 + (_SENSOR_SCALE_SIGMA * (normal @ centroid)) ** 2),
        tilt_sigma_rad=math.sqrt(roughness_m2 / variances[1] / len(deviations) + _MIN_TILT_SIGMA_RAD**2),
        anchor=anchor,
        support=points[is_inlier] @ rotation.T + position,
        support_margin_ratio=_SUPPORT_MARGIN_RATIO,
    )


def _find_consensus(points: Float64Array, tolerances_m: Float64Array) -> NDArray[np.bool_]:
    """Return the inliers of the best plane through three of the points."""
    first, second, third = points[(_TRIPLET_FRACTIONS.T * len(points)).astype(int)]
    normals = np.cross(second - first, third - first)  # of length 0 for a degenerate triplet, which gets no inliers
    scaled_distances = abs(normals @ points.T - (normals * first).sum(axis=1, keepdims=True))
    is_inlier = scaled_distances < np.linalg.norm(normals, axis=1, keepdims=True) * tolerances_m
    return np.asarray(is_inlier[is_inlier.sum(axis=1).argmax()])
