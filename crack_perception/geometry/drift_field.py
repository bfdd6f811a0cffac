"""Models the odometry drift that a rigid fit to GPS leaves, as local similarity transforms at control points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.planar import complex_to_xy, xy_to_complex

_MIN_CELL_SIZE_M = 5.0
_MAX_CONTROL_POINT_COUNT = 256
_TYPICAL_DRIFT_RATIO = 0.01  # odometry error per distance; the smoothing radius is the GPS error divided by this
_GRADIENT_PRIOR_SIGMA = 0.05
_SIGNIFICANCE_THRESHOLD = 3  # standard deviations of the GPS error
_ROBUST_LOSS_SCALE = 3  # standard deviations
_FIT_ITERATIONS = 4
_MEDIAN_STEP_PER_SIGMA = 1.665  # median distance between two independent 2D normal samples
_BLENDED_POINT_COUNT = 4
_MIN_DISTANCE_M = 1e-6


class ControlPoint(NamedTuple):
    """The correction to map coordinates near one point. survey.db stores these fields in this order."""

    position_m: tuple[float, float]  # map x, y
    correction_m: tuple[float, float]  # along the map's x and y
    gradient: tuple[float, float]  # of the correction: the scale error, and the rotation in radians
    error_m: float  # of the corrected position


class DriftField:
    """Interpolates control points continuously, with the modified Shepard method."""

    def __init__(self, control_points: Sequence[ControlPoint]) -> None:
        positions_m, corrections_m, gradients, self._errors_m = map(np.array, zip(*control_points, strict=True))
        self._tree = KDTree(positions_m)
        self._positions, self._corrections, self._gradients = map(
            xy_to_complex, (positions_m, corrections_m, gradients)
        )

    def compute_corrections(self, map_points: ComplexPoints) -> ComplexPoints:
        """Return the offset to add to each map point."""
        indices, weights = self._find_neighbors(map_points)
        offsets = map_points[:, None] - self._positions[indices]
        return np.asarray((weights * (self._corrections[indices] + self._gradients[indices] * offsets)).sum(axis=1))

    def compute_error_m(self, map_point: complex, heading_error_rad: float) -> float:
        """Return the error of the corrected `map_point`, which grows with its distance from the control points."""
        [indices], [weights] = self._find_neighbors(np.array([map_point]))
        lever_arm_m = abs(map_point - self._positions[indices[0]])
        return float(np.hypot(weights @ self._errors_m[indices], lever_arm_m * heading_error_rad))

    def _find_neighbors(self, map_points: ComplexPoints) -> tuple[NDArray[np.intp], Float64Array]:
        """Return the indices of the nearest control points, and weights that fall to 0 at the next nearest."""
        count = min(_BLENDED_POINT_COUNT, len(self._positions))
        distances_m, indices = self._tree.query(complex_to_xy(map_points), count + 1)  # Inf where there is none
        inverse_distances = 1 / np.maximum(distances_m, _MIN_DISTANCE_M)
        weights = (inverse_distances[:, :-1] - inverse_distances[:, -1:]) ** 2 + np.finfo(float).tiny
        return indices[:, :-1], weights / weights.sum(axis=1, keepdims=True)


def fit_control_points(
    map_points: ComplexPoints, residuals: ComplexPoints, variances: Float64Array
) -> tuple[ControlPoint, ...]:
    """Smooth the `residuals` of a rigid fit, given in flight order along the map's axes, by local linear regression.

    Return no control point if the GPS error explains the residuals.
    """
    scatter_m = np.median(abs(np.diff(residuals))) / _MEDIAN_STEP_PER_SIGMA
    variances = np.maximum(variances, scatter_m**2)  # a receiver may understate its covariance
    regression = _LocalRegression(map_points, variances)
    weights = 1 / variances
    for _ in range(_FIT_ITERATIONS):
        corrections, gradients = regression.fit_corrections(residuals, weights)
        squared_errors = np.square(np.abs(residuals - regression.predict_corrections(corrections, gradients)))
        loss_scale = _ROBUST_LOSS_SCALE**2 * max(1, np.median(squared_errors / variances))
        weights = 1 / (variances + squared_errors / loss_scale)  # Cauchy loss
    gps_variances = regression.average_by_cell(variances, weights).real
    if (abs(corrections) ** 2 <= _SIGNIFICANCE_THRESHOLD**2 * gps_variances).all():
        return ()
    errors_m = np.sqrt(gps_variances + regression.average_by_cell(squared_errors, weights).real)
    pairs = (map(tuple, complex_to_xy(values).tolist()) for values in (regression.positions, corrections, gradients))
    return tuple(map(ControlPoint, *pairs, errors_m.tolist()))


class _LocalRegression:
    """Kernel regression with one control point per grid cell. Samples are summed by cell, so the cost is linear."""

    def __init__(self, map_points: ComplexPoints, variances: Float64Array) -> None:
        self._origin = map_points.mean()
        self._points = map_points - self._origin
        self._variances = variances
        self._cell_indices, cell_size_m = _assign_cells(self._points)
        cell_weights = self._sum_by_cell(1 / variances).real
        self._centers = self._sum_by_cell(self._points / variances) / cell_weights
        sigmas_m = np.sqrt(np.bincount(self._cell_indices) / cell_weights)
        sample_spacing_m = float(np.median(abs(np.diff(map_points))))
        radii_m = np.maximum(sigmas_m / _TYPICAL_DRIFT_RATIO, max(cell_size_m, 2 * sample_spacing_m))
        self._kernel = np.exp(-0.5 * (abs(self._centers[:, None] - self._centers) / radii_m[:, None]) ** 2)

    @property
    def positions(self) -> ComplexPoints:
        return np.asarray(self._centers + self._origin)

    def fit_corrections(self, residuals: ComplexPoints, weights: Float64Array) -> tuple[ComplexPoints, ComplexPoints]:
        """Return the correction and its gradient at each control point."""
        mean_points, mean_residuals = (
            self.average_by_cell(self._points, weights),
            self.average_by_cell(residuals, weights),
        )
        spreads = self.average_by_cell(self._points.conj() * self._points, weights).real - abs(mean_points) ** 2
        covariances = (
            self.average_by_cell(self._points.conj() * residuals, weights) - mean_points.conj() * mean_residuals
        )
        ridge = self.average_by_cell(self._variances, weights).real / _GRADIENT_PRIOR_SIGMA**2
        gradients = covariances / (spreads + ridge)
        return mean_residuals + gradients * (self._centers - mean_points), gradients

    def predict_corrections(self, corrections: ComplexPoints, gradients: ComplexPoints) -> ComplexPoints:
        """Return the correction at each sample, from the control point of its cell."""
        cells = self._cell_indices
        return np.asarray(corrections[cells] + gradients[cells] * (self._points - self._centers[cells]))

    def average_by_cell(self, values: ComplexPoints | Float64Array, weights: Float64Array) -> ComplexPoints:
        """Return the weighted mean of the samples' `values` around each control point."""
        sums = self._kernel @ complex_to_xy(self._sum_by_cell(weights * values))
        return np.asarray(xy_to_complex(sums) / (self._kernel @ np.bincount(self._cell_indices, weights)))

    def _sum_by_cell(self, values: ComplexPoints | Float64Array) -> ComplexPoints:
        real_sums, imaginary_sums = (np.bincount(self._cell_indices, part) for part in (values.real, values.imag))
        return np.asarray(real_sums + 1j * imaginary_sums)


def _assign_cells(points: ComplexPoints) -> tuple[NDArray[np.intp], float]:
    """Return each point's cell index and the cell size, for the finest grid within _MAX_CONTROL_POINT_COUNT cells."""
    cell_size_m = _MIN_CELL_SIZE_M
    while True:
        cells, cell_indices = np.unique(np.round(points / cell_size_m), return_inverse=True)
        if len(cells) <= _MAX_CONTROL_POINT_COUNT:
            return cell_indices, cell_size_m
        cell_size_m *= 2
