from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from support import make_pavement
from survey_support import (
    CAMERA,
    GSD_M,
    IMAGE_SIZE,
    SimulatedSurvey,
    SyntheticGround,
    Waypoint,
    compute_mask_box,
    make_crack_points,
    make_detections,
    make_leg,
    map_detections,
    relabel_detections,
)


@pytest.fixture
def survey():
    return SimulatedSurvey()


@pytest.fixture(scope="module")
def empty_ground():
    return SyntheticGround()


def make_single_detection(mask):
    return make_detections(compute_mask_box(mask), "longitudinal", mask)


@pytest.mark.parametrize("tilt_deg", [0, 35])
def test_each_crack_has_one_record_across_passes_and_headings(survey, two_crack_ground, tilt_deg):
    outbound = make_leg(-2, 4, tilt_deg=tilt_deg)
    inbound = make_leg(5, -1, y_m=0.2, yaw_deg=180, tilt_deg=tilt_deg)
    sideways = make_leg(-1, 4, yaw_deg=90)

    defects = survey.fly_waypoints(two_crack_ground.render_frame, outbound + inbound + sideways)

    assert set().union(*survey.detection_ids) == {str(defect.id) for defect in defects}
    for defect, (points, width_m) in zip(defects, two_crack_ground.cracks, strict=True):
        expected_line = shapely.LineString(points)
        assert defect.geometry.hausdorff_distance(expected_line) < 0.04
        assert (defect.length_m, defect.width_mm) == pytest.approx((expected_line.length, 1000 * width_m), rel=0.15)


def test_crack_longer_than_the_footprint_has_its_full_length(survey):
    points = make_crack_points((0, 0), (6, 0.5))
    [defect] = survey.fly_waypoints(SyntheticGround((points, 0.014)).render_frame, make_leg(-1, 7))
    assert defect.length_m == pytest.approx(shapely.LineString(points).length, rel=0.05)


def test_tracks_of_one_crack_merge_under_the_older_id(survey):
    ground = SyntheticGround((make_crack_points((0, 0), (5, 0)), 0.014))
    older, _ = survey.fly_waypoints(ground.render_frame, make_leg(-0.4, 0.6) + make_leg(4.4, 5.4))
    [merged] = survey.fly_waypoints(ground.render_frame, make_leg(5, 0), start_s=5)
    assert (merged.id, merged.length_m) == (older.id, pytest.approx(5.1, rel=0.05))


def test_drift_between_passes_creates_no_duplicate(survey, two_crack_ground):
    waypoints = make_leg(-1, 6) + make_leg(6, -1, yaw_deg=180, position_error_m=(0.24, 0.18))
    defects = survey.fly_waypoints(two_crack_ground.render_frame, waypoints)
    assert [defect.length_m for defect in defects] == pytest.approx([1.22, 0.82], rel=0.1)
    assert [defect.position_std_m for defect in defects] == pytest.approx([0.15, 0.15], abs=0.04)


def test_area_is_reidentified_after_drift_at_its_mean_position(survey):
    frame = make_pavement(*IMAGE_SIZE), make_detections([295, 155, 345, 205], "pothole")  # 0.2 m wide, at the nadir
    survey.fly_waypoints(lambda *_: frame, [Waypoint(0)] * 4)
    [defect] = survey.fly_waypoints(lambda *_: frame, [Waypoint(0, position_error_m=(0.4, 0))] * 4, start_s=10)
    assert (defect.view_count, defect.geometry.centroid.x) == (8, pytest.approx(0.2, abs=0.01))


@pytest.mark.parametrize(
    "neighbor_endpoints", [((1.15, -0.6), (1.15, 0.6)), ((0.5, 0), (1.5, 0.1))], ids=["parallel", "crossing"]
)
def test_neighboring_cracks_are_separate_records(survey, neighbor_endpoints):
    lines = make_crack_points((1, -0.6), (1, 0.6)), make_crack_points(*neighbor_endpoints, seed=1)
    ground = SyntheticGround(*((points, 0.014) for points in lines))
    defects = survey.fly_waypoints(ground.render_frame, make_leg(-1, 4) + make_leg(4, -1, yaw_deg=180))
    expected_lengths_m = sorted(shapely.LineString(points).length for points in lines)
    assert sorted(defect.length_m for defect in defects) == pytest.approx(expected_lengths_m, rel=0.12)


def test_track_below_min_views_is_not_confirmed_across_passes(survey, two_crack_ground, empty_ground):
    for start_s in range(4):
        survey.fly_waypoints(two_crack_ground.render_frame, [Waypoint(1)], start_s)
        assert len(survey.detection_ids[-1]) == 1
        assert survey.fly_waypoints(empty_ground.render_frame, [Waypoint(1)] * 8, start_s + 0.1) == []


def test_truncated_area_is_deleted_when_full_views_miss_it(survey, empty_ground):
    frame = make_pavement(*IMAGE_SIZE), make_detections([200, 0, 260, 50], "pothole")
    assert len(survey.fly_waypoints(lambda *_: frame, [Waypoint(0)] * 4)) == 1
    assert survey.fly_waypoints(empty_ground.render_frame, [Waypoint(0.5)] * 5, start_s=0.4) == []


def test_registration_error_does_not_accumulate_along_a_long_crack(survey):
    xs = np.arange(-3, 45, 0.05)
    ys = np.random.default_rng(2).normal(0, 0.009, len(xs)) + 0.1 * np.sin(3 * xs + np.sin(xs))
    background = make_pavement(*IMAGE_SIZE)

    def render_frame(position, _):
        forward_m = xs - position[0]
        pixels = CAMERA.principal_point_px - np.column_stack([ys, forward_m])[abs(forward_m) < 1] / GSD_M
        mask = cv2.polylines(np.zeros(IMAGE_SIZE[::-1], np.uint8), [np.int32(16 * pixels)], False, 255, 4, shift=4)
        return np.where(mask[..., None], np.uint8(60), background), make_single_detection(mask)

    waypoints = [Waypoint(x_m) for x_m in np.arange(0, 40, 0.3)]
    [after_one_pass] = survey.fly_waypoints(render_frame, waypoints)
    [after_two_passes] = survey.fly_waypoints(render_frame, waypoints, start_s=100)

    actual_xs, actual_ys = shapely.get_coordinates(after_two_passes.geometry).T
    assert abs(actual_ys - np.interp(actual_xs, xs, ys)).max() < 0.04
    assert after_one_pass.length_m > 40
    assert after_two_passes.length_m == pytest.approx(after_one_pass.length_m, rel=0.02)


def test_straight_crack_seen_from_two_lanes_keeps_its_extent(survey):
    ground = SyntheticGround((make_crack_points((2, -1.8), (2, 1.8)), 0.02))
    survey.fly_waypoints(ground.render_frame, make_leg(1, 3, y_m=-1))
    [defect] = survey.fly_waypoints(ground.render_frame, make_leg(3, 1, y_m=1, yaw_deg=180), start_s=20)
    _, min_y_m, _, max_y_m = defect.geometry.bounds
    assert (min_y_m, max_y_m) == pytest.approx((-1.8, 1.8), abs=0.05)


@pytest.mark.parametrize("drift_m", [0.28, -0.28])
def test_drift_does_not_associate_a_crack_with_its_parallel_neighbor(survey, drift_m):
    wide_crack = make_crack_points((1, 0), (3, 0)), 0.03
    thin_crack = make_crack_points((1, 0.3), (3, 0.3), seed=1), 0.014
    ground = SyntheticGround(wide_crack, thin_crack)
    survey.fly_waypoints(ground.render_frame, make_leg(0, 4))
    inbound = make_leg(4, 0, yaw_deg=180, position_error_m=(0, drift_m))
    defects = survey.fly_waypoints(ground.render_frame, inbound, start_s=20)
    assert sorted(defect.width_mm for defect in defects) == pytest.approx([14, 30], rel=0.15)


def test_severity_is_that_of_the_widest_branch(survey):
    wide_crack = make_crack_points((2, -0.5), (2, 0.5)), 0.09
    thin_crack = make_crack_points((0.5, 0), (3.5, 0), seed=1), 0.014
    ground = SyntheticGround(wide_crack, thin_crack)
    render_frame = map_detections(ground.render_frame, lambda detections: make_single_detection(detections.mask))
    [defect] = survey.fly_waypoints(render_frame, make_leg(0, 4))
    assert (defect.stretch_width_mm, defect.severity) == (pytest.approx(90, rel=0.15), "high")
    assert defect.width_mm < 45


def test_partial_detections_during_a_hover_do_not_shorten_a_crack(survey, two_crack_ground):
    def keep_left_part(detections):
        return make_single_detection(detections.mask * (np.arange(IMAGE_SIZE[0]) < 260))

    before, _ = survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))
    render_frame = map_detections(two_crack_ground.render_frame, keep_left_part)
    after, _ = survey.fly_waypoints(render_frame, [Waypoint(1)] * 30, start_s=10)
    assert after.view_count == before.view_count + 30
    assert after.length_m == pytest.approx(before.length_m, rel=0.03)


def test_landing_with_an_altitude_error_preserves_the_measurements(survey):
    ground = SyntheticGround((make_crack_points((2, -0.5), (2, 0.5)), 0.014))

    def render_frame(position, rotation):
        return ground.render_frame(np.add(position, (0, 0, 0.15)), rotation)

    [before] = survey.fly_waypoints(render_frame, make_leg(0, 4))
    landing = [Waypoint(2, altitude_m=altitude_m) for altitude_m in [*np.linspace(2, 0.02, 40), *[0.02] * 10]]
    [after] = survey.fly_waypoints(render_frame, landing, start_s=10)
    assert (after.length_m, after.width_mm) == pytest.approx((before.length_m, before.width_mm), rel=0.15)
    assert "min_distance_m" in survey.mapper.last_skip_reason


@pytest.mark.parametrize(("wrong_label", "width_m"), [("pothole", 0.4), ("transverse", 0.09)])
def test_class_with_most_views_replaces_a_conflicting_record(survey, wrong_label, width_m):
    render_frame = SyntheticGround((make_crack_points((2, -0.4), (2, 0.4)), width_m)).render_frame
    [defect] = survey.fly_waypoints(relabel_detections(render_frame, wrong_label), [Waypoint(2)] * 3)
    assert (defect.class_name, defect.severity) == (wrong_label, "high")
    [defect] = survey.fly_waypoints(relabel_detections(render_frame, "repair"), [Waypoint(2)] * 8, start_s=0.3)
    assert (defect.class_name, defect.severity) == ("repair", "ungraded")


@pytest.mark.parametrize(("pothole_view_count", "expected_classes"), [(3, []), (8, ["pothole"])])
def test_area_on_a_crack_needs_half_as_many_views(survey, two_crack_ground, pothole_view_count, expected_classes):
    hover = Waypoint(1)
    image, crack = two_crack_ground.render_frame(hover.position, hover.rotation)
    boxes = np.vstack([crack.boxes, np.float32([[290, 150, 350, 210]])])
    both = replace(crack, boxes=boxes, scores=np.float32([0.8, 0.8]), labels=[*crack.labels, "pothole"])
    survey.fly_waypoints(lambda *_: (image, both), [hover] * pothole_view_count)
    defects = survey.fly_waypoints(lambda *_: (image, crack), [hover] * (10 - pothole_view_count), start_s=0.9)
    assert sorted(defect.class_name for defect in defects) == [*expected_classes, "transverse"]


def test_track_is_reidentified_after_it_has_left_memory(survey, two_crack_ground):
    [before] = survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0.6, 1.4))
    distant_frame = two_crack_ground.render_frame(Waypoint(50).position, Waypoint(50).rotation)
    survey.fly_waypoints(lambda *_: distant_frame, [Waypoint(50)] * 60, start_s=1)
    inbound = make_leg(1.4, 0.6, position_error_m=(0.2, 0))
    [after] = survey.fly_waypoints(two_crack_ground.render_frame, inbound, start_s=10)
    assert (after.id, after.view_count) == (before.id, 10)
