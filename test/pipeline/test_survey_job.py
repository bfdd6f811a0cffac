import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from survey_support import START_NS, write_bag

from crack_perception.errors import BagError
from crack_perception.inference.config import DetectorConfig
from crack_perception.pipeline.survey_job import SurveyJob, run_survey
from crack_perception.survey.store import load_survey

IMAGE_TOPIC = "/cam/image/compressed"


def make_job(directory, messages):
    return SurveyJob(write_bag(directory / "bag", messages), directory / "out", DetectorConfig(model="surface"))


def corrupt_images(messages, end_time_ns):
    for log_time_ns, topic, message in messages:
        is_corrupt = topic == IMAGE_TOPIC and log_time_ns < end_time_ns
        yield log_time_ns, topic, replace(message, data=np.zeros(9, np.uint8)) if is_corrupt else message


def test_job_runs_in_another_process_and_prints_nothing(recorded_messages, tmp_path, capfd):
    job = make_job(tmp_path, recorded_messages)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(run_survey, job).result()
    assert (result.defect_count, result.statistics.processed_count) == (2, 21)
    assert (result.directory / "report.html").exists()
    assert capfd.readouterr().out == ""


def test_defects_reference_their_source_frames(recorded_messages, tmp_path):
    job = make_job(tmp_path, recorded_messages)
    survey = load_survey(run_survey(job).directory)
    references = [frame.reference for defect in survey.defects for frame in defect.source_frames]
    assert {(reference.source, reference.topic) for reference in references} == {(str(job.recording_path), IMAGE_TOPIC)}
    for reference in references:
        assert reference.stamp_ns == START_NS + reference.index * 10**8


def test_malformed_frames_are_counted_and_skipped(recorded_messages, tmp_path):
    result = run_survey(make_job(tmp_path, corrupt_images(recorded_messages, START_NS + 2 * 10**8)))
    assert (result.statistics.malformed_count, result.statistics.processed_count) == (2, 19)


def test_bag_with_only_malformed_frames_is_an_error(recorded_messages, tmp_path):
    with pytest.raises(BagError, match=f"none of the 21 frames on {IMAGE_TOPIC}"):
        run_survey(make_job(tmp_path, corrupt_images(recorded_messages, 2 * START_NS)))
