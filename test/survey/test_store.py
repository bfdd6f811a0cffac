import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from survey_support import SimulatedSurvey, make_leg

from crack_perception.errors import SurveyError
from crack_perception.survey.migrations import FORMAT_VERSION
from crack_perception.survey.store import DefectEntry, SurveyStore, load_survey


@pytest.fixture
def survey(two_crack_ground, tmp_path):
    """A survey of two cracks, still open in `tmp_path`."""
    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store)
        survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))
        yield survey


def execute_sql(directory, statement):
    with closing(sqlite3.connect(directory / "survey.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_saved_survey_loads_unchanged(survey, tmp_path):
    stored = load_survey(tmp_path)
    assert stored.metadata == survey.mapper.metadata
    assert {defect.id: defect for defect in stored.defects} == survey.mapper.defects
    assert stored.thumbnails.keys() == {1, 2}


def test_each_survey_has_its_own_constant_id(survey, tmp_path):
    survey_id = load_survey(tmp_path).metadata.id
    survey.mapper.save(is_final=True)
    assert load_survey(tmp_path).metadata.id == survey_id
    assert SimulatedSurvey().mapper.metadata.id != survey_id


def test_create_uses_a_subdirectory_when_a_survey_exists(survey, tmp_path):
    original_bytes = (tmp_path / "survey.db").read_bytes()
    for expected_name in ("survey-2", "survey-3"):
        with closing(SurveyStore.create(tmp_path)) as store:
            assert store.directory == tmp_path / expected_name
    assert (tmp_path / "survey.db").read_bytes() == original_bytes


def test_reopened_survey_updates_and_deletes_records(survey, tmp_path):
    original = load_survey(tmp_path)
    first, second = original.defects
    regraded = first.model_copy(update={"severity": "high"})
    with closing(SurveyStore.open(tmp_path)) as store:
        store.save(original.metadata, {first.id: DefectEntry(regraded, b"jpeg"), second.id: None}, {})

    updated = load_survey(tmp_path)
    assert (updated.defects, updated.thumbnails) == ([regraded], {first.id: b"jpeg"})
    assert (updated.metadata, updated.coverage) == (original.metadata, original.coverage)


def test_mapper_rejects_a_reopened_survey(survey, tmp_path):
    with closing(SurveyStore.open(tmp_path)) as store, pytest.raises(SurveyError, match="already holds a survey"):
        SimulatedSurvey(store)


def test_unknown_fields_and_settings_are_loaded_and_written_back(survey, tmp_path):
    execute_sql(tmp_path, "UPDATE flight SET json = json_set(json, '$.site', 'A1', '$.survey_settings.added', 5)")
    execute_sql(tmp_path, "UPDATE cracks SET json = json_set(json, '$.depth_mm', 7, '$.plane.error_m', 0.1)")
    stored = load_survey(tmp_path)
    with closing(SurveyStore.open(tmp_path)) as store:
        store.save(stored.metadata, {defect.id: DefectEntry(defect, b"") for defect in stored.defects}, {})

    metadata_query = "SELECT json_extract(json, '$.site'), json_extract(json, '$.survey_settings.added') FROM flight"
    assert execute_sql(tmp_path, metadata_query) == [("A1", 5)]
    defect_query = "SELECT json_extract(json, '$.depth_mm') FROM cracks"
    assert execute_sql(tmp_path, defect_query) == [(7,)] * 2


def test_source_frame_fields_keep_their_stored_names(survey, tmp_path):
    """The format 1 fixture pins the other names. It has no source frames."""
    [[source_frame_json]] = execute_sql(tmp_path, "SELECT json_extract(json, '$.source_frames[0]') FROM cracks LIMIT 1")
    source_frame = json.loads(source_frame_json)
    assert source_frame.keys() >= {"reference", "box_xyxy"}
    assert source_frame["reference"].keys() >= {"source", "topic", "stamp_ns", "index"}


def test_changes_from_a_failed_save_are_written_by_the_next(survey, two_crack_ground, tmp_path):
    original_view_count = load_survey(tmp_path).defects[0].view_count
    execute_sql(tmp_path, "ALTER TABLE coverage RENAME TO unavailable")  # the last statement of a save fails
    with pytest.raises(SurveyError, match="cannot be written"):
        survey.fly_waypoints(two_crack_ground.render_frame, make_leg(4, 0, y_m=0.2), start_s=5)
    execute_sql(tmp_path, "ALTER TABLE unavailable RENAME TO coverage")
    assert load_survey(tmp_path).defects[0].view_count == original_view_count

    survey.mapper.save()
    assert load_survey(tmp_path).defects[0].view_count > original_view_count


def test_crash_during_a_save_leaves_the_previous_save(survey, tmp_path, tmp_path_factory):
    crashed_directory = tmp_path_factory.mktemp("crashed")
    with closing(sqlite3.connect(tmp_path / "survey.db")) as connection:
        connection.execute("PRAGMA cache_size = 1")  # writes uncommitted pages to the file
        connection.execute("UPDATE cracks SET json = 'partial', jpeg = zeroblob(1000000)")
        for name in ("survey.db", "survey.db-journal"):
            shutil.copy(tmp_path / name, crashed_directory)
    assert (crashed_directory / "survey.db").stat().st_size > 1000000
    assert load_survey(crashed_directory) == load_survey(tmp_path)


@pytest.mark.parametrize("open_survey", [load_survey, SurveyStore.open])
@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", f"has format {FORMAT_VERSION + 1}"),
        ("PRAGMA user_version = 0", "is not a survey"),
        ("PRAGMA user_version = 1", "damaged"),
        ("UPDATE cracks SET json = json_remove(json, '$.severity')", "damaged.*severity"),
        ("DELETE FROM flight", "damaged"),
    ],
)
def test_newer_or_damaged_survey_is_rejected(survey, tmp_path, open_survey, statement, expected_message):
    execute_sql(tmp_path, statement)
    with pytest.raises(SurveyError, match=expected_message):
        open_survey(tmp_path)


@pytest.mark.parametrize("open_survey", [load_survey, SurveyStore.open])
def test_missing_or_foreign_file_is_rejected(tmp_path, open_survey):
    with pytest.raises(SurveyError, match=r"contains no survey\.db"):
        open_survey(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "survey.db").write_text("not a database")
    with pytest.raises(SurveyError, match="damaged"):
        open_survey(tmp_path)
