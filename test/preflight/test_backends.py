import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from crack_perception.inference.config import DetectorConfig
from crack_perception.inference.detector import Detections
from crack_perception.preflight import system
from crack_perception.preflight.backends import Measurement, assess_measurement
from crack_perception.preflight.cases import InferenceCase, generate_frames, list_cases
from crack_perception.preflight.checklist import run_checks
from crack_perception.preflight.results import Status
from crack_perception.preflight.worker import WorkerError, WorkerProcess

CASE = InferenceCase(DetectorConfig("road-fast", input_size=320))
ONE_BOX = Measurement([Detections(np.array([[0.0, 0, 50, 50]]), np.array([0.9]), ["crack"])], 0.1, latency_ms=50)
NO_BOXES = replace(ONE_BOX, detections=[Detections(np.zeros((0, 4)), np.zeros(0), [])])


@pytest.mark.parametrize(
    ("measurement", "reference", "min_rate_hz", "expected_status"),
    [
        (ONE_BOX, ONE_BOX, None, Status.OK),
        (ONE_BOX, ONE_BOX, 19, Status.OK),
        (ONE_BOX, ONE_BOX, 21, Status.FAIL),
        (NO_BOXES, ONE_BOX, None, Status.FAIL),
        (NO_BOXES, NO_BOXES, None, Status.WARN),
    ],
)
def test_measurement_must_match_reference_and_min_rate(measurement, reference, min_rate_hz, expected_status):
    result = assess_measurement(CASE, "cuda", measurement, reference, min_rate_hz)
    assert result.status is expected_status
    assert bool(result.remedy) == (expected_status is not Status.OK)


def test_cases_cover_each_set_of_heads_that_the_model_has():
    assert [str(case) for case in list_cases(DetectorConfig("pcdetr", tile=True))] == ["pcdetr, boxes, tiled"]
    heads = [(case.mask, case.restored) for case in list_cases(DetectorConfig("road"))]
    assert heads == [(False, False), (True, False), (True, True)]


def test_worker_restarts_after_a_crash():
    with closing(WorkerProcess()) as worker:
        first_pid = worker.run(os.getpid)
        with pytest.raises(WorkerError, match="crashed"):
            worker.run(os._exit, 1)
        assert worker.run(os.getpid) not in (first_pid, os.getpid())


def test_gpu_that_torch_cannot_use_fails_although_cpu_backends_pass(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(system, "has_nvidia_hardware", lambda: True)
    results = run_checks([CASE], generate_frames((640, 360)), with_ros=False)
    statuses = {result.subject: result.status for result in results}
    assert statuses["GPU"] is Status.FAIL
    assert statuses[f"cuda [{CASE}]"] is Status.FAIL
    assert statuses[f"torch [{CASE}]"] is Status.OK
