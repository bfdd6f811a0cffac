"""The terminal side of `replay`: progress, signal handling, scores and latency statistics."""

import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import typer
from rich.progress import Progress

from crack_perception.cli.console import STDERR_CONSOLE
from crack_perception.cli.options import require_extra
from crack_perception.inference.detector import Detector
from crack_perception.pipeline.processor import FrameResult
from crack_perception.pipeline.survey_job import FrameStatistics, SurveyObserver

if TYPE_CHECKING:
    from crack_perception.evaluation.bag_score import BagScore


class ReplayObserver(SurveyObserver):
    """Shows progress, scores against `labels_path`, and turns SIGINT or SIGTERM into a stop between two frames."""

    def __init__(self, labels_path: Path | None) -> None:
        self._labels_path = labels_path
        self._score: BagScore | None = None
        self._cleanup = ExitStack()
        self._progress = Progress(console=STDERR_CONSOLE, transient=True)
        self._task_id = self._progress.add_task("Surveying")
        self.received_signal: int | None = None

    def __enter__(self) -> "ReplayObserver":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def on_start(self, detector: Detector, frame_count: int) -> None:
        if self._labels_path:
            with require_extra("train"):
                from crack_perception.evaluation.bag_score import BagScore
            self._score = BagScore(self._labels_path, detector)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, self._on_signal)
            self._cleanup.callback(signal.signal, signal_number, previous_handler)
        self._progress.update(self._task_id, total=frame_count)
        self._cleanup.enter_context(self._progress)

    def on_detections(self, result: FrameResult) -> None:
        if self._score:
            self._score.add_frame(result.frame.header.reference.stamp_ns, result.image, result.detections)

    def on_frame_finished(self) -> None:
        self._progress.advance(self._task_id)

    def should_stop(self) -> bool:
        return self.received_signal is not None

    def print_scores(self) -> None:
        if self._score:
            typer.echo("\n".join(self._score.format_summary()))

    def _on_signal(self, signal_number: int, _: object) -> None:
        self.received_signal = self.received_signal or signal_number
        signal.signal(signal_number, signal.SIG_DFL)  # a repeated signal terminates immediately


def print_frame_statistics(statistics: FrameStatistics) -> None:
    malformed_note = f", and {statistics.malformed_count} malformed frames" if statistics.malformed_count else ""
    typer.echo(f"{statistics.processed_count} frames in {statistics.elapsed_s:.1f} s{malformed_note}")
    if not statistics.processed_count:
        return
    latencies_ms = {stage: np.array(values) for stage, values in statistics.latencies_ms.items()}
    latencies_ms["total"] = np.sum(list(latencies_ms.values()), axis=0)
    for stage, values in latencies_ms.items():
        p50, p95, p99 = np.percentile(values, [50, 95, 99])
        typer.echo(f"Latency, {stage}: p50 {p50:.1f} ms, p95 {p95:.1f} ms, p99 {p99:.1f} ms")
