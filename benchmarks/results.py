"""Timing results, and their Markdown table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

_Subject = TypeVar("_Subject")


@dataclass
class TimingResult:
    latencies_ms: list[float] = field(default_factory=list)
    peak_memory_mb: int = 0
    note: str = ""

    @property
    def median_ms(self) -> float:
        return float(np.median(self.latencies_ms))


def read_memory_mb(pid: int, field_name: str = "VmHWM") -> int:
    """Return a process's peak resident memory, or with "VmRSS" its current one. A process that has exited has 0."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(f"{field_name}:"):
            return int(line.split()[1]) // 1024
    return 0


def select_fastest(subjects: Sequence[_Subject], results: dict[str, TimingResult]) -> _Subject:
    """Return the subject with the lowest median latency."""
    return min(subjects, key=lambda subject: results[str(subject)].median_ms)


def print_table(title: str, results: dict[str, TimingResult], baseline: object) -> None:
    """Print one row for each result. The speedup is the baseline's median divided by the row's."""
    print(f"\n{title}\n\n| | Median, ms | 95th percentile | Peak MB | Speedup | |\n|---|---|---|---|---|---|")
    for name, result in results.items():
        p95_ms = np.percentile(result.latencies_ms, 95)
        speedup = results[str(baseline)].median_ms / result.median_ms
        cells = f"{result.median_ms:.1f} | {p95_ms:.1f} | {result.peak_memory_mb} | {speedup:.2f}x"
        print(f"| {name} | {cells} | {result.note} |", flush=True)
