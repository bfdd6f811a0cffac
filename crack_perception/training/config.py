"""The training configuration. Field names are the keys of the YAML file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from crack_perception.datasets.config import DatasetConfig, UserPath
from crack_perception.errors import SettingError
from crack_perception.imaging.weather import Weather
from crack_perception.models.checkpoint import ModelCard
from crack_perception.settings import Settings, format_validation_error

Probability = Annotated[float, Field(ge=0, le=1)]
CropSide = Annotated[int, Field(ge=64, multiple_of=32)]


class AugmentationConfig(Settings):
    """Crop sizes, and the probability of each augmentation."""

    sizes: tuple[tuple[CropSide, CropSide], ...] = Field(default=((384, 384), (512, 512)), min_length=1)  # cycled
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.3)
    quarter_turn_swaps: tuple[str, str] = ("longitudinal", "transverse")
    generated_surfaces: Probability = 0.0  # a sample is a synthetic surface instead of a photograph
    crack_free_surfaces: Probability = 0.1  # a synthetic surface gets no crack
    generated_cracks: Probability = 0.0  # a photograph gets a synthetic crack
    distractions: Probability = 0.0  # a sample gets a straight shadow or a paint stripe
    clutter: Probability = 0.0  # a sample gets a tree shadow, a hose or a manhole cover
    recoloured: Probability = 1.0  # a photograph gets colour jitter
    refocused: Probability = 0.0  # a sample is blurred or sharpened
    mosaics: Probability = 0.0  # four samples of a batch exchange quadrants
    weather: dict[Weather, NonNegativeFloat] = Field(
        default={"clear": 4, "rain": 2, "snow": 2, "fog": 1.2, "low_light": 0.4, "motion_blur": 0.4}
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> "AugmentationConfig":
        if self.scale[0] > self.scale[1]:
            raise ValueError(f"scale must be [min, max] with min <= max, got {list(self.scale)}")
        if not any(self.weather.values()):
            raise ValueError(f"weather must have at least one weight above 0, got {self.weather}")
        return self


class LossWeights(Settings):
    """The weight of each loss term, and of the two groups `primary` and `auxiliary`."""

    # From section 4.2 of the Auxcoformer paper.
    primary: NonNegativeFloat = 1.0
    auxiliary: NonNegativeFloat = 0.1
    l1: NonNegativeFloat = 0.8
    perceptual: NonNegativeFloat = 0.5
    contrastive: NonNegativeFloat = 0.1
    # Not specified by the paper.
    box: NonNegativeFloat = 6.0
    classes: NonNegativeFloat = 0.75
    mask: NonNegativeFloat = 2.0
    picture: NonNegativeFloat = 2.0  # the full-size restored image
    # Distillation.
    taught_box: NonNegativeFloat = 8.0
    taught_classes: NonNegativeFloat = 2.0
    taught_maps: NonNegativeFloat = 2.0

    @property
    def has_distillation(self) -> bool:
        return any((self.taught_box, self.taught_classes, self.taught_maps))


class PatchConfig(Settings):
    """The contrastive patch network."""

    layers: int = Field(default=16, ge=2, le=30)  # of VGG16's 30; the first 16 are three blocks
    size: int = Field(default=24, ge=16)
    pretraining_steps: NonNegativeInt = 150
    boxes_per_step: PositiveInt = 2


class OptimizerConfig(Settings):
    """The optimizer, its learning-rate schedule and the EMA of the weights."""

    name: Literal["adamw", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    backbone_rate: PositiveFloat = 0.5  # multiplies learning_rate for the backbone
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.05
    warmup_steps: NonNegativeInt = 100
    ema_decay: float = Field(default=0.998, ge=0, lt=1)


class TrainingConfig(Settings):
    """One training run."""

    out: UserPath
    model: ModelCard
    train: tuple[DatasetConfig, ...] = Field(min_length=1)
    val: tuple[DatasetConfig, ...] = ()
    start_from: str | None = None  # a bundled model or a checkpoint's path
    teacher: str | None = None  # likewise, to distil
    pretrained: bool = True  # download ImageNet weights for the backbone and VGG16
    frozen: tuple[str, ...] = ()  # paths of submodules that are not trained, such as `backbone`
    frozen_batch_norm: float = Field(default=0.15, ge=0, le=1)  # the final fraction of `steps` with fixed statistics
    stored_samples: NonNegativeInt = 0  # per process: train on this many samples, and cache their backbone features
    steps: PositiveInt = 2000
    batch_size: int = Field(default=8, ge=2)  # per process
    pictures_per_step: PositiveInt = 2  # images per batch for the perceptual and full-size restoration losses
    precision: Literal["bf16", "fp16", "fp32"] = "bf16"
    workers: NonNegativeInt = 0
    seed: NonNegativeInt = 0
    save_every: PositiveInt = 100
    validate_every: PositiveInt = 1000
    augmentation: AugmentationConfig = AugmentationConfig()
    loss: LossWeights = LossWeights()
    patches: PatchConfig = PatchConfig()
    optimiser: OptimizerConfig = OptimizerConfig()

    @field_validator("val", mode="before")
    @classmethod
    def _wrap_single_dataset(cls, value: object) -> object:
        if value is None:
            return ()
        return (value,) if isinstance(value, dict | DatasetConfig) else value

    @model_validator(mode="after")
    def _check_consistency(self) -> "TrainingConfig":
        has_external_backbone = self.model.network.has_external_backbone
        if has_external_backbone and not self.pretrained:
            raise ValueError("`frozen_backbones: true` downloads the backbones, so it requires `pretrained: true`")
        if self.stored_samples and (not has_external_backbone or len(set(self.augmentation.sizes)) > 1):
            raise ValueError("stored_samples requires `frozen_backbones: true` and a single size in augmentation.sizes")
        if 0 < self.stored_samples < self.batch_size:
            raise ValueError(
                f"stored_samples must be at least batch_size ({self.batch_size}), got {self.stored_samples}"
            )
        return self


def load_config(path: Path) -> TrainingConfig:
    """Read and validate a YAML configuration."""
    try:
        return TrainingConfig.model_validate(YAML(typ="safe").load(path))
    except YAMLError as error:
        raise SettingError(f"{path} is not valid YAML: {error}") from error
    except ValidationError as error:
        raise SettingError(f"{path}: {format_validation_error(error)}") from error
