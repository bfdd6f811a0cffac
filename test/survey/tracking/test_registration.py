import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.survey.tracking.registration import refine_icp, search_translation

GRID_RESOLUTION_M = 0.004
ARM = np.arange(1, 60) * 3 * GRID_RESOLUTION_M
CORNER_POINTS = np.concatenate([ARM, 1j * ARM])  # an L shape, which constrains both axes
CORNER_TANGENTS = np.repeat([1, 1j], len(ARM))


@given(translation=st.complex_numbers(max_magnitude=0.04), angle_rad=st.floats(-0.02, 0.02))
def test_icp_removes_the_normal_error_of_a_small_rigid_transform(translation, angle_rad):
    targets = CORNER_POINTS * np.exp(1j * angle_rad) + translation
    transform = refine_icp(targets, CORNER_POINTS, CORNER_TANGENTS, 0, 0.1, GRID_RESOLUTION_M)
    normal_errors_m = ((transform.apply(CORNER_POINTS) - targets) * CORNER_TANGENTS.conj()).imag
    assert abs(normal_errors_m).max() < GRID_RESOLUTION_M


def test_icp_does_not_move_a_line_along_itself():
    points = ARM.astype(complex)
    transform = refine_icp(points + 0.05 + 0.02j, points, np.ones_like(points), 0, 0.1, GRID_RESOLUTION_M)
    assert transform.compute_displacement(points.mean()) == pytest.approx(0.02j, abs=0.001)


@given(translation=st.complex_numbers(max_magnitude=0.45))
def test_search_recovers_a_translation_to_within_two_bins(translation):
    estimate = search_translation(CORNER_POINTS + translation, CORNER_POINTS, 0.5, GRID_RESOLUTION_M)
    assert abs(estimate - translation) < 2 * 3 * GRID_RESOLUTION_M
