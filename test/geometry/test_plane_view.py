from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from survey_support import CAMERA, IMAGE_SIZE, INTRINSICS, NADIR

from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.planar import complex_to_xy, make_polygon
from crack_perception.geometry.plane import Plane, PlaneEstimate
from crack_perception.geometry.plane_view import PlaneView
from crack_perception.geometry.transforms import make_transform

GROUND = Plane((0, 0, 1), 0)
MIN_RAY_ANGLE_DEG = 12


def make_view(position, rotation, camera=CAMERA, plane=GROUND):
    return PlaneView(
        PosedCamera(0, camera, make_transform(position, rotation), 0.035),
        PlaneEstimate(plane, "configured"),
        MIN_RAY_ANGLE_DEG,
    )


def make_rotation(yaw_deg, tilt_deg):
    return Rotation.from_euler("ZY", [yaw_deg, -tilt_deg], degrees=True) * NADIR


@given(
    yaw_deg=st.floats(-180, 180),
    tilt_deg=st.floats(0, 45),
    altitude_m=st.floats(1, 50),
    k1=st.floats(-0.2, 0.2),
    distortion_model=st.sampled_from(["plumb_bob", "equidistant"]),
)
def test_projection_inverts_opencv_project_points(yaw_deg, tilt_deg, altitude_m, k1, distortion_model):
    position, rotation = np.array([30, -20, altitude_m]), make_rotation(yaw_deg, tilt_deg)
    camera = replace(CAMERA, distortion_model=distortion_model, distortion=(k1, 0.02, 0.001, -0.002))
    pixels = np.random.default_rng(0).uniform(0, IMAGE_SIZE, (20, 2))

    map_points = GROUND.to_map(complex_to_xy(make_view(position, rotation, camera).project(pixels)))

    camera_points = rotation.inv().apply(map_points - position)[:, None]
    project_points = cv2.fisheye.projectPoints if distortion_model == "equidistant" else cv2.projectPoints
    reprojected, _ = project_points(camera_points, np.zeros(3), np.zeros(3), INTRINSICS, np.array(camera.distortion))
    np.testing.assert_allclose(reprojected.reshape(-1, 2), pixels, atol=0.1)


@given(yaw_deg=st.floats(-180, 180), tilt_deg=st.floats(0, 45), x=st.floats(0, 639), y=st.floats(0, 359))
def test_gsd_is_the_square_root_of_the_projected_pixel_area(yaw_deg, tilt_deg, x, y):
    view = make_view((0, 0, 3), make_rotation(yaw_deg, tilt_deg))
    pixel_corners = np.array([x, y]) + np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    [gsd_m] = view.compute_gsd_m(view.project(np.array([[x, y]])))
    assert gsd_m**2 == pytest.approx(make_polygon(view.project(pixel_corners)).area, rel=1e-3)


@given(normal=st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda normal: np.linalg.norm(normal) > 0.1))
def test_plane_axes_are_a_rotation_and_its_points_lie_on_it(normal):
    point = np.array([3.0, -2, 5])
    plane = Plane.from_point(point, normal)
    np.testing.assert_allclose(plane.axes @ plane.axes.T, np.eye(3), atol=1e-9)
    assert np.linalg.det(plane.axes) == pytest.approx(1)
    np.testing.assert_allclose(plane.to_map(plane.axes[:2] @ point), point, atol=1e-9)


def test_rays_below_min_ray_angle_are_dropped():
    view = make_view((0, 0, 1), make_rotation(0, 80))
    assert np.isnan(view.project(np.array([[320, 0], [320, 180], [320, 359]]))).tolist() == [True, True, False]
    assert view.footprint.bounds[2] <= 1 / np.tan(np.radians(MIN_RAY_ANGLE_DEG))


def test_projection_onto_a_wall_has_v_up():
    view = make_view((1, 2, 3), make_rotation(0, 90), plane=Plane.from_point((5, 0, 0), (-2, 0, 0)))
    [center] = view.project(np.array([CAMERA.principal_point_px]))
    assert (view.distance_m, center) == pytest.approx((4, -2 + 3j))
