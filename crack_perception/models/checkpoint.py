"""The checkpoint format: one safetensors file with a model card in its header. Imports torch only for the weights."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open

from crack_perception.errors import CheckpointError
from crack_perception.files import atomic_write
from crack_perception.limits import CONFIDENCE_RANGE, EPSILON_RANGE
from crack_perception.models.defect_classes import DefectClass
from crack_perception.models.migrations import migrate_tensor_name
from crack_perception.models.registry import DEFAULT_ARCHITECTURE, AnyArchitecture, build_network
from crack_perception.settings import Settings, format_validation_error

if TYPE_CHECKING:
    from torch import Tensor

    from crack_perception.models.network import Network

FORMAT_VERSION = 2
BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
_HEADER_KEY = "crack_perception"
_CHECKSUM_KEY = "crc32"


class ModelCard(Settings):
    """A model's architecture, classes and default settings."""

    network: AnyArchitecture = DEFAULT_ARCHITECTURE
    classes: tuple[DefectClass, ...] = Field(min_length=1)
    licence: str = "unspecified"  # of the training data
    confidence: float = Field(default=0.25, ge=CONFIDENCE_RANGE.low, le=CONFIDENCE_RANGE.high)  # default threshold
    epsilon: float = Field(default=50.0, ge=EPSILON_RANGE.low, le=EPSILON_RANGE.high)  # for training, and the default
    boxes: Literal["head", "mask"] = "head"  # "mask" refines the box head's boxes with the mask

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(defect_class.name for defect_class in self.classes)

    @model_validator(mode="after")
    def _check_consistency(self) -> "ModelCard":
        names = list(self.class_names)
        if len(set(names)) < len(names):
            raise ValueError(f"classes must have unique names, got {names}")
        if self.boxes == "mask" and len(names) > 1:
            raise ValueError(f"`boxes: mask` requires exactly one class, because the mask is binary; got {names}")
        if self.boxes == "mask" and not self.network.abilities.mask:
            raise ValueError(f"`boxes: mask` requires a mask head, which '{self.network.architecture}' does not have")
        return self


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file and its parsed header."""

    path: Path
    card: ModelCard
    format_version: int = FORMAT_VERSION

    @classmethod
    def open(cls, model: str | Path) -> "Checkpoint":
        """Read the header of a bundled model, given by name, or of a checkpoint file."""
        path = _resolve_model_path(model)
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[_HEADER_KEY])
            version = header.pop("format_version")
        except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
            raise CheckpointError(f"{path} is damaged, or is not a crack_perception checkpoint ({error})") from error
        if version not in range(1, FORMAT_VERSION + 1):
            raise CheckpointError(
                f"{path} has format {version!r}, but this release reads formats 1 to {FORMAT_VERSION}; "
                "upgrade crack_perception"
            )
        try:
            return cls(path, ModelCard.model_validate(header), version)
        except ValidationError as error:
            details = format_validation_error(error)
            raise CheckpointError(f"{path} is damaged, or needs a newer release: {details}") from error

    @classmethod
    def save(cls, path: Path, card: ModelCard, network: "Network") -> "Checkpoint":
        """Write `network` and `card` to `path` atomically.

        Matrices and kernels are stored as float16. Vectors keep their type: batch norm statistics can overflow it.
        """
        from safetensors.torch import save

        tensors = {
            name: (tensor.half() if tensor.dim() > 1 else tensor).cpu().contiguous()
            for name, tensor in network.state_dict().items()
        }
        header = json.dumps({"format_version": FORMAT_VERSION, **card.model_dump()})
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(save(tensors, {_HEADER_KEY: header, _CHECKSUM_KEY: _compute_checksum(tensors)}))
        return cls(path, card)

    def load_network(self) -> "Network":
        """Build the network and load its weights, in float32 and in eval mode."""
        tensors = self._read_tensors()
        if self.format_version == 1:
            architecture = self.card.network.architecture
            tensors = {migrate_tensor_name(name, architecture): tensor for name, tensor in tensors.items()}
        network = build_network(self.card.network, len(self.card.classes))
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise CheckpointError(f"the tensors in {self.path} do not match the network in its header") from error
        return network.eval()

    def _read_tensors(self) -> dict[str, "Tensor"]:
        with safe_open(self.path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            stored_checksum = file.metadata().get(_CHECKSUM_KEY)
        if stored_checksum not in (None, _compute_checksum(tensors)):
            raise CheckpointError(f"{self.path} is damaged: its tensors fail their checksum; copy the file again")
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise CheckpointError(f"{self.path} is damaged: tensor '{name}' contains NaN or Inf")
        return tensors


def list_bundled_models() -> list[str]:
    """List the names of the bundled models."""
    return sorted(path.stem for path in BUNDLED_WEIGHTS_DIRECTORY.glob("*.safetensors"))


def _resolve_model_path(model: str | Path) -> Path:
    bundled_names = list_bundled_models()
    path = (
        BUNDLED_WEIGHTS_DIRECTORY / f"{model}.safetensors" if str(model) in bundled_names else Path(model).expanduser()
    )
    if not path.is_file():
        raise CheckpointError(f"model '{model}' is neither a checkpoint file nor one of: {', '.join(bundled_names)}")
    return path


def _compute_checksum(tensors: dict[str, "Tensor"]) -> str:
    return str(zlib.crc32(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))))
