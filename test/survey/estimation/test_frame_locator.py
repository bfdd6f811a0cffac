import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from estimation_support import ReportedFlight, render_flight
from scipy.spatial.transform import Rotation
from survey_support import SimulatedSurvey, Waypoint

from crack_perception.imaging.weather import apply_weather
from crack_perception.survey.estimation.frame_locator import NO_EVIDENCE
from crack_perception.survey.store import SurveyStore, load_survey

SLOPE = Rotation.from_euler("y", 8, degrees=True)
WALL = Rotation.from_euler("x", 90, degrees=True)


@pytest.mark.parametrize(
    ("flight", "expected_source"),
    [
        (ReportedFlight(SLOPE, (0, 0, 1600), pose_noise=1), "parallax"),
        (ReportedFlight(WALL), "parallax"),
        (ReportedFlight(SLOPE, (0, 0, -3), sensor="range"), "range"),
        (ReportedFlight(WALL, (0, 5, 0), sensor="range"), "range"),
        (ReportedFlight(WALL, sensor="depth", lag_s=0.2), "depth"),
    ],
)
def test_surface_comes_from_the_best_evidence(flight, expected_source):
    mapper = flight.fly().mapper
    flight.assert_cracks_are_measured(mapper.defects.values(), expected_source)
    assert (mapper.metadata.skipped_frame_counts, mapper.metadata.warnings) == ({}, ())


def test_parallax_works_in_snow():
    flight = ReportedFlight(map_offset_m=(0, 0, -1.5))
    rng = np.random.default_rng(0)
    frames = [(apply_weather(image, "snow", rng), detections) for image, detections in render_flight(False)[:15]]
    view = flight.fly(frames=frames).mapper.last_view
    assert (view.scale_source, view.distance_m) == ("parallax", pytest.approx(2, rel=0.02))


def test_one_survey_holds_two_faces_of_a_pier():
    first_face = ReportedFlight(WALL)
    second_face = ReportedFlight(Rotation.from_euler("z", 90, degrees=True) * WALL, (8, 2, 0), start_s=20)
    defects = second_face.fly(first_face.fly()).mapper.defects.values()
    first_face.assert_cracks_are_measured([defect for defect in defects if defect.first_seen_s < 10], "parallax")
    assert [defect.plane.axes[2, 0] for defect in defects if defect.first_seen_s > 10][-1] == pytest.approx(1, abs=0.01)


def test_hover_without_a_sensor_claims_nothing(two_crack_ground, tmp_path):
    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store, surface_point=None)
        frame = two_crack_ground.render_frame(Waypoint(1).position, Waypoint(1).rotation)
        survey.fly_waypoints(lambda *_: frame, [Waypoint(1)] * 30)
        survey.mapper.save(is_final=True)
    stored = load_survey(tmp_path)
    assert (stored.defects, stored.coverage, survey.detection_ids) == ([], [], [[""]] * 30)
    assert stored.metadata.skipped_frame_counts == {NO_EVIDENCE: 30}


def test_parallax_is_not_extrapolated_across_a_blank_surface():
    frames = render_flight(False)
    blank_frames = [(np.full_like(image, 150), detections) for image, detections in frames[15:]]
    mapper = ReportedFlight().fly(frames=frames[:15] + blank_frames).mapper
    assert (len(mapper.defects), mapper.last_skip_reason) == (1, NO_EVIDENCE)


@pytest.mark.parametrize(("plane_z_m", "expected_warning_count"), [(-1.5, 0), (0, 1)])
def test_configured_plane_overrides_the_sensors_and_is_checked(plane_z_m, expected_warning_count):
    flight = ReportedFlight(map_offset_m=(0, 0, -1.5), sensor="depth")
    mapper = flight.fly(frames=render_flight(False)[:15], surface_point=(0, 0, plane_z_m)).mapper
    assert (mapper.last_view.scale_source, mapper.last_view.plane.offset_m) == ("configured", plane_z_m)
    assert len(mapper.metadata.warnings) == expected_warning_count


def test_named_range_topic_overrides_surface_point():
    flight = ReportedFlight(map_offset_m=(0, 0, -1.5), sensor="range")
    view = flight.fly(frames=render_flight(False)[:1], surface_point=(0, 0, 0), range_topic="/range").mapper.last_view
    assert (view.scale_source, view.distance_m) == ("range", pytest.approx(2))


def test_clock_reset_keeps_the_records_and_the_estimation():
    survey = ReportedFlight(start_s=100).fly()
    mapper = ReportedFlight(map_offset_m=(20, 0, -1)).fly(survey).mapper
    assert sum(defect.first_seen_s > 50 for defect in mapper.defects.values()) == 2
    assert mapper.last_view.distance_m == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(("sensor", "scale"), [("range", 0.2), ("depth", 3)])
def test_parallax_replaces_a_contradicted_sensor(sensor, scale):
    flight = ReportedFlight(sensor=sensor, sensor_scale=scale)
    mapper = flight.fly().mapper
    flight.assert_cracks_are_measured(mapper.defects.values(), "parallax")
    [warning] = mapper.metadata.warnings
    assert f"The {sensor} sensor" in warning
    assert list(map(float, re.findall(r"([\d.]+) m\b", warning))) == pytest.approx([2 * scale, 2], rel=0.05)


@pytest.mark.parametrize("mount_error_deg", [0, 30])
def test_late_refusal_removes_only_the_frames_after_the_fault(mount_error_deg):
    mount_error = Rotation.from_euler("z", mount_error_deg, degrees=True)
    valid_flight = ReportedFlight(mount_error=mount_error, sensor="depth")
    survey = valid_flight.fly()
    for start_s in (30, 60, 90):
        frozen_flight = replace(valid_flight, map_offset_m=(20, 0, 0), start_s=start_s, freeze_time_s=-2)
        mapper = frozen_flight.fly(survey).mapper
    assert "the images move while the poses do not" in mapper.metadata.warnings[0]
    valid_flight.assert_cracks_are_measured(mapper.defects.values(), "depth")
