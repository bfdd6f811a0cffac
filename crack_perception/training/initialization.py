"""The initial weights of a run: from a checkpoint, pruned from the teacher, or from ImageNet."""

import logging
import math

import torch
from torch import Tensor

from crack_perception.errors import SettingError
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.models.migrations import migrate_tensor_name
from crack_perception.models.network import Network
from crack_perception.models.registry import build_network
from crack_perception.training.class_matching import match_classes, remap_class_rows
from crack_perception.training.config import TrainingConfig
from crack_perception.training.data.samples import BatchDataset
from crack_perception.training.distillation import Teacher
from crack_perception.training.pruning import find_unprunable_tensor, initialize_from_teacher

_log = logging.getLogger(__name__)
_CALIBRATION_IMAGE_COUNT = 48
_MIN_MATCHING_FRACTION = 0.5  # of the tensors, for a checkpoint to count as the same network


def build_initial_network(config: TrainingConfig, teacher: Teacher | None) -> Network:
    """Build the network of a new run."""
    if config.start_from:
        return _build_from_checkpoint(config, Checkpoint.open(config.start_from))
    if teacher:
        return _build_for_teacher(config, teacher)
    return build_configured_network(config, config.pretrained)


def build_configured_network(config: TrainingConfig, pretrained: bool) -> Network:
    """Build `config.model` with the submodules in `config.frozen` excluded from training."""
    network = build_network(config.model.network, len(config.model.classes), pretrained)
    for path in config.frozen:
        try:
            submodule = network.get_submodule(migrate_tensor_name(path, config.model.network.architecture))
        except AttributeError as error:
            children = [name for name, _ in network.named_children()]
            raise SettingError(f"frozen: the network has no submodule '{path}'; its children are {children}") from error
        submodule.requires_grad_(False).eval()
    return network


def _build_from_checkpoint(config: TrainingConfig, checkpoint: Checkpoint) -> Network:
    includes_backbone = not checkpoint.card.network.has_external_backbone
    if includes_backbone and config.model.network.has_external_backbone:
        raise SettingError(
            f"start_from: {config.start_from} includes backbone weights, which `frozen_backbones: true` would discard"
        )
    network = build_configured_network(config, config.pretrained and not includes_backbone)
    class_names, source_names = config.model.class_names, checkpoint.card.class_names
    source_tensors = remap_class_rows(checkpoint.load_network(), source_names, network, class_names)
    _load_matching_tensors(network, source_tensors, str(config.start_from))
    source_ids = match_classes(class_names, source_names)
    if new_names := [name for class_id, name in enumerate(class_names) if class_id not in source_ids]:
        _log.info("The classes %s are not in %s, so their outputs start untrained", new_names, config.start_from)
    return network


def _load_matching_tensors(network: Network, source_tensors: dict[str, Tensor], source_name: str) -> None:
    """Load the tensors whose name and shape match. Raise a SettingError if the networks differ too much."""
    tensors = network.state_dict()
    common_names = tensors.keys() & source_tensors.keys()
    matching_names = {name for name in common_names if tensors[name].shape == source_tensors[name].shape}
    is_backbone_resized = any(name.startswith("backbone.") for name in common_names - matching_names)
    if is_backbone_resized or len(matching_names) < _MIN_MATCHING_FRACTION * min(len(tensors), len(source_tensors)):
        raise SettingError(
            f"start_from: the network in {source_name} differs from model.network ({len(matching_names)} of "
            f"{len(tensors)} tensors match); leave model.network out to keep the checkpoint's network"
        )
    network.load_state_dict({name: source_tensors[name] for name in matching_names}, strict=False)
    _log.info("Starting from %s: %d of %d tensors match", source_name, len(matching_names), len(tensors))


def _build_for_teacher(config: TrainingConfig, teacher: Teacher) -> Network:
    """Prune the teacher if `config.model` is a thinner copy of it. Otherwise start as without a teacher."""
    network = build_configured_network(config, pretrained=False)
    if tensor_name := find_unprunable_tensor(network, teacher.network):
        reason = f"model.network is not a thinner copy of {config.teacher} (see tensor '{tensor_name}')"
        if not config.loss.has_distillation:
            raise SettingError(f"teacher has no effect: the three loss.taught_* weights are 0, and {reason}")
        _log.info("The initial weights do not come from the teacher: %s", reason)
        return build_configured_network(config, config.pretrained)
    _log.info("Pruning %s for the initial weights", config.teacher)
    device = teacher.epsilon.device
    pixels = _sample_calibration_images(config).to(device).float()
    initialize_from_teacher(network.to(device), teacher.network, pixels, teacher.epsilon)
    return network


def _sample_calibration_images(config: TrainingConfig) -> Tensor:
    """Sample training images of the first crop size. They are the same in every process."""
    batches = BatchDataset(config)
    batch_count = math.ceil(_CALIBRATION_IMAGE_COUNT / config.batch_size)
    return torch.cat([batches[index * len(config.augmentation.sizes)].degraded for index in range(batch_count)])
