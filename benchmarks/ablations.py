"""The Auxcoformer paper's Tables 4 and 6: train each variant on one budget, and score it with bootstrap intervals."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from crack_perception.arrays import Float64Array
from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import read_dataset
from crack_perception.evaluation.metrics import (
    MEAN_AP_KEY,
    MIN_CONFIDENCE,
    ImageResult,
    compute_average_precision,
    detect_images,
)
from crack_perception.inference.detector import Detector
from crack_perception.models.defect_classes import DefectClass
from crack_perception.training.config import TrainingConfig, load_config
from crack_perception.training.trainer import Trainer

VARIANTS: dict[str, dict[str, Any]] = {
    "whole": {},
    "no-restoration": {"model": {"network": {"restoration": False}}},
    "no-frequency-block": {"model": {"network": {"frequency_augmentation": False}}},
    "concatenation": {"model": {"network": {"fusion": "concatenation"}}},
    "no-auxiliary-loss": {"loss": {"auxiliary": 0}},
    "no-contrastive-loss": {"loss": {"contrastive": 0}},
    **{f"epsilon-{epsilon}": {"model": {"epsilon": epsilon}} for epsilon in (10, 100, 10_000)},
    "whole-with-another-seed": {"seed": 1},
}


def merge_overrides(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into `values`, recursively."""
    return values | {
        key: merge_overrides(values[key], override) if isinstance(override, dict) else override
        for key, override in overrides.items()
    }


def make_variant_configs(base_config: TrainingConfig) -> Iterator[TrainingConfig]:
    for name, overrides in VARIANTS.items():
        values = merge_overrides(base_config.model_dump(), overrides | {"out": base_config.out / name})
        yield TrainingConfig.model_validate(values)


def score_resamples(
    results: Sequence[ImageResult], classes: Sequence[DefectClass], resamples: Sequence[Sequence[int]]
) -> Float64Array:
    """Return AP50 and AP50:95 (len(resamples), 2) for each list of image indices in `resamples`."""
    tables = (compute_average_precision([results[index] for index in indices], classes) for indices in resamples)
    return np.array([table[MEAN_AP_KEY] for table in tables])


def format_interval(scores: Float64Array, sign: str = "") -> str:
    """Format the first score, with the 95% interval of the others."""
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return f"{scores[0]:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def main(
    config_file: Path,
    boxes: Annotated[Path, typer.Argument(help="A COCO file.")],
    images: Annotated[list[Path], typer.Argument(help="Directories of its images, one for each weather.")],
    input_size: Annotated[int, typer.Option(help="It should scale the images as training does.")],
    resamples: int = 200,
) -> None:
    """Score each variant's box head, averaged over the directories. The resamples are shared, so changes are paired."""
    base_config = load_config(config_file)
    card = base_config.model
    datasets = [read_dataset(DatasetConfig(images=directory, boxes=boxes), card.class_names) for directory in images]
    image_count = len(datasets[0])
    bootstrap_indices = np.random.default_rng(0).integers(image_count, size=(resamples, image_count))
    index_lists = [range(image_count), *bootstrap_indices.tolist()]
    configs = list(make_variant_configs(base_config))
    for config in configs:
        Trainer(config).run()  # a finished run takes no further step

    print("| Variant | AP50 (95% interval) | Change | AP50:95 | Change |\n|---|---|---|---|---|")
    baseline_scores = None
    for config in configs:
        checkpoint_path = config.out / "last.safetensors"
        detector = Detector(checkpoint_path, input_size=input_size, confidence=MIN_CONFIDENCE, backend="torch")
        results_by_dataset = [detect_images(detector, dataset) for dataset in datasets]
        scores = np.mean([score_resamples(results, card.classes, index_lists) for results in results_by_dataset], 0)
        if baseline_scores is None:
            baseline_scores = scores
        cells = [
            f"{format_interval(column)} | {format_interval(column - baseline_column, '+')}"
            for column, baseline_column in zip(scores.T, baseline_scores.T, strict=True)
        ]
        print(f"| {config.out.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
