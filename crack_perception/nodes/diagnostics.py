"""Collects the detector node's status for /diagnostics."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from crack_perception.imaging.quality import Flaw

_CAMERA_TIMEOUT_S = 3.0
_COUNTER_NAMES = ("received", "processed", "dropped", "malformed", "failed", "flawed")


class DiagnosticSummary(NamedTuple):
    level: bytes
    message: str


class _FrameTiming(NamedTuple):
    latency_ms: float
    age_ms: float


class DiagnosticsCollector:
    """Keeps frame counts since activation, and timings and errors since the last status. Thread-safe."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._lock = threading.Lock()
        self._frame_counts: Counter[str] = Counter()
        self._timings: list[_FrameTiming] = []
        self._errors: dict[str, str] = {}  # the latest message in each category
        self._last_stamp_s = 0.0
        self._last_frame_time_s = self._last_status_time_s = time.monotonic()

    def record_received_frame(self, has_replaced_frame: bool) -> None:
        with self._lock:
            self._frame_counts.update(received=1, dropped=int(has_replaced_frame))
            self._last_frame_time_s = time.monotonic()

    def record_processed_frame(self, latency_s: float, frame_age_s: float) -> None:
        with self._lock:
            self._frame_counts["processed"] += 1
            self._timings.append(_FrameTiming(1000 * latency_s, 1000 * frame_age_s))

    def record_skipped_frame(self, category: Literal["malformed", "failed"], reason: str) -> None:
        with self._lock:
            self._frame_counts[category] += 1
            self._errors[category] = reason

    def record_frame_quality(self, stamp_s: float, flaw: Flaw | None) -> None:
        """Record an image quality flaw or an invalid stamp in a frame that was still processed."""
        with self._lock:
            if flaw:
                self._frame_counts["flawed"] += 1
                self._errors["flawed"] = f"Frames are flagged as {flaw}"
            if stamp_error := _classify_stamp_error(stamp_s, self._last_stamp_s):
                self._errors["stamps"] = f"The camera's stamps are {stamp_error}"
            self._last_stamp_s = stamp_s

    def get_camera_timeout_warning(self) -> str | None:
        elapsed_s = time.monotonic() - self._last_frame_time_s
        return f"No image on {self._topic} for {elapsed_s:.0f} s" if elapsed_s >= _CAMERA_TIMEOUT_S else None

    def build_status(
        self,
        extra_values: Mapping[str, str],
        survey_summary: DiagnosticSummary | None,
        compiling_size: tuple[int, int] | None,
    ) -> DiagnosticStatus:
        """Build the status of the interval since the last call, and start a new interval."""
        now_s = time.monotonic()
        with self._lock:
            timings, errors, frame_counts = self._timings, self._errors, self._frame_counts.copy()
            self._timings, self._errors = [], {}
        interval_s, self._last_status_time_s = now_s - self._last_status_time_s, now_s
        values = {**extra_values, "topic": self._topic, **_format_timings(timings, interval_s)}
        values |= {f"{name}_frames": str(frame_counts[name]) for name in _COUNTER_NAMES}
        level, message = self._select_summary(errors, bool(timings), survey_summary, compiling_size)
        key_values = [KeyValue(key=key, value=value) for key, value in values.items()]
        return DiagnosticStatus(level=level, message=message, values=key_values)

    def _select_summary(
        self,
        errors: Mapping[str, str],
        has_processed_frames: bool,
        survey_summary: DiagnosticSummary | None,
        compiling_size: tuple[int, int] | None,
    ) -> DiagnosticSummary:
        """Return the condition with the highest priority."""
        if "failed" in errors:
            return DiagnosticSummary(DiagnosticStatus.ERROR, f"Detection failed: {errors['failed']}")
        if survey_summary and survey_summary.level == DiagnosticStatus.ERROR:
            return survey_summary
        if "malformed" in errors:
            return DiagnosticSummary(DiagnosticStatus.WARN, f"Malformed frames: {errors['malformed']}")
        if warning := errors.get("flawed") or errors.get("stamps"):
            return DiagnosticSummary(DiagnosticStatus.WARN, warning)
        if compiling_size and not has_processed_frames:
            width, height = compiling_size
            warning = f"Not detecting yet: compiling the model for {width}x{height} frames"
            return DiagnosticSummary(DiagnosticStatus.WARN, warning)
        if warning := self.get_camera_timeout_warning():
            return DiagnosticSummary(DiagnosticStatus.WARN, warning)
        activity = "Detecting" if has_processed_frames else "Waiting"
        return survey_summary or DiagnosticSummary(DiagnosticStatus.OK, activity)


def _classify_stamp_error(stamp_s: float, previous_stamp_s: float) -> str | None:
    if stamp_s == 0:
        return "zero"
    if stamp_s == previous_stamp_s:
        return "repeated"
    return "going backwards" if stamp_s < previous_stamp_s else None


def _format_timings(timings: Sequence[_FrameTiming], interval_s: float) -> dict[str, str]:
    latencies_ms, ages_ms = np.transpose(timings or [_FrameTiming(np.nan, np.nan)])
    return {
        "rate_hz": f"{len(timings) / interval_s:.1f}",
        "latency_ms": f"{np.median(latencies_ms):.1f}",
        "latency_max_ms": f"{latencies_ms.max():.1f}",
        "frame_age_ms": f"{np.median(ages_ms):.1f}",
    }
