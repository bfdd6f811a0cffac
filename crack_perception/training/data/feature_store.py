"""A disk cache of a frozen backbone's features, so that training steps skip the backbone."""

import hashlib
from pathlib import Path

import torch
from numpy.random import default_rng
from safetensors.torch import load_file, save
from torch.utils.data import Dataset

from crack_perception.files import atomic_write
from crack_perception.models.network import Network
from crack_perception.training.config import TrainingConfig
from crack_perception.training.data.batch import Batch, pad_targets
from crack_perception.training.data.samples import BatchDataset

_CACHE_KEY_FIELDS = {"model", "train", "seed", "batch_size", "augmentation", "precision"}
_METADATA_FIELDS = {"model": {"licence", "classes"}}  # may change on resuming; only the class names affect the samples


class FeatureStore(Dataset[Batch]):
    """The features and boxes of `config.stored_samples` samples, indexed by training step."""

    def __init__(self, config: TrainingConfig, batches: BatchDataset, process_index: int) -> None:
        self._config, self._process_index = config, process_index
        dataset_summary = [(image, image.path.stat().st_size) for image, _ in batches.images]
        settings_json = config.model_dump_json(include=_CACHE_KEY_FIELDS, exclude=_METADATA_FIELDS)
        description = f"{settings_json} {config.model.class_names} {dataset_summary}"
        self._directory = config.out / f"features-{hashlib.sha256(description.encode()).hexdigest()[:12]}"

    def list_missing_batches(self) -> list[int]:
        """List the indices of the batches that have a sample that is not stored."""
        missing_samples = [index for index in range(self._config.stored_samples) if not self._get_path(index).exists()]
        return sorted({index // self._config.batch_size for index in missing_samples})

    @torch.no_grad()
    def add_batch(self, batch_index: int, batch: Batch, network: Network) -> None:
        """Run the backbone on each image of `batch`, and write one file for each."""
        for index, image in enumerate(batch.degraded):
            feature_maps = network.extract_features(image[None].float())
            features = {str(level): feature_map[0].contiguous() for level, feature_map in enumerate(feature_maps)}
            targets = {"boxes": batch.boxes[index], "labels": batch.labels[index], "has_boxes": batch.has_boxes[index]}
            with atomic_write(self._get_path(batch_index * self._config.batch_size + index)) as temporary_path:
                temporary_path.write_bytes(save(features | targets))

    def __getitem__(self, step: int) -> Batch:
        """Load the batch for `step`. The samples are shuffled in each epoch."""
        batch_size, sample_count = self._config.batch_size, self._config.stored_samples
        epoch, batch_index = divmod(step, sample_count // batch_size)
        permutation = default_rng([self._config.seed, epoch]).permutation(sample_count)
        indices = permutation[batch_index * batch_size : (batch_index + 1) * batch_size]
        samples = [load_file(self._get_path(index)) for index in indices]
        columns = {key: [sample[key] for sample in samples] for key in samples[0]}
        boxes, labels = pad_targets(columns.pop("boxes"), columns.pop("labels"))
        has_boxes = torch.stack(columns.pop("has_boxes"))
        features = [torch.stack(columns[level]) for level in sorted(columns)]
        empty = torch.empty(0)
        return Batch(empty, empty, boxes, labels, empty, empty, has_boxes, features)

    def _get_path(self, sample_index: int) -> Path:
        return self._directory / f"{self._process_index}-{sample_index}.safetensors"
