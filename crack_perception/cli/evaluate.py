"""The `evaluate` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from crack_perception.cli.console import STDERR_CONSOLE
from crack_perception.cli.options import require_extra, with_detector_options
from crack_perception.inference.config import OFFLINE_DEFAULTS

_CANDIDATE_CONFIDENCES = [percent / 100 for percent in range(5, 96)]


@with_detector_options("model", "epsilon", "input_size", "backend", "tile")
def evaluate(
    images: Annotated[Path, typer.Argument(help="A directory of images.")],
    labels: Annotated[Path, typer.Argument(help="A COCO file, or a directory of YOLO files, VOC files or masks.")],
    weather: Annotated[
        str, typer.Option(help="Comma-separated synthetic weather: clear, rain, snow, fog, low_light, motion_blur.")
    ] = "clear,rain,snow,fog",
    *,
    detector_overrides: dict[str, Any],
) -> None:
    """Print AP50 and AP50:95 for each class and weather, and the confidence with the best F1 over all of them."""
    with require_extra("train"):
        from crack_perception.datasets.config import DatasetConfig
        from crack_perception.datasets.dataset import read_dataset
        from crack_perception.evaluation import metrics
        from crack_perception.imaging.weather import parse_weather
        from crack_perception.inference.detector import Detector

    weathers = [parse_weather(name) for name in weather.split(",")]
    detector = Detector.from_config(replace(OFFLINE_DEFAULTS, confidence=metrics.MIN_CONFIDENCE, **detector_overrides))
    card = detector.card
    dataset = read_dataset(DatasetConfig(images=images, boxes=labels), card.class_names)

    table = Table("Weather", "Class", "AP50", "AP50:95", box=None)
    all_results = []
    for weather_name in weathers:
        tracked_dataset = track(dataset, weather_name, console=STDERR_CONSOLE, transient=True)
        results = metrics.detect_images(detector, tracked_dataset, weather_name)
        for class_name, row in metrics.compute_average_precision(results, card.classes).items():
            table.add_row(weather_name, Text(class_name), f"{row.ap50:.1f}", f"{row.ap50_95:.1f}")
        all_results += results
    Console().print(table)

    points = metrics.compute_operating_points(all_results, card.classes, [card.confidence, *_CANDIDATE_CONFIDENCES])
    typer.echo(f"The model's confidence, {points[0]}")
    typer.echo(f"The best confidence, {max(points, key=lambda point: point.f1)}")
