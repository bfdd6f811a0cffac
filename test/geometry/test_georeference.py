import numpy as np
import pymap3d
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation
from survey_support import ORIGIN

from crack_perception.geometry.georeference import Fix, Georeference, GeoreferenceEstimator


def make_fix(east_m, north_m, error_m):
    latitude, longitude, _ = pymap3d.enu2geodetic(east_m, north_m, 0, *ORIGIN)
    return Fix(0, "", latitude, longitude, error_m)


@given(yaw_deg=st.floats(-180, 180), latitude=st.floats(-80, 80), longitude=st.floats(-180, 180))
def test_fit_recovers_any_map_yaw_and_origin(yaw_deg, latitude, longitude):
    def convert_to_geodetic(map_point):
        enu_point = Rotation.from_euler("z", yaw_deg, degrees=True).apply(map_point)
        return pymap3d.enu2geodetic(*enu_point, latitude, longitude, 0)[:2]

    estimator = GeoreferenceEstimator()
    for x_m in range(20):
        estimator.add_fix(Fix(x_m, "", *convert_to_geodetic((x_m, 5, 0)), 0.02), np.array([x_m, 5, 0]))

    map_point = np.array([40.0, -25, 0])
    [[actual_longitude, actual_latitude]] = estimator.compute_georeference().to_longitude_latitude(map_point[None])
    error_enu_m = pymap3d.geodetic2enu(actual_latitude, actual_longitude, 0, *convert_to_geodetic(map_point), 0)
    assert np.hypot(*error_enu_m[:2]) < 0.01


@pytest.mark.parametrize(
    ("stationary_fix_count", "noise_m", "outlier_m"), [(0, 2.5, 0), (1200, 1.5, 0), (0, 1, 100), (0, 1, 2000)]
)
def test_yaw_is_robust_to_noise_stationary_periods_and_outliers(stationary_fix_count, noise_m, outlier_m):
    estimator, rng = GeoreferenceEstimator(), np.random.default_rng(1)
    for index, x_m in enumerate([0] * stationary_fix_count + np.linspace(0, 30, 300).tolist()):
        east_m, north_m = rng.normal((outlier_m if index == 5 else 0, x_m), noise_m)
        estimator.add_fix(make_fix(east_m, north_m, 2.5), np.array([x_m, 0, 0]))
    assert estimator.compute_georeference().yaw_deg == pytest.approx(90, abs=3)


def test_hover_gives_no_heading():
    estimator, rng = GeoreferenceEstimator(), np.random.default_rng(0)
    for _ in range(50):
        estimator.add_fix(make_fix(*rng.normal(0, 1, 2), 1), rng.normal(0, 0.3, 3))
    georeference = estimator.compute_georeference()
    assert (georeference.yaw_deg, georeference.heading_error_rad) == (0, None)


def make_route(length_m, spacing_m=1.0):
    """Return east + i north along a winding road."""
    distances_m = np.arange(0, length_m, spacing_m)
    return np.cumsum(spacing_m * np.exp(0.5j * np.sin(distances_m / 300)))


def fit_route(map_points, fix_points, error_m, altitude_m=0):
    """Return the georeference of fixes at `fix_points`, with `altitude_m` as both their altitude and the map's z."""
    latitudes, longitudes, _ = pymap3d.enu2geodetic(fix_points.real, fix_points.imag, 0, *ORIGIN[:2], altitude_m)
    errors_m = np.broadcast_to(error_m, len(map_points))
    estimator = GeoreferenceEstimator()
    for point, *fix_fields in zip(map_points, latitudes, longitudes, errors_m, strict=True):
        estimator.add_fix(Fix(0, "", *fix_fields), np.array([point.real, point.imag, altitude_m]))
    return estimator.compute_georeference()


def compute_errors_m(georeference, map_points, expected_points, altitude_m=0):
    map_xyz = np.column_stack([map_points.real, map_points.imag, np.full(len(map_points), altitude_m)])
    longitudes, latitudes = georeference.to_longitude_latitude(map_xyz).T
    expected = pymap3d.enu2geodetic(expected_points.real, expected_points.imag, 0, *ORIGIN[:2], altitude_m)
    east_m, north_m, _ = pymap3d.geodetic2enu(latitudes, longitudes, 0, *expected[:2], 0)
    return np.hypot(east_m, north_m)


def sample_gps_noise(count, sigma_m, correlation=0.0, seed=0):
    """Return first-order Gauss-Markov noise, with `correlation` between consecutive fixes."""
    white_noise = np.random.default_rng(seed).normal(0, sigma_m, (count, 2)) @ (1, 1j)
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white_noise)


@pytest.mark.parametrize(("scale", "altitude_m"), [(1.01, 0), (0.99, 1600), (1, 1600), (1, 0)])
def test_rtk_corrects_odometry_scale_error_along_2_km(scale, altitude_m):
    route = make_route(2000)
    map_from_enu = scale * np.exp(0.7j)
    georeference = fit_route(route * map_from_enu, route + sample_gps_noise(len(route), 0.02), 0.02, altitude_m)
    roadside = route + 3j
    assert compute_errors_m(georeference, roadside * map_from_enu, roadside, altitude_m).max() < 0.04
    for point in route[[0, 1000, -1]] * map_from_enu:
        assert 0.02 <= georeference.compute_error_m(np.array([point.real, point.imag, altitude_m])) < 0.06


def test_rtk_corrects_heading_drift_and_gives_the_local_yaw():
    route = make_route(2000)
    heading_errors_rad = np.radians(np.linspace(0, 10, len(route)))
    map_points = np.cumsum(np.diff(route, prepend=0) * np.exp(1j * heading_errors_rad))
    georeference = fit_route(map_points, route, 0.02)
    assert compute_errors_m(georeference, map_points, route).max() < 0.03
    yaws_deg = [georeference.compute_yaw_deg(np.array([point.real, point.imag])) for point in map_points[[0, -1]]]
    assert yaws_deg == pytest.approx([0, -10], abs=0.3)


@pytest.mark.parametrize("length_m", [30, 2000])
@pytest.mark.parametrize(("correlation", "stated_error_m"), [(0, 2.5), (0.995, 2.5), (0, 0.02)])
def test_noisy_gps_does_not_bend_the_map(length_m, correlation, stated_error_m):
    route = make_route(length_m)
    georeference = fit_route(route, route + sample_gps_noise(len(route), 2.5, correlation), stated_error_m)
    assert georeference.control_points == ()


def test_noisy_gps_corrects_drift_that_exceeds_its_error():
    route = make_route(4000, spacing_m=2)
    georeference = fit_route(1.01 * route, route + sample_gps_noise(len(route), 2.5), 2.5)
    assert compute_errors_m(georeference, 1.01 * route, route).max() < 2


def test_outliers_and_a_stretch_without_rtk_do_not_displace_the_map():
    route = make_route(2000)
    fix_points, errors_m = route + sample_gps_noise(len(route), 0.02), np.full(len(route), 0.02)
    fix_points[[100, 101, 1900]] += 3, 3, 500
    fix_points[1200:1300] += 2j
    errors_m[1200:1300] = 2
    georeference = fit_route(1.01 * route, fix_points, errors_m)
    assert compute_errors_m(georeference, 1.01 * route, route).max() < 0.06


def test_georeference_with_control_points_survives_json():
    route = make_route(20_000, spacing_m=10)
    georeference = fit_route(1.01 * route, route, 0.02)
    adapter = TypeAdapter(Georeference)
    assert compute_errors_m(georeference, 1.01 * route, route).max() < 0.05
    assert 0 < len(georeference.control_points) <= 256
    assert adapter.validate_json(adapter.dump_json(georeference)) == georeference
