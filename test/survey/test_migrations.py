"""Opens the survey that release 0.4.0 wrote in test/fixtures/survey_format_1."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import ROOT

from crack_perception.errors import SurveyError
from crack_perception.reporting.exports import export_survey
from crack_perception.survey.migrations import FORMAT_VERSION, read_format_version
from crack_perception.survey.store import SurveyStore, load_survey

FIXTURE_DIRECTORY = ROOT / "test/fixtures/survey_format_1"
FIXTURE_BYTES = (FIXTURE_DIRECTORY / "survey.db").read_bytes()


@pytest.fixture
def survey_directory(tmp_path):
    shutil.copyfile(FIXTURE_DIRECTORY / "survey.db", tmp_path / "survey.db")
    return tmp_path


def connect_database(directory):
    return closing(sqlite3.connect(directory / "survey.db"))


def read_expected_and_actual(survey_directory, filename):
    export_survey(survey_directory)
    return [(directory / filename).read_text() for directory in (FIXTURE_DIRECTORY / "expected", survey_directory)]


def test_format_1_csv_has_every_value_of_the_release_that_wrote_it(survey_directory):
    texts = read_expected_and_actual(survey_directory, "cracks.csv")
    expected_rows, actual_rows = (csv.DictReader(text.splitlines()) for text in texts)
    for expected, actual in zip(expected_rows, actual_rows, strict=True):
        assert actual.items() >= expected.items()


@pytest.mark.parametrize("filename", ["cracks.geojson", "coverage.geojson"])
def test_format_1_geojson_has_every_value_of_the_release_that_wrote_it(survey_directory, filename):
    texts = read_expected_and_actual(survey_directory, filename)
    for expected, actual in zip(*(json.loads(text)["features"] for text in texts), strict=True):
        assert actual["geometry"] == expected["geometry"]
        assert actual["properties"].items() >= expected["properties"].items()


def test_format_1_metadata_is_preserved(survey_directory):
    with connect_database(survey_directory) as connection:
        original = json.loads(connection.execute("SELECT json FROM flight").fetchone()[0])
    metadata = load_survey(survey_directory).metadata
    assert (metadata.detector_settings, metadata.survey_settings) == (original["detector"], original["settings"])
    assert (metadata.map_frame, metadata.start_s, metadata.end_s) == ("map", 1800000000.0, 1800000003.5)
    assert (metadata.expected_frame_count, metadata.located_frame_count) == (38, 34)
    assert metadata.skipped_frame_counts == original["unlocated_frames"]
    assert metadata.min_views == 3
    assert metadata.model_extra == {}


def test_format_1_records_keep_thumbnails_and_hazard_status(survey_directory):
    with connect_database(survey_directory) as connection:
        original_thumbnails = dict(connection.execute("SELECT id, jpeg FROM cracks"))
    survey = load_survey(survey_directory)
    assert survey.thumbnails == original_thumbnails
    assert [defect.class_name for defect in survey.defects if not defect.can_be_hazard] == ["repair"]
    assert [(defect.source_frames, defect.model_extra) for defect in survey.defects] == [((), {})] * 7


def test_reading_format_1_does_not_modify_the_file(survey_directory):
    survey_id = export_survey(survey_directory).metadata.id
    SurveyStore.open(survey_directory).close()
    assert (survey_directory / "survey.db").read_bytes() == FIXTURE_BYTES
    assert load_survey(survey_directory).metadata.id == survey_id
    assert (survey_directory / "report.html").read_text().count("data:image/jpeg") == 7


def test_first_save_migrates_format_1_in_place(survey_directory):
    original = load_survey(survey_directory)
    with closing(SurveyStore.open(survey_directory)) as store:
        store.save(original.metadata, {}, {})
    with connect_database(survey_directory) as connection:
        assert read_format_version(connection) == FORMAT_VERSION
    assert load_survey(survey_directory) == original


def test_failed_save_rolls_back_the_migration(survey_directory):
    original = load_survey(survey_directory)
    with connect_database(survey_directory) as connection:
        connection.execute("CREATE TRIGGER fail BEFORE DELETE ON cracks BEGIN SELECT RAISE(ABORT, 'disk full'); END")
    with closing(SurveyStore.open(survey_directory)) as store, pytest.raises(SurveyError, match="disk full"):
        store.save(original.metadata, {1: None}, {})
    with connect_database(survey_directory) as connection:
        assert read_format_version(connection) == 1
    assert load_survey(survey_directory) == original
