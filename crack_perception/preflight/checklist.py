"""Run every check in order."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from crack_perception.arrays import ImageU8
from crack_perception.inference.config import BACKENDS
from crack_perception.preflight.backends import check_backends, find_unavailable_backends
from crack_perception.preflight.cases import InferenceCase
from crack_perception.preflight.middleware import check_ros
from crack_perception.preflight.results import CheckResult, Status
from crack_perception.preflight.system import check_cache_directory, check_gpu, check_versions
from crack_perception.preflight.worker import WorkerProcess


def run_checks(
    cases: Sequence[InferenceCase],
    frames: Sequence[ImageU8],
    backend: str = "auto",
    min_rate_hz: float | None = None,
    with_ros: bool = True,
) -> Iterator[CheckResult]:
    """Yield each result as soon as it is known.

    With `backend` "auto", every back end whose hardware and library are present must pass. A GPU that torch cannot
    use is therefore a failure, unless `backend` names a CPU back end.
    """
    yield from check_versions()
    yield check_cache_directory()
    if with_ros:
        yield from check_ros()
    with closing(WorkerProcess()) as worker:
        gpu_result = check_gpu(worker)
        if gpu_result.status is Status.FAIL and backend in ("openvino", "torch"):
            gpu_result = replace(gpu_result, status=Status.WARN)
        yield gpu_result

        backends = [backend]
        if backend == "auto":
            unavailable = find_unavailable_backends(has_gpu=gpu_result.status is not Status.SKIP)
            yield from unavailable.values()
            backends = [name for name in BACKENDS if name != "auto" and name not in unavailable]
        for case in cases:
            yield from check_backends(worker, case, backends, frames, min_rate_hz)
