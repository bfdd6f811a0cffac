import numpy as np
import pytest

from crack_perception.geometry.plane import Plane, PlaneEstimate
from crack_perception.survey.estimation.ranging import estimate_range_plane, is_beam_on_surface
from crack_perception.survey.localizer import RangeHit

DOWN, FORWARD = np.array([0, 0, -1.0]), np.array([1.0, 0, 0])
GROUND = PlaneEstimate(Plane((0, 0, 1), -2), "parallax")
WALL = PlaneEstimate(Plane((-1, 0, 0), -2), "parallax")


@pytest.mark.parametrize(
    ("range_m", "has_mount", "optical_axis", "parallax", "expected"),
    [
        pytest.param(2, False, DOWN, None, True, id="no parallax"),
        pytest.param(2, True, FORWARD, None, False, id="camera points elsewhere"),
        pytest.param(2, True, FORWARD, WALL, False, id="beam along the wall"),
        pytest.param(5, False, DOWN, GROUND, False, id="assumed mount contradicts parallax"),
        pytest.param(5, True, DOWN, GROUND, True, id="known mount overrides parallax"),
    ],
)
def test_downward_beam_is_used_only_on_the_camera_surface(range_m, has_mount, optical_axis, parallax, expected):
    assert is_beam_on_surface(RangeHit(range_m * DOWN, DOWN, range_m, has_mount), optical_axis, parallax) == expected


def make_direction(depression_deg):
    return np.cos(np.radians(depression_deg)) * FORWARD + np.sin(np.radians(depression_deg)) * DOWN


@pytest.mark.parametrize(
    ("beam_deg", "camera_deg", "expected"),
    [(0, 0, True), (3, 8, True), (0, 45, False), (25, 25, False), (60, 45, True)],
)
def test_beam_without_parallax_is_used_only_where_the_plane_is_unambiguous(beam_deg, camera_deg, expected):
    beam = make_direction(beam_deg)
    assert is_beam_on_surface(RangeHit(2 * beam, beam, 2, True), make_direction(camera_deg), None) == expected


def test_shallow_downward_beam_gives_level_ground():
    beam = make_direction(25)
    assert estimate_range_plane(RangeHit(2 * beam, beam, 2, True), None, None).plane.normal == pytest.approx((0, 0, 1))
