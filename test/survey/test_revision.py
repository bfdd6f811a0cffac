from contextlib import closing

import pytest
import shapely
from estimation_support import ReportedFlight, compute_true_pose, render_flight
from survey_support import SimulatedSurvey

from crack_perception.survey import revision
from crack_perception.survey.store import SurveyStore, load_survey

LATE_FLIGHT = ReportedFlight(lag_s=0.4)


def fly_and_save_each_frame(directory, flight):
    with closing(SurveyStore.create(directory)) as store:
        survey = SimulatedSurvey(store, surface_point=None)
        add_frame = survey.add_frame
        survey.add_frame = lambda *arguments: (add_frame(*arguments), survey.mapper.save())
        flight.fly(survey)
    return survey


def test_early_records_and_coverage_are_replaced_and_keep_their_ids(tmp_path):
    survey = fly_and_save_each_frame(tmp_path, LATE_FLIGHT)
    stored = load_survey(tmp_path)
    LATE_FLIGHT.assert_cracks_are_measured(stored.defects, "parallax")
    published_ids = [defect_id for frame_ids in survey.detection_ids for defect_id in frame_ids if defect_id]
    assert [published_ids[0], published_ids[-1]] == [str(defect.id) for defect in stored.defects]
    min_x_m = shapely.union_all([patch.geometry for patch in stored.coverage]).bounds[0]
    assert min_x_m == pytest.approx(-0.5, abs=0.15)  # the rear edge of the third frame
    assert stored.metadata.located_frame_count == len(render_flight(False))


def test_full_journal_leaves_early_records_with_their_uncertainty(monkeypatch):
    monkeypatch.setattr(revision, "_MAX_JOURNAL_FRAMES", 10)
    mapper = ReportedFlight(lag_s=0.15).fly().mapper
    early_defect = min(mapper.defects.values(), key=lambda defect: defect.first_seen_s)
    assert 0.1 < early_defect.geometry.centroid.x - 0.2 < 2 * early_defect.position_sigma_m
    [warning] = mapper.metadata.warnings
    assert "frames could not be revised" in warning


def test_stationary_frames_do_not_fill_the_journal(monkeypatch):
    monkeypatch.setattr(revision, "_MAX_JOURNAL_FRAMES", 100)
    survey = SimulatedSurvey(surface_point=None)
    image, detections = render_flight(False)[25]
    for index in range(120):
        survey.add_pose(index / 30, *compute_true_pose(2.5))
        survey.add_frame(index / 30, image, detections)
    flight = ReportedFlight(lag_s=0.4, start_s=30)
    mapper = flight.fly(survey).mapper
    flight.assert_cracks_are_measured(mapper.defects.values(), "parallax")
    assert mapper.metadata.warnings == ()
    assert mapper.metadata.located_frame_count + mapper.metadata.skipped_frame_count == 120 + len(render_flight(False))


def test_revision_terminates_at_the_minimum_rate_without_a_time_budget(monkeypatch):
    survey = SimulatedSurvey(surface_point=None)
    add_frame, add_draft_frame = survey.add_frame, revision.SurveyDraft.add_frame
    drafts, revised_frame_counts = [], []

    def record_draft(draft, *arguments):
        drafts.append(draft)
        return add_draft_frame(draft, *arguments)

    def add_live_frame(*arguments):
        add_frame(*arguments)
        start_count = len(drafts)
        survey.mapper.update_estimates(time_budget_s=0)
        revised_frame_counts.append(len(drafts) - start_count)

    monkeypatch.setattr(revision.SurveyDraft, "add_frame", record_draft)
    monkeypatch.setattr(revision, "_MIN_PARALLAX_SAMPLES", 3)
    survey.add_frame = add_live_frame
    ReportedFlight().fly(survey, frames=render_flight(False)[:30])
    assert (max(revised_frame_counts), revised_frame_counts[-1]) == (2, 0)


def test_survey_is_saved_before_the_final_revision_without_claiming_its_corrections(monkeypatch, tmp_path):
    def raise_interrupt(_):
        raise InterruptedError

    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store, surface_point=None)
        with monkeypatch.context() as patch:
            patch.setattr(revision.SurveyReviser, "complete_revision", raise_interrupt)
            with pytest.raises(InterruptedError):
                LATE_FLIGHT.fly(survey, frames=render_flight(False)[:25])
        stored = load_survey(tmp_path)
        assert stored.defects
        assert (stored.metadata.corrections, stored.metadata.warnings) == ((), (revision.PENDING_REVISION_WARNING,))
        survey.mapper.save(is_final=True)
    metadata = load_survey(tmp_path).metadata
    assert (len(metadata.corrections), metadata.warnings) == (1, ())
