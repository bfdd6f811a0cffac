"""Point-set registration, which aligns a new observation with a track despite pose noise and drift."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.planar import complex_to_xy

_ROTATION_SCALE_SIGMA = 0.04  # the prior's standard deviation: radians for rotation, a fraction for scale
_POINT_SIGMA_CELLS = 3
_ICP_ITERATIONS = 4
_MAX_VOTING_POINTS = 80
_MAX_SEARCH_RADIUS_BINS = 100
_VOTE_SMOOTHING_BINS = 0.7
_DISTANCE_PENALTY = 0.15  # the fraction of its score that a translation loses at the search radius


class Similarity2D(NamedTuple):
    """The transform `factor * point + translation`. The complex `factor` holds the rotation and the scale."""

    factor: complex = 1
    translation: complex = 0

    def apply(self, points: ComplexPoints) -> ComplexPoints:
        return np.asarray(self.factor * points + self.translation)

    def apply_inverse(self, points: ComplexPoints) -> ComplexPoints:
        return np.asarray((points - self.translation) / self.factor)

    def compute_displacement(self, point: complex) -> complex:
        return (self.factor - 1) * point + self.translation


def find_nearest(targets: ComplexPoints, points: ComplexPoints) -> tuple[Float64Array, NDArray[np.intp]]:
    """Return the distance to, and the index of, the nearest target for each point."""
    distances, indices = KDTree(complex_to_xy(targets)).query(complex_to_xy(points))
    return distances, indices


def refine_icp(
    targets: ComplexPoints,
    points: ComplexPoints,
    tangents: ComplexPoints,
    initial_translation: complex,
    search_radius_m: float,
    grid_resolution_m: float,
) -> Similarity2D:
    """Align `points` with `targets` by point-to-line ICP, with a Gaussian prior at `initial_translation`.

    Residuals are measured along the normals, so the transform does not move a line along its own direction.
    """
    target_tree = KDTree(complex_to_xy(targets))
    point_sigma_m = _POINT_SIGMA_CELLS * grid_resolution_m
    transform = Similarity2D(1, initial_translation)
    for radius_m in np.geomspace(search_radius_m, min(search_radius_m, point_sigma_m), _ICP_ITERATIONS):
        distances_m, indices = target_tree.query(complex_to_xy(transform.apply(points)), distance_upper_bound=radius_m)
        is_paired = np.isfinite(distances_m)
        if not is_paired.any():
            break
        correction = _solve_point_to_line(
            points=points[is_paired],
            normals=1j * tangents[is_paired],
            errors=targets[indices[is_paired]] - points[is_paired] - initial_translation,
            weights=(1 - (distances_m[is_paired] / radius_m) ** 2) / point_sigma_m**2,
            translation_sigma_m=search_radius_m / 4,
        )
        transform = Similarity2D(correction.factor, initial_translation + correction.translation)
    return transform


def _solve_point_to_line(
    points: ComplexPoints,
    normals: ComplexPoints,
    errors: ComplexPoints,
    weights: Float64Array,
    translation_sigma_m: float,
) -> Similarity2D:
    """Return the transform whose displacements best match `errors` along `normals`, by regularized least squares."""
    centroid = points.mean()
    # The parameters are u, v, scale and rotation, each in standard deviations, so the prior is the identity matrix.
    translation_steps = np.full(len(points), translation_sigma_m)
    scale_steps = (points - centroid) * _ROTATION_SCALE_SIGMA
    displacements = np.column_stack([translation_steps, 1j * translation_steps, scale_steps, 1j * scale_steps])
    jacobian = (displacements * normals.conj()[:, None]).real
    residuals = (errors * normals.conj()).real
    weighted_transpose = jacobian.T * weights
    u, v, scale, rotation = np.linalg.solve(weighted_transpose @ jacobian + np.eye(4), weighted_transpose @ residuals)
    factor_change = complex(scale, rotation) * _ROTATION_SCALE_SIGMA
    return Similarity2D(1 + factor_change, complex(u, v) * translation_sigma_m - factor_change * centroid)


def search_translation(
    targets: ComplexPoints, points: ComplexPoints, search_radius_m: float, grid_resolution_m: float
) -> complex:
    """Return the translation that aligns the most `points` with `targets`, by Hough voting. Shorter ones win ties."""
    bin_size_m = max(_POINT_SIGMA_CELLS * grid_resolution_m, search_radius_m / _MAX_SEARCH_RADIUS_BINS)
    radius_bins = math.ceil(search_radius_m / bin_size_m)
    bin_count = 2 * radius_bins + 1

    voting_points = points[:: math.ceil(len(points) / _MAX_VOTING_POINTS)]
    translations = (targets[:, None] - voting_points).ravel()
    translations = translations[abs(translations) <= search_radius_m]
    bins_xy = np.round(complex_to_xy(translations) / bin_size_m).astype(int) + radius_bins
    votes = np.bincount(bins_xy @ (1, bin_count), minlength=bin_count**2).reshape(bin_count, bin_count)

    bin_centers_m = np.arange(-radius_bins, radius_bins + 1) * bin_size_m
    candidates = bin_centers_m + 1j * bin_centers_m[:, None]
    # The epsilon makes the zero translation win when there are no votes.
    smoothed_votes = ndimage.gaussian_filter(votes.astype(float), _VOTE_SMOOTHING_BINS) + 1e-9
    scores = smoothed_votes * (1 - _DISTANCE_PENALTY * abs(candidates) / search_radius_m)
    return complex(candidates.flat[scores.argmax()])
