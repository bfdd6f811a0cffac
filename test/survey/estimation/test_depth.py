import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from survey_support import CAMERA, NADIR

from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.plane_view import PlaneView
from crack_perception.geometry.transforms import make_transform
from crack_perception.survey.estimation.depth import fit_depth_plane, select_visible_points

RAYS = CAMERA.grid_rays.reshape(-1, 3)


@pytest.mark.parametrize("seed", range(10))
def test_plane_is_recovered_from_noisy_points_with_outliers(seed):
    rng = np.random.default_rng(seed)
    normal = Rotation.from_rotvec(rng.uniform(-0.5, 0.5, 3)).apply((0, 0, -1))
    distance_m = rng.uniform(0.5, 10)
    depths_m = distance_m / -(RAYS @ normal) * rng.normal(1, 0.005, len(RAYS))
    depths_m *= np.where(rng.random(len(RAYS)) < 0.35, rng.uniform(0.2, 0.9, len(RAYS)), 1)
    points = RAYS * depths_m[:, None]
    plane = fit_depth_plane(points[select_visible_points(points, CAMERA)], "depth", np.eye(4)).plane
    assert plane.axes[2] == pytest.approx(normal, abs=0.01)
    assert -plane.offset_m == pytest.approx(distance_m, rel=0.01)


def test_scan_line_and_scattered_points_give_no_plane():
    line = np.linspace((-1, 0, 2), (1, 0, 2), 200) + np.random.default_rng(0).normal(0, 0.005, (200, 3))
    scattered = RAYS * np.random.default_rng(0).uniform(1, 5, (len(RAYS), 1))
    assert [fit_depth_plane(points, "point cloud", np.eye(4)) for points in (line, scattered, RAYS[:0])] == [None] * 3


def test_ground_robot_view_ends_at_a_wall():
    """The camera is 1 m high and 30 degrees below the horizon, with a wall at x = 2.5 m."""
    rotation = Rotation.from_euler("y", -60, degrees=True) * NADIR
    map_from_camera = make_transform((0, 0, 1), rotation)
    directions = rotation.apply(RAYS)
    points = RAYS * np.minimum(1 / -directions[:, 2:], 2.5 / directions[:, :1])
    estimate = fit_depth_plane(points, "depth", map_from_camera)
    view = PlaneView(PosedCamera(0, CAMERA, map_from_camera, 0.035), estimate, min_ray_angle_deg=12)
    assert view.distance_m == pytest.approx(1, abs=0.01)
    assert view.footprint.bounds[2] == pytest.approx(2.5, abs=0.25)
    floor_point, wall_point = view.project(np.array([(320.0, 300), (320, 30)]))
    assert np.isfinite(floor_point)
    assert np.isnan(wall_point)
