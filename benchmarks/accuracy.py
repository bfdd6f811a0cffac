"""Score this package's models and a trained Ultralytics baseline on the same images."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.subjects import DetectFunction, load_yolo_detector
from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import read_dataset
from crack_perception.evaluation.metrics import MEAN_AP_KEY, MIN_CONFIDENCE, compute_average_precision, detect_images
from crack_perception.imaging.weather import parse_weather
from crack_perception.inference.detector import Detector
from crack_perception.models.checkpoint import Checkpoint, ModelCard


def load_detector(model: str, yolo_size: int) -> tuple[DetectFunction, ModelCard]:
    """Load `model` at the minimum confidence. A YOLO model is assumed to have the classes of `road`."""
    if model.endswith(".pt"):
        detect = load_yolo_detector(Path(model), (yolo_size, yolo_size), conf=MIN_CONFIDENCE)
        return detect, Checkpoint.open("road").card
    detector = Detector(model, confidence=MIN_CONFIDENCE)
    return detector, detector.card


def main(
    boxes: Annotated[Path, typer.Argument(help="A COCO file.")],
    images: Annotated[list[Path], typer.Argument(help="The directory of its images, or one for each weather.")],
    model: Annotated[list[str], typer.Option(help="A bundled model, a checkpoint, or a YOLO .pt file.")],
    weather: Annotated[str, typer.Option(help="Synthetic weather to apply to the images.")] = "clear",
    yolo_size: Annotated[int, typer.Option(help="The input size of a YOLO model.")] = 384,
) -> None:
    """Print the mean AP50 / AP50:95 of the crack classes, for each model and directory."""
    for model_name in model:
        detect, card = load_detector(model_name, yolo_size)
        for directory in images:
            dataset = read_dataset(DatasetConfig(images=directory, boxes=boxes), card.class_names)
            results = detect_images(detect, dataset, parse_weather(weather))
            ap50, ap50_95 = compute_average_precision(results, card.classes)[MEAN_AP_KEY]
            print(f"{model_name} on {directory}: {ap50:.1f} / {ap50_95:.1f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
