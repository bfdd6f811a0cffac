import csv
import json
from contextlib import closing

import numpy as np
import pymap3d
import pytest
import shapely
from scipy.spatial.transform import Rotation
from survey_support import CAMERA_FRAME, ORIGIN, SimulatedSurvey, make_leg, relabel_detections

from crack_perception.geometry.georeference import Fix
from crack_perception.reporting.exports import export_survey
from crack_perception.reporting.table import build_row
from crack_perception.survey.store import SurveyStore

WAYPOINTS = make_leg(0, 4)


@pytest.fixture
def store(tmp_path):
    with closing(SurveyStore.create(tmp_path)) as store:
        yield store


def add_fix(survey, stamp_s, position):
    latitude, longitude, _ = pymap3d.enu2geodetic(*position, *ORIGIN)
    survey.localizer.add_fix(Fix(stamp_s, CAMERA_FRAME, latitude, longitude, 0.02))


def save_and_export(survey):
    survey.mapper.save(is_final=True)
    export_survey(survey.mapper.store.directory)


def read_csv_rows(directory):
    return list(csv.DictReader((directory / "cracks.csv").read_text("utf-8").splitlines()))


def read_features(path):
    return json.loads(path.read_text())["features"]


def read_enu_geometry(path):
    """Read a GeoJSON file, and convert it to metres east and north of ORIGIN."""
    geometry = shapely.from_geojson(path.read_text())
    assert not geometry.has_z
    return shapely.transform(
        geometry, lambda points: np.transpose(pymap3d.geodetic2enu(points[:, 1], points[:, 0], 0, *ORIGIN)[:2])
    )


def test_export_without_gps_has_map_coordinates_and_no_geojson(store, two_crack_ground, tmp_path):
    survey = SimulatedSurvey(store)
    survey.fly_waypoints(two_crack_ground.render_frame, WAYPOINTS)
    save_and_export(survey)

    assert {path.name for path in tmp_path.iterdir()} == {"survey.db", "cracks.csv", "report.html"}
    rows = read_csv_rows(tmp_path)
    values = [[float(row[column]) for column in ("x_m", "y_m", "resolution_mm")] for row in rows]
    np.testing.assert_allclose(values, [[1, 0, 4], [3, 0.3, 4]], atol=0.05)
    bearings_rad = np.radians([int(row["bearing_deg"]) for row in rows])
    np.testing.assert_allclose(np.sin(bearings_rad), [0, 1], atol=0.05)  # along y, then along x


def test_geojson_has_wgs84_geometry_and_the_csv_columns(store, two_crack_ground, tmp_path):
    survey = SimulatedSurvey(store)
    survey.fly_waypoints(two_crack_ground.render_frame, WAYPOINTS)
    for index, waypoint in enumerate(WAYPOINTS):
        add_fix(survey, index / 10, waypoint.position)
    save_and_export(survey)

    first_defect = read_enu_geometry(tmp_path / "cracks.geojson").geoms[0]
    np.testing.assert_allclose(first_defect.bounds, [1, -0.6, 1, 0.6], atol=0.04)
    # The first and last 0.4 m are in fewer than min_views frames.
    coverage = read_enu_geometry(tmp_path / "coverage.geojson")
    np.testing.assert_allclose(coverage.bounds, [-0.32, -1.28, 4.32, 1.28], atol=0.02)
    properties = read_features(tmp_path / "cracks.geojson")[0]["properties"]
    as_text = {column: "" if value is None else str(value) for column, value in properties.items()}
    assert as_text == read_csv_rows(tmp_path)[0]


def test_wall_coverage_is_a_line_and_a_vertical_crack_has_no_bearing(store, two_crack_ground, tmp_path):
    wall_from_ground = Rotation.from_euler("x", 90, degrees=True)
    survey = SimulatedSurvey(store, surface_normal=(0, -1, 0), surface_point=(0, 7, 0))
    for stamp_s, waypoint in enumerate(WAYPOINTS):
        position = wall_from_ground.apply(waypoint.position) + np.array([0, 7, 0])
        survey.add_pose(stamp_s, position, wall_from_ground * waypoint.rotation)
        add_fix(survey, stamp_s, position)
        survey.add_frame(stamp_s, *two_crack_ground.render_frame(waypoint.position, waypoint.rotation))
    save_and_export(survey)

    [coverage] = read_features(tmp_path / "coverage.geojson")
    assert coverage["geometry"]["type"] == "LineString"
    np.testing.assert_allclose(read_enu_geometry(tmp_path / "coverage.geojson").bounds, [-0.32, 7, 4.32, 7], atol=0.02)
    assert coverage["properties"]["max_z_m"] == pytest.approx(1.28, abs=0.02)
    assert [row["bearing_deg"] for row in read_csv_rows(tmp_path)] == ["", "90"]


def test_class_name_is_escaped_in_csv_and_html(store, two_crack_ground, tmp_path):
    class_name = '=1+1,"<script>é'
    survey = SimulatedSurvey(store, classes=[class_name])
    survey.fly_waypoints(relabel_detections(two_crack_ground.render_frame, class_name), make_leg(0, 2))
    save_and_export(survey)

    assert read_csv_rows(tmp_path)[0]["type"] == f"'{class_name}"
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;é" in report
    assert report.count("<script>") == 1


def read_output_heads(directory):
    """Return what comes before the results in each output file."""
    report = (directory / "report.html").read_text("utf-8")
    return [
        report[report.index("<body>") : report.index('class="summary"')],
        next(csv.reader((directory / "cracks.csv").read_text("utf-8").splitlines()))[0],
        *(path.read_text().partition('"features"')[0] for path in directory.glob("*.geojson")),
    ]


@pytest.mark.parametrize(
    ("changes", "expected_warning"),
    [
        ({}, None),
        ({"is_recording_truncated": True}, "cut short"),
        ({"expected_frame_count": 30}, "frames are missing"),
        ({"skipped_frame_counts": {"no surface evidence": 90}}, "no surface evidence"),
        ({"warnings": ("The mount is wrong.",)}, "The mount is wrong."),
    ],
)
def test_incomplete_survey_says_so_at_the_top_of_every_output(
    store, two_crack_ground, tmp_path, changes, expected_warning
):
    survey = SimulatedSurvey(store)
    survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 1.2))
    add_fix(survey, 0, WAYPOINTS[0].position)
    survey.mapper.save(is_final=True)
    store.save(survey.mapper.metadata.model_copy(update=changes), {}, {})
    export_survey(tmp_path)

    heads = read_output_heads(tmp_path)
    assert ["warning" in head.lower() for head in heads] == [bool(expected_warning)] * 4
    assert all(expected_warning in head for head in heads if expected_warning)
    assert [row["type"] for row in read_csv_rows(tmp_path)] == ["transverse"]


def test_survey_without_located_frames_never_reads_as_clean(store, tmp_path):
    save_and_export(SimulatedSurvey(store))
    assert ["Nothing counts as inspected" in head for head in read_output_heads(tmp_path)] == [True, True]
    assert read_csv_rows(tmp_path) == []
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "No defect was found" not in report
    assert '<b id="total">0</b>' not in report


@pytest.mark.parametrize("part_count", [1, 5000])
def test_long_geometry_fits_in_a_spreadsheet_cell(two_crack_ground, part_count):
    [defect] = SimulatedSurvey().fly_waypoints(two_crack_ground.render_frame, make_leg(0, 1.2))
    xs = np.linspace(500_000, 501_000, 20_000)
    points = np.column_stack([xs, 5_000_000 + 0.1 * np.sin(xs) + 0.01 * np.sin(40 * xs), np.full(len(xs), 1600.123)])
    geometry = shapely.multilinestrings(np.split(points, part_count))
    map_wkt = build_row(defect.model_copy(update={"geometry": geometry}), None)["map_wkt"]
    assert 10_000 < len(map_wkt) <= 32_767
    assert shapely.from_wkt(map_wkt).hausdorff_distance(geometry) < (0.15 if part_count == 1 else 100)
