"""Scoring of checkpoints on the validation sets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import read_dataset
from crack_perception.errors import LabelError
from crack_perception.evaluation.metrics import (
    MEAN_AP_KEY,
    MIN_CONFIDENCE,
    compute_average_precision,
    detect_images,
    map_scored_classes,
)
from crack_perception.inference.config import OFFLINE_DEFAULTS
from crack_perception.inference.detector import Detector
from crack_perception.models.checkpoint import ModelCard

SELECTION_METRIC = "val AP50:95"  # selects best.safetensors


class Validator:
    """Reads the validation sets once, so that an unusable set fails before the first step."""

    def __init__(self, datasets: Sequence[DatasetConfig], card: ModelCard) -> None:
        self._classes = card.classes
        self._datasets = [(dataset.images, read_dataset(dataset, card.class_names)) for dataset in datasets]
        for directory, images in self._datasets:
            try:
                map_scored_classes([box for image in images for box in image.boxes or ()], self._classes)
            except LabelError as error:
                raise LabelError(f"val: {directory}: {error}") from error

    def score_checkpoint(self, path: Path) -> dict[str, float]:
        """Return the mean AP over the sets and, if there are several, the AP of each, by column name."""
        config = replace(OFFLINE_DEFAULTS, model=str(path), confidence=MIN_CONFIDENCE, backend="torch")
        detector = Detector.from_config(config)
        scores = {}
        for index, (directory, images) in enumerate(self._datasets, 1):
            results = detect_images(detector, images)
            scores[f"val {index} ({directory})"] = compute_average_precision(results, self._classes)[MEAN_AP_KEY]
        columns = {
            "val AP50": fmean(score.ap50 for score in scores.values()),
            SELECTION_METRIC: fmean(score.ap50_95 for score in scores.values()),
        }
        if len(scores) > 1:
            for name, score in scores.items():
                columns |= {f"{name} AP50": score.ap50, f"{name} AP50:95": score.ap50_95}
        return columns
