"""Time Python calls. Each subject has its own process, and they run round-robin, so that all see the same load."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

from benchmarks.results import TimingResult, read_memory_mb
from benchmarks.subjects import DetectFunction, Subject
from crack_perception.arrays import ImageU8

_worker_state: tuple[DetectFunction, Sequence[ImageU8]]


def _initialize_worker(subject: Subject, frames: Sequence[ImageU8]) -> None:
    global _worker_state
    _worker_state = subject.load_detector(frames[0]), frames


def _time_round() -> TimingResult:
    detect, frames = _worker_state
    detect(frames[-1])  # refills the CPU caches, which the previous subject has evicted
    latencies_ms, box_count = [], 0
    for frame in frames:
        start_time = time.perf_counter()
        detections = detect(frame)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
        box_count += len(detections.labels)
    return TimingResult(latencies_ms, read_memory_mb(os.getpid()), f"{box_count / len(frames):.0f} boxes")


def time_calls(subjects: Sequence[Subject], frames: Sequence[ImageU8], round_count: int) -> dict[str, TimingResult]:
    """Run every subject on every frame `round_count` times, and return the results by subject name."""
    results = {str(subject): TimingResult() for subject in subjects}
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in subjects]
        for worker, subject in zip(workers, subjects, strict=True):
            worker.submit(_initialize_worker, subject, frames).result()
        for _ in range(round_count):
            for worker, (name, previous_result) in zip(workers, results.items(), strict=True):
                results[name] = worker.submit(_time_round).result()
                results[name].latencies_ms += previous_result.latencies_ms
    return results
