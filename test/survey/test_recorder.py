"""Records on slopes and on several surfaces, with their orientation, truncation, uncertainty and coverage."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from survey_support import (
    CAMERA,
    FOCAL_PX,
    IMAGE_SIZE,
    SyntheticGround,
    Waypoint,
    compute_mask_box,
    describe_detector,
    make_crack_points,
    make_detections,
    make_leg,
    map_detections,
)

from crack_perception.geometry.planar import make_polygon, xy_to_complex
from crack_perception.geometry.plane import Plane
from crack_perception.reporting.coverage import merge_coverage
from crack_perception.reporting.table import build_row
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.frame_header import FrameReference
from crack_perception.survey.hazards import build_cost_grid, sample_hazard_points
from crack_perception.survey.measurement.observations import extract_observations
from crack_perception.survey.recorder import SurveyRecorder

GROUND = Plane((0, 0, 1), 0)
DEFECT_CLASSES = describe_detector().defect_classes


class WaypointView:
    """A `SurfaceView` in which `SyntheticGround` lies on `plane`, with its x and y as u and v."""

    image_size, noise_scale, scale_source = IMAGE_SIZE, 1.0, "depth"

    def __init__(self, stamp_s, waypoint, plane, scale_sigma=0.0, timing_sigma_m=0.0):
        self.stamp_s, self.plane, self.scale_sigma, self.timing_sigma_m = stamp_s, plane, scale_sigma, timing_sigma_m
        self.nadir_point, self.distance_m = complex(waypoint.x_m, waypoint.y_m), waypoint.altitude_m
        self._rotation = waypoint.rotation
        self.footprint = make_polygon(self.project(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * IMAGE_SIZE - 0.5))

    def project(self, pixels):
        directions = self._rotation.apply(CAMERA.unproject(pixels.astype(float)))
        return self.nadir_point - xy_to_complex(directions) * self.distance_m / directions[:, 2]

    def compute_gsd_m(self, points):
        return np.full(len(points), self.distance_m / FOCAL_PX)

    def compute_position_uncertainty_m(self, point):
        return 0.07


class Recording:
    def __init__(self, **settings):
        self._recorder = SurveyRecorder(SurveyConfig(**settings), DEFECT_CLASSES, count(1))
        self._frame_indices = count()

    def add_frames(self, ground, waypoints, plane=GROUND, **sigmas):
        for waypoint in waypoints:
            index = next(self._frame_indices)
            image, detections = ground.render_frame(waypoint.position, waypoint.rotation)
            observations = extract_observations(image, detections, DEFECT_CLASSES, FrameReference(index=index))
            view = WaypointView(index / 10, waypoint, plane, **sigmas)
            self._recorder.add_view(view, observations, len(detections.labels), is_inspected=True)
        return self

    def pop_defects(self):
        entries = [self._recorder.build_entry(track_id, None) for track_id in sorted(self._recorder.pop_changed_ids())]
        return [entry.defect for entry in entries if entry]

    def pop_coverage(self):
        return merge_coverage(list(self._recorder.pop_changed_coverage().values()))


@pytest.fixture(scope="module")
def diagonal_ground():
    """One crack from (1, -0.2) to (2, 0.3)."""
    return SyntheticGround((make_crack_points((1, -0.2), (2, 0.3)), 0.02))


@pytest.mark.parametrize(
    "plane",
    [Plane((0.45, 0.1, 1), 1600), Plane((1, 0.5, 1), -3), Plane((1, 2, 0.2), 4), Plane((0, 0, -1), -5)],
    ids=["slope", "embankment", "leaning wall", "ceiling"],
)
def test_sizes_and_geometry_are_true_on_any_plane(diagonal_ground, plane):
    level = Recording().add_frames(diagonal_ground, make_leg(1, 2))
    tilted = Recording().add_frames(diagonal_ground, make_leg(1, 2), plane)
    [expected], [defect] = level.pop_defects(), tilted.pop_defects()
    assert (defect.length_m, defect.width_mm) == pytest.approx((expected.length_m, expected.width_mm), rel=0.02)
    points = shapely.get_coordinates(defect.geometry, include_z=True) @ plane.axes.T
    np.testing.assert_allclose(points[:, 2], plane.offset_m, atol=1e-3)
    assert shapely.LineString(points[:, :2]).hausdorff_distance(expected.geometry) < 0.02
    assert tilted.pop_coverage()[0].area_m2 == pytest.approx(level.pop_coverage()[0].area_m2, rel=0.01)


def test_one_survey_holds_the_ground_a_deck_and_the_faces_of_a_pier(diagonal_ground):
    planes = [GROUND, Plane((0, 0, 1), 6), Plane((1, 0, 0), 0.5), Plane((0, 1, 0), 0.5), Plane((-1, 0, 0), 0.5)]
    recording = Recording()
    for plane in [*planes, *planes[:3]]:
        recording.add_frames(diagonal_ground, make_leg(1, 2), plane)

    rows = [build_row(defect, None) for defect in recording.pop_defects()]
    assert [(row["surface_id"], row["surface"], row["views"]) for row in rows] == [
        (1, "ground", 12),
        (2, "ground", 12),
        (3, "wall", 12),
        (4, "wall", 6),
        (5, "wall", 6),
    ]
    wall_row = rows[2]
    assert (wall_row["x_m"], wall_row["min_z_m"], wall_row["max_z_m"]) == pytest.approx((0.5, -0.2, 0.3), abs=0.04)
    assert (wall_row["inclination_deg"], wall_row["scale_source"]) == (pytest.approx(27, abs=2), "depth")
    assert [covered.chart.surface_id for covered in recording.pop_coverage()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("yaw_deg", [0, 90])
@pytest.mark.parametrize(
    ("road_bearing_deg", "expected_classes"),
    [(None, ["transverse", "longitudinal"]), (10, ["longitudinal", "transverse"])],
)
def test_class_follows_the_road_and_not_the_camera(two_crack_ground, yaw_deg, road_bearing_deg, expected_classes):
    """The vehicle flies east, across the first crack and along the second."""
    recording = Recording(road_bearing_deg=road_bearing_deg)
    defects = recording.add_frames(two_crack_ground, make_leg(0, 4, yaw_deg=yaw_deg)).pop_defects()
    assert [defect.class_name for defect in defects] == expected_classes


@pytest.mark.parametrize(
    ("waypoints", "is_truncated"),
    [(make_leg(0, 3), False), (make_leg(0, 1.2), True), (make_leg(2, 3), True), (make_leg(0, 3, y_m=1.2), True)],
    ids=["whole", "flight ends", "flight starts", "beside the lane"],
)
def test_crack_is_truncated_unless_the_surface_beyond_both_ends_was_seen(diagonal_ground, waypoints, is_truncated):
    [defect] = Recording().add_frames(diagonal_ground, waypoints).pop_defects()
    assert defect.is_truncated is is_truncated


def test_uncertainties_include_scale_and_timing(diagonal_ground):
    exact, scaled, late = (
        Recording().add_frames(diagonal_ground, make_leg(1, 2), **sigmas).pop_defects()[0]
        for sigmas in ({}, {"scale_sigma": 0.3}, {"timing_sigma_m": 0.4})
    )

    def compute_added_sigma(defect, name):
        return np.sqrt(getattr(defect, name) ** 2 - getattr(exact, name) ** 2)

    assert compute_added_sigma(scaled, "length_sigma_m") == pytest.approx(0.3 * exact.length_m, rel=0.05)
    assert compute_added_sigma(scaled, "width_sigma_mm") == pytest.approx(0.3 * exact.width_mm, rel=0.05)
    assert compute_added_sigma(scaled, "position_sigma_m") == pytest.approx(0.3 * 2, rel=0.05)
    assert compute_added_sigma(late, "position_sigma_m") == pytest.approx(0.4)


def test_coverage_has_the_narrowest_measurable_crack_of_the_best_pass(diagonal_ground):
    recording = Recording().add_frames(diagonal_ground, [Waypoint(1, altitude_m=10)] * 3 + [Waypoint(1)] * 3)
    fine, coarse = recording.pop_coverage()
    assert (fine.min_crack_width_mm, coarse.min_crack_width_mm) == (8, 40)  # two pixels
    assert (fine.area_m2, coarse.area_m2) == pytest.approx((2.56 * 1.44, 24 * 2.56 * 1.44), rel=0.01)


def test_coverage_of_a_tilted_view_is_coarser_with_distance(diagonal_ground):
    coverage = Recording().add_frames(diagonal_ground, [Waypoint(0, tilt_deg=50)] * 3).pop_coverage()
    assert len({covered.min_crack_width_mm for covered in coverage}) >= 4
    assert coverage[0].polygon.bounds[2] < coverage[-1].polygon.bounds[0]
    footprint = WaypointView(0, Waypoint(0, tilt_deg=50), GROUND).footprint
    assert sum(covered.area_m2 for covered in coverage) == pytest.approx(footprint.area, rel=0.02)


@pytest.mark.parametrize("thin_width_m", [0.014, 0.007], ids=["measured", "unresolved"])
def test_worst_stretch_sets_the_severity_and_only_it_is_an_obstacle(thin_width_m):
    points = make_crack_points((-1, 0), (7, 0))
    parts = SyntheticGround((points, thin_width_m), (points[abs(points[:, 0] - 3) < 0.4], 0.1))

    def merge_boxes(detections):
        return make_detections(compute_mask_box(detections.mask), "longitudinal", detections.mask)

    ground = SimpleNamespace(render_frame=map_detections(parts.render_frame, merge_boxes))
    recording = Recording().add_frames(ground, make_leg(-1, 7)[::2])
    [defect], config, center_m = recording.pop_defects(), SurveyConfig(), np.array([3, 0, 0])

    assert (defect.severity, defect.stretch_width_mm) == ("high", pytest.approx(100, rel=0.15))
    hazard_xs = sample_hazard_points([defect], config, center_m)[:, 0]
    assert (hazard_xs.min(), hazard_xs.max()) == pytest.approx((2.6, 3.4), abs=0.12)
    grid = build_cost_grid([defect], config, center_m)
    columns, rows = (np.subtract([(3, 0), (6, 0)], grid.origin_m) / grid.resolution_m).astype(int).T
    assert grid.costs[rows, columns].tolist() == [90, 50]


@pytest.mark.parametrize(
    ("plane", "hazard_width_mm", "is_obstacle"),
    [(GROUND, 15, True), (GROUND, 75, False), (Plane((0, 1, 0), 0), 15, False)],
    ids=["wider than a wheel", "narrower than a wheel", "on a wall"],
)
def test_high_crack_is_an_obstacle_only_if_a_wheel_can_drop_in(diagonal_ground, plane, hazard_width_mm, is_obstacle):
    recording = Recording(severity_limits={"longitudinal": (1, 2)}, hazard_width_mm=hazard_width_mm)
    [defect] = recording.add_frames(diagonal_ground, make_leg(1, 2), plane).pop_defects()
    assert defect.severity == "high"
    assert bool(len(sample_hazard_points([defect], SurveyConfig(), np.zeros(3)))) is is_obstacle
