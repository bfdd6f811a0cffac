import numpy as np
import pytest
import torch

from crack_perception import Detector
from crack_perception.errors import BackendError
from crack_perception.inference.backends import openvino

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without a GPU")


def raise_error(_):
    raise RuntimeError("injected error")


def corrupt_scores(outputs):
    return outputs._replace(scores=outputs.scores * np.nan)


class ErrorInjector:
    """Wraps OpenVINO's runners, counts their builds, and passes their outputs through `inject` while it is set."""

    def __init__(self, monkeypatch):
        self.inject = None
        self.build_count = 0
        self._build_runner = openvino.build_runner
        monkeypatch.setattr(openvino, "build_runner", self.build_runner)

    def build_runner(self, spec):
        self.build_count += 1
        runner = self._build_runner(spec)
        return lambda *inputs: self.inject(runner(*inputs)) if self.inject else runner(*inputs)

    def fail_calls(self, detector, frame, inject, call_count):
        self.inject = inject
        for _ in range(call_count):
            with pytest.raises(BackendError, match=r"'openvino' failed: (injected error|.*NaN or Inf)"):
                detector(frame)
        self.inject = None


def test_auto_selects_openvino_without_a_gpu(road_detector):
    assert road_detector.backend == "openvino"


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_named_backend_raises_instead_of_falling_back(backend):
    with pytest.raises(BackendError, match=f"'{backend}' cannot run"):
        Detector(backend=backend)


def test_auto_backend_falls_back_after_build_error(monkeypatch, caplog):
    monkeypatch.setattr(openvino, "build_runner", raise_error)
    assert Detector().backend == "torch"
    assert "from back end 'openvino' to 'torch': injected error" in caplog.text


@pytest.mark.parametrize("inject", [raise_error, corrupt_scores])
def test_backend_reloads_after_inference_error(monkeypatch, cracked_frame, inject):
    injector = ErrorInjector(monkeypatch)
    detector = Detector()
    expected = detector(cracked_frame)
    for _ in range(2):  # a success resets the error count
        injector.fail_calls(detector, cracked_frame, inject, call_count=2)
        np.testing.assert_array_equal(detector(cracked_frame).boxes, expected.boxes)
    assert (detector.backend, injector.build_count) == ("openvino", 5)


@pytest.mark.parametrize(("backend", "expected_backend"), [("auto", "torch"), ("openvino", "openvino")])
def test_only_auto_falls_back_after_three_consecutive_errors(monkeypatch, cracked_frame, backend, expected_backend):
    injector = ErrorInjector(monkeypatch)
    detector = Detector(backend=backend)
    expected_label = detector(cracked_frame).labels[0]
    injector.fail_calls(detector, cracked_frame, raise_error, call_count=3)
    assert (detector(cracked_frame).labels[0], detector.backend) == (expected_label, expected_backend)
