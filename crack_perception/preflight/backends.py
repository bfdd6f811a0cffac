"""Build each back end, compare it with the reference, and time it."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from crack_perception.arrays import ImageU8
from crack_perception.inference.detector import Detections, Detector
from crack_perception.preflight.agreement import compute_output_errors
from crack_perception.preflight.cases import InferenceCase
from crack_perception.preflight.results import CheckResult, Status
from crack_perception.preflight.worker import WorkerError, WorkerProcess

REFERENCE_BACKEND = "torch"
_CONFIDENCE_FACTOR = 0.5  # of the model's threshold, so that there are more boxes to compare
_TIMING_DURATION_S = 1.0
_FAILURE_REMEDIES = {
    "tensorrt": "install the torch-tensorrt release that matches torch and TensorRT, or check and fly with `cuda`",
    "cuda": "install a CUDA build of torch that supports this GPU, and stop other processes that use its memory",
    "openvino": "pip install --upgrade openvino, and delete the cache directory",
    "torch": "pip install -r requirements-flight.txt; `pcdetr` also needs the network on its first run",
}
_LATENCY_REMEDY = "use --model road-fast, a smaller --input-size or no tiles; on a Jetson, raise `nvpmodel`'s mode"


@dataclass(frozen=True)
class Measurement:
    detections: list[Detections]  # one for each frame
    confidence: float
    latency_ms: float  # the median, from a frame to its detections


def find_unavailable_backends(has_gpu: bool) -> dict[str, CheckResult]:
    """Return the reason for each back end whose hardware or library is absent."""
    unavailable = {}
    if not has_gpu:
        unavailable = {name: CheckResult(Status.SKIP, name, "needs an NVIDIA GPU") for name in ("tensorrt", "cuda")}
    elif not find_spec("torch_tensorrt"):
        unavailable["tensorrt"] = CheckResult(Status.SKIP, "tensorrt", "torch-tensorrt is not installed")
    if not find_spec("openvino"):
        status, remedy = (Status.SKIP, "") if has_gpu else (Status.WARN, "pip install openvino; `torch` is much slower")
        unavailable["openvino"] = CheckResult(status, "openvino", "openvino is not installed", remedy)
    return unavailable


def check_backends(
    worker: WorkerProcess,
    case: InferenceCase,
    backends: Sequence[str],
    frames: Sequence[ImageU8],
    min_rate_hz: float | None = None,
) -> Iterator[CheckResult]:
    """Yield one result for each of `backends`. The first is the one that would fly, so `min_rate_hz` applies to it."""
    try:
        reference = worker.run(measure_backend, case, REFERENCE_BACKEND, frames)
    except WorkerError as error:
        yield CheckResult(Status.FAIL, f"reference [{case}]", str(error), _FAILURE_REMEDIES[REFERENCE_BACKEND])
        return
    for backend in backends:
        try:
            is_reference = backend == REFERENCE_BACKEND
            measurement = reference if is_reference else worker.run(measure_backend, case, backend, frames)
        except WorkerError as error:
            yield CheckResult(Status.FAIL, f"{backend} [{case}]", str(error), _FAILURE_REMEDIES[backend])
        else:
            yield assess_measurement(case, backend, measurement, reference, min_rate_hz)
        min_rate_hz = None


def measure_backend(case: InferenceCase, backend: str, frames: Sequence[ImageU8]) -> Measurement:
    """Build the case's graphs, detect in every frame, and time repeated calls at the model's own threshold."""
    detector = Detector.from_config(replace(case.config, backend=backend))
    default_confidence = detector.confidence
    detector.confidence = comparison_confidence = _CONFIDENCE_FACTOR * default_confidence
    detections = [detector(frame, mask=case.mask, restored=case.restored) for frame in frames]

    detector.confidence = default_confidence
    latencies_s: list[float] = []
    while sum(latencies_s) < _TIMING_DURATION_S:
        start_time = time.perf_counter()
        detector(frames[len(latencies_s) % len(frames)], mask=case.mask, restored=case.restored)
        latencies_s.append(time.perf_counter() - start_time)
    return Measurement(detections, comparison_confidence, 1000 * statistics.median(latencies_s))


def assess_measurement(
    case: InferenceCase, backend: str, measurement: Measurement, reference: Measurement, min_rate_hz: float | None
) -> CheckResult:
    """Return FAIL if the measurement differs from the reference or is slower than `min_rate_hz`."""
    subject, rate_hz = f"{backend} [{case}]", 1000 / measurement.latency_ms
    errors = compute_output_errors(reference.detections, measurement.detections, reference.confidence)
    box_count = sum(len(detections.boxes) for detections in reference.detections)
    comparison = "the reference" if backend == REFERENCE_BACKEND else f"errors: {', '.join(map(str, errors))}"
    detail = f"{measurement.latency_ms:.1f} ms ({rate_hz:.1f} Hz); {comparison}; {box_count} boxes"
    if not all(error.is_within_limit for error in errors):
        return CheckResult(Status.FAIL, subject, f"differs from the reference; {detail}", _FAILURE_REMEDIES[backend])
    if min_rate_hz and rate_hz < min_rate_hz:
        return CheckResult(Status.FAIL, subject, f"slower than {min_rate_hz:g} Hz; {detail}", _LATENCY_REMEDY)
    if not box_count:
        return CheckResult(Status.WARN, subject, detail, "pass --images with cracks that this model detects")
    return CheckResult(Status.OK, subject, detail)
