"""A run's losses and validation scores, as a CSV file and a plot."""

import csv
import math
from pathlib import Path

from matplotlib.figure import Figure

from crack_perception.files import atomic_write

_PLOT_COLUMN_COUNT = 3


def write_curves(history: list[dict[str, float]], output_directory: Path) -> None:
    """Write curves.csv and curves.png. Each row of `history` has the key "step" and any of the metrics."""
    metric_names = list(dict.fromkeys(name for row in history for name in row if name != "step"))
    with atomic_write(output_directory / "curves.csv") as temporary_path, temporary_path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["step", *metric_names])
        writer.writeheader()
        writer.writerows(history)
    with atomic_write(output_directory / "curves.png") as temporary_path:
        _plot_metrics(history, metric_names).savefig(temporary_path)


def _plot_metrics(history: list[dict[str, float]], metric_names: list[str]) -> Figure:
    row_count = math.ceil(len(metric_names) / _PLOT_COLUMN_COUNT)
    figure = Figure((4 * _PLOT_COLUMN_COUNT, 2.6 * row_count), layout="constrained")
    for index, name in enumerate(metric_names, 1):
        axes = figure.add_subplot(row_count, _PLOT_COLUMN_COUNT, index, title=name, xlabel="step")
        rows = [row for row in history if name in row]
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], marker=".")
    return figure
