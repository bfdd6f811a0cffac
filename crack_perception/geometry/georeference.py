"""Georeferences the map frame by a rigid 2D fit of the trajectory to its GPS fixes, with local drift corrections."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymap3d
from numpy.typing import NDArray

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.drift_field import ControlPoint, DriftField, fit_control_points
from crack_perception.geometry.planar import xy_to_complex

_EARTH_RADIUS_M = 6_371_000
_MIN_FIX_ERROR_M = 0.02
_MAX_HEADING_ERROR_RAD = 0.3
_UNKNOWN_HEADING_ERROR_RAD = 1.0
_MIN_TRAJECTORY_SPREAD_M = 0.25
_INITIAL_CLUSTER_RADIUS_M = 0.25
_MAX_CLUSTER_COUNT = 4096
_MAX_INDEPENDENT_SAMPLES = 9  # GPS errors are correlated in time, so more clusters do not reduce the heading error
_OUTLIER_THRESHOLD = 4  # standard deviations
_FIT_ITERATIONS = 3
_MAX_DRIFT_RATIO = 0.1  # of the distance from the anchor
# A cluster is a row of inverse-variance weighted sums. These are its columns.
_WEIGHT, _MAP_POINT, _ENU_POINT, _VARIANCE = range(4)


class Fix(NamedTuple):
    stamp_s: float
    frame_id: str  # of the antenna
    latitude: float
    longitude: float
    error_m: float  # horizontal standard deviation


@dataclass(frozen=True)
class Georeference:
    """The transform from the map frame to WGS84. survey.db stores these fields, so changing one needs a migration."""

    latitude: float
    longitude: float
    anchor_m: tuple[float, float]  # the map point at that latitude and longitude
    yaw_deg: float  # of the map's x axis, anticlockwise from east
    heading_error_rad: float | None  # None if the trajectory does not determine the yaw; x is then east (REP 105)
    error_m: float  # of the rigid fit, at the anchor
    control_points: tuple[ControlPoint, ...] = ()  # none unless the map drifts by more than the GPS error

    def to_longitude_latitude(self, map_points: Float64Array) -> Float64Array:
        """Convert (N, 2 or 3) map coordinates to (N, 2) longitude and latitude. z has no effect."""
        offsets = self._correct_drift(xy_to_complex(map_points)) - complex(*self.anchor_m)
        enu_points = offsets * np.exp(1j * np.radians(self.yaw_deg))
        latitude, longitude = _convert_enu_to_geodetic(enu_points, (self.latitude, self.longitude))
        return np.column_stack([longitude, latitude])

    def compute_yaw_deg(self, map_point: Float64Array) -> float:
        """Return the angle of the map's x axis at `map_point`, anticlockwise from east."""
        start, end = self._correct_drift(complex(*map_point[:2]) + np.array([0, 1]))
        return self.yaw_deg + float(np.angle(end - start, deg=True))

    def compute_error_m(self, map_point: Float64Array) -> float:
        """Return the position error at `map_point`, which grows with its distance from the anchor or control points."""
        point = complex(*map_point[:2])
        heading_error_rad = _UNKNOWN_HEADING_ERROR_RAD if self.heading_error_rad is None else self.heading_error_rad
        if self._drift_field:
            return self._drift_field.compute_error_m(point, heading_error_rad)
        return float(np.hypot(self.error_m, abs(point - complex(*self.anchor_m)) * heading_error_rad))

    @cached_property
    def _drift_field(self) -> DriftField | None:
        return DriftField(self.control_points) if self.control_points else None

    def _correct_drift(self, points: ComplexPoints) -> ComplexPoints:
        return points + self._drift_field.compute_corrections(points) if self._drift_field else points


def _convert_geodetic_to_enu(
    latitude: Float64Array | float, longitude: Float64Array | float, origin: tuple[float, float]
) -> ComplexPoints:
    """Project points of the ellipsoid onto its tangent plane at `origin`, as east + i north."""
    east, north, _ = pymap3d.geodetic2enu(latitude, longitude, 0, *origin, 0)
    return np.asarray(east + 1j * north)


def _convert_enu_to_geodetic(
    points: ComplexPoints | complex, origin: tuple[float, float]
) -> tuple[Float64Array, Float64Array]:
    """Invert `_convert_geodetic_to_enu`: return the latitude and longitude."""
    up_m = -(np.abs(points) ** 2) / (2 * _EARTH_RADIUS_M)
    latitude, longitude, _ = pymap3d.enu2geodetic(points.real, points.imag, up_m, *origin, 0)
    return latitude, longitude


class _RigidFit(NamedTuple):
    weights: Float64Array  # they sum to 1; an outlier has 0
    map_centroid: complex
    enu_centroid: complex
    yaw_rad: float
    residuals: ComplexPoints  # from each map point to its fix, in metres along the map's axes


def _fit_rigid_transform(map_points: ComplexPoints, enu_points: ComplexPoints, weights: Float64Array) -> _RigidFit:
    """Solve the weighted least-squares rotation and translation from `map_points` to `enu_points`."""
    weights = weights / weights.sum()
    map_centroid, enu_centroid = complex(weights @ map_points), complex(weights @ enu_points)
    map_offsets, enu_offsets = map_points - map_centroid, enu_points - enu_centroid
    yaw_rad = float(np.angle(weights @ (map_offsets.conj() * enu_offsets)))
    residuals = enu_offsets * np.exp(-1j * yaw_rad) - map_offsets
    return _RigidFit(weights, map_centroid, enu_centroid, yaw_rad, residuals)


def _fit_without_outliers(map_points: ComplexPoints, enu_points: ComplexPoints, variances: Float64Array) -> _RigidFit:
    is_inlier = np.ones(len(map_points), bool)
    for _ in range(_FIT_ITERATIONS):
        fit = _fit_rigid_transform(map_points, enu_points, is_inlier / variances)
        normalized_residuals = abs(fit.residuals) / np.sqrt(variances)
        is_inlier = normalized_residuals <= _OUTLIER_THRESHOLD * max(1, np.median(normalized_residuals))
    return fit


def _estimate_heading_error_rad(fit: _RigidFit, map_points: ComplexPoints, rms_residual_m: float) -> float | None:
    """Return the standard error of the fitted yaw, or None if the trajectory is too short to determine the yaw."""
    spread_m = np.sqrt(fit.weights @ abs(map_points - fit.map_centroid) ** 2)
    if spread_m <= _MIN_TRAJECTORY_SPREAD_M:
        return None
    independent_count = np.clip(np.count_nonzero(fit.weights) - 2, 1, _MAX_INDEPENDENT_SAMPLES)
    error_rad = float(rms_residual_m / np.sqrt(independent_count) / spread_m)
    return error_rad if error_rad < _MAX_HEADING_ERROR_RAD else None


def _fit_drift(fit: _RigidFit, map_points: ComplexPoints, variances: Float64Array) -> tuple[ControlPoint, ...]:
    """Fit the drift to all samples but gross outliers. Those that only the rigid fit rejects may be drift."""
    distances_m = abs(map_points - fit.map_centroid)
    is_plausible = (fit.weights > 0) | (abs(fit.residuals) < _MAX_DRIFT_RATIO * distances_m)
    return fit_control_points(map_points[is_plausible], fit.residuals[is_plausible], variances[is_plausible])


class GeoreferenceEstimator:
    """Clusters consecutive fixes by map position, so that a long stationary period is one sample in the fit."""

    def __init__(self) -> None:
        self._enu_origin: tuple[float, float] | None = None  # latitude, longitude
        self._clusters: NDArray[np.complex128] = np.zeros((0, 4), complex)
        self._cluster_radius_m = _INITIAL_CLUSTER_RADIUS_M

    def add_fix(self, fix: Fix, antenna_position: Float64Array) -> None:
        """Add a fix, with the antenna's position in the map frame at its stamp."""
        self._enu_origin = self._enu_origin or (fix.latitude, fix.longitude)
        enu_point = complex(_convert_geodetic_to_enu(fix.latitude, fix.longitude, self._enu_origin))
        map_point = complex(*antenna_position[:2])
        variance = max(fix.error_m, _MIN_FIX_ERROR_M) ** 2
        if len(self._clusters) == _MAX_CLUSTER_COUNT:
            self._merge_cluster_pairs()
        sums = np.divide((1, map_point, enu_point, variance), variance)
        if self._is_in_last_cluster(map_point):
            self._clusters = np.vstack([self._clusters[:-1], self._clusters[-1] + sums])
        else:
            self._clusters = np.vstack([self._clusters, sums])

    def compute_georeference(self) -> Georeference | None:
        """Fit the fixes so far. Return None if there are none. Another thread may add fixes meanwhile."""
        clusters = self._clusters  # add_fix replaces this array, and never modifies it
        if self._enu_origin is None or not len(clusters):
            return None
        means = np.asarray(clusters / clusters[:, [_WEIGHT]], np.complex128)
        map_points, variances = means[:, _MAP_POINT], means[:, _VARIANCE].real
        centroid = _fit_without_outliers(map_points, means[:, _ENU_POINT], variances).enu_centroid
        latitude, longitude = map(float, _convert_enu_to_geodetic(centroid, self._enu_origin))

        # Meridians converge, so the fit is repeated in the tangent plane that the result uses.
        geodetic_points = _convert_enu_to_geodetic(means[:, _ENU_POINT], self._enu_origin)
        enu_points = _convert_geodetic_to_enu(*geodetic_points, (latitude, longitude))
        fit = _fit_without_outliers(map_points, enu_points, variances)
        rms_residual_m = float(np.sqrt(fit.weights @ abs(fit.residuals) ** 2))
        heading_error_rad = _estimate_heading_error_rad(fit, map_points, rms_residual_m)
        has_heading = heading_error_rad is not None
        return Georeference(
            latitude=latitude,
            longitude=longitude,
            anchor_m=(fit.map_centroid.real, fit.map_centroid.imag),
            yaw_deg=float(np.degrees(fit.yaw_rad)) if has_heading else 0.0,
            heading_error_rad=heading_error_rad,
            error_m=float(np.hypot(np.sqrt(fit.weights @ variances), rms_residual_m)),
            control_points=_fit_drift(fit, map_points, variances) if has_heading else (),
        )

    def _is_in_last_cluster(self, map_point: complex) -> bool:
        if not len(self._clusters):
            return False
        centroid = self._clusters[-1, _MAP_POINT] / self._clusters[-1, _WEIGHT]
        return bool(abs(map_point - centroid) <= self._cluster_radius_m)

    def _merge_cluster_pairs(self) -> None:
        self._clusters = self._clusters[::2] + self._clusters[1::2]
        self._cluster_radius_m *= 2
