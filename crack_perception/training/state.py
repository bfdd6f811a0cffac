"""The training state: everything that resuming needs, in one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from crack_perception.errors import CheckpointError, SettingError
from crack_perception.files import atomic_write
from crack_perception.models.migrations import migrate_tensor_name
from crack_perception.settings import format_validation_error
from crack_perception.training.config import TrainingConfig
from crack_perception.training.migrations import migrate_module_tensors

STATE_FILENAME = "state.safetensors"
FORMAT_VERSION = 2
_HEADER_KEY = "run"
_MUTABLE_KEYS = {"out", "steps", "frozen_batch_norm", "val", "workers", "save_every", "validate_every"}


@dataclass
class TrainingState:
    """The modules, optimizer and progress of a run."""

    config: TrainingConfig
    modules: nn.ModuleDict
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler | None
    step: int = 0
    is_batch_norm_frozen: bool = False
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.config.out / STATE_FILENAME

    def save(self) -> None:
        """Write the state to `path` atomically."""
        tensors = {f"modules/{name}": tensor for name, tensor in self.modules.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in moments.items() if tensor is not None}
        header = {
            "format_version": FORMAT_VERSION,
            "step": self.step,
            "is_batch_norm_frozen": self.is_batch_norm_frozen,
            "history": self.history,
            "scaler": self.scaler.state_dict() if self.scaler else None,
            "config": self.config.model_dump(mode="json", exclude=_MUTABLE_KEYS),
        }
        contiguous_tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        with atomic_write(self.path) as temporary_path:
            temporary_path.write_bytes(save(contiguous_tensors, {_HEADER_KEY: json.dumps(header)}))

    def load(self) -> None:
        """Restore the state from `path`."""
        header, tensors = _read_header(self.path), load_file(self.path)
        self._load_modules(_select_prefix(tensors, "modules/"), header["format_version"])
        self._load_optimizer(_select_prefix(tensors, "optimiser/"))
        if self.scaler and header["scaler"]:
            self.scaler.load_state_dict(header["scaler"])
        self.step, self.history = header["step"], header["history"]
        self.is_batch_norm_frozen = header["is_batch_norm_frozen"]

    def _load_modules(self, tensors: dict[str, Tensor], format_version: int) -> None:
        if format_version == 1:
            initial_adapters = self.modules["adapters"].state_dict(prefix="adapters.")
            tensors = migrate_module_tensors(tensors, self.config.model.network.architecture) | initial_adapters
        try:
            self.modules.load_state_dict(tensors)
        except RuntimeError as error:
            raise CheckpointError(
                f"the tensors in {self.path} do not match the configured network and teacher: {error}"
            ) from error

    def _load_optimizer(self, tensors: dict[str, Tensor]) -> None:
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            index, name = key.split("/")
            # Rounding can depend on the memory layout, so each moment gets that of its parameter.
            restored = torch.empty_like(parameters[int(index)]).copy_(tensor) if tensor.dim() else tensor
            moments[int(index)][name] = restored
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})


def load_stored_config(output_directory: Path) -> TrainingConfig | None:
    """Return the configuration of the run in `output_directory`, or None if there is no run.

    Keys that are newer than the run, or that may change on resuming, get their defaults.
    """
    path = output_directory / STATE_FILENAME
    if not path.exists():
        return None
    try:
        return TrainingConfig.model_validate(_read_header(path)["config"] | {"out": output_directory})
    except ValidationError as error:
        details = format_validation_error(error)
        raise CheckpointError(f"{path} is damaged, or needs a newer release: {details}") from error


def check_resumable(stored_config: TrainingConfig, config: TrainingConfig) -> None:
    """Raise a SettingError if `config` differs from `stored_config` in a key that must not change."""
    if differences := list(_describe_differences(_dump_immutable_keys(stored_config), _dump_immutable_keys(config))):
        raise SettingError(
            f"{config.out} contains a run with other settings for {', '.join(differences)}; "
            "restore them to resume it, or choose another `out`"
        )


def _dump_immutable_keys(config: TrainingConfig) -> dict[str, Any]:
    values = config.model_dump(mode="json", exclude=_MUTABLE_KEYS)
    # The licence and the classes' survey rules are metadata that does not affect the weights.
    del values["model"]["licence"]
    values["model"]["classes"] = list(config.model.class_names)
    values["frozen"] = [migrate_tensor_name(path, config.model.network.architecture) for path in config.frozen]
    return values


def _describe_differences(stored: dict[str, Any], requested: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in stored | requested:
        stored_value, requested_value = stored.get(key), requested.get(key)
        if isinstance(stored_value, dict) and isinstance(requested_value, dict):
            yield from _describe_differences(stored_value, requested_value, f"{prefix}{key}.")
        elif stored_value != requested_value:
            yield f"{prefix}{key} (stored: {stored_value})"


def _read_header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            stored_header = json.loads(file.metadata()[_HEADER_KEY])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is damaged ({error}); choose another `out` to start a new run") from error
    header = {"format_version": 1, "is_batch_norm_frozen": False, **stored_header}  # format 1 has neither key
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise CheckpointError(
            f"{path} has format {header['format_version']!r}, but this release reads formats 1 to {FORMAT_VERSION}; "
            "upgrade crack_perception"
        )
    return header


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
