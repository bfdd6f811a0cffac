import numpy as np
import pytest
import shapely
from survey_support import SimulatedSurvey, make_leg

from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.hazards import build_cost_grid, sample_hazard_points

CONFIG = SurveyConfig()
CENTER_M = np.array([4, 0, 0])


@pytest.fixture(scope="module")
def defects(two_crack_ground):
    """A medium crack at (1, 0) and a high one at (3, 0.3)."""
    survey = SimulatedSurvey(severity_limits={"longitudinal": (5, 18)}, hazard_width_mm=15)
    return survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))


def sample_costs(defects, points_xy):
    grid = build_cost_grid(defects, CONFIG, CENTER_M)
    columns, rows = (np.subtract(points_xy, grid.origin_m) / grid.resolution_m).astype(int).T
    return grid.costs[rows, columns].tolist()


def test_only_high_severity_defects_are_obstacles(defects):
    points = sample_hazard_points(defects, CONFIG, CENTER_M)
    np.testing.assert_allclose([points.min(0), points.max(0)], [[2.6, 0.3, 0], [3.4, 0.3, 0]], atol=0.04)


def test_cost_follows_severity(defects):
    assert sample_costs(defects, [(1, 0), (3, 0.3), (2, -1)]) == [50, 90, 0]


def test_interior_of_an_area_is_an_obstacle_with_cost(defects):
    outline = shapely.force_3d(shapely.box(0, 0, 4, 4))
    area = defects[1].model_copy(update={"geometry": outline, "hazard_geometry": outline})
    points = sample_hazard_points([area], CONFIG, CENTER_M)
    assert np.linalg.norm(points - (2, 2, 0), axis=1).min() < CONFIG.hazard_cell_m
    assert sample_costs([area], [(2, 2), (6, 2)]) == [90, 0]


def test_defect_that_cannot_be_a_hazard_has_no_points_and_no_cost(defects):
    harmless = defects[1].model_copy(update={"can_be_hazard": False})
    assert sample_hazard_points([harmless], CONFIG, CENTER_M).shape == (0, 3)
    assert sample_costs([harmless], [(3, 0.3)]) == [0]
