"""Auxcoformer's hyperparameters and ablation switches. The defaults describe the compact model."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from crack_perception.models.architecture import Abilities, Architecture


class AuxcoformerConfig(Architecture):
    architecture: Literal["auxcoformer"] = "auxcoformer"
    backbone: str = "mobilenetv3_large_100.ra_in1k"  # a timm model name, or "csp" for the paper's backbone
    width: float = Field(default=1.0, gt=0)  # multiplies all channel counts except those of a timm backbone
    backbone_hidden: tuple[NonNegativeInt, ...] = ()  # hidden channels per inverted residual block; 0 removes it

    detection_channels: tuple[PositiveInt, PositiveInt, PositiveInt] = (48, 96, 144)  # strides 8, 16, 32
    detection_depth: NonNegativeInt = 0
    restoration_channels: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (16, 32, 48, 96)  # from stride 4
    restoration_depths: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 1, 1, 1)
    restoration_expansion: float = Field(default=1.0, gt=0)
    frequency_channels: PositiveInt = 2
    frequency_threshold: Literal["magnitude", "signed"] = "magnitude"
    pooled_keys: bool = True
    key_stride: Literal[32, 64] = 32  # stride of the pooled keys, in input pixels

    # The ablations of Table 4. Its two other rows set the loss weights `auxiliary` and `contrastive` to zero.
    restoration: bool = True
    frequency_augmentation: bool = True
    fusion: Literal["cross_attention", "concatenation"] = "cross_attention"

    @property
    def abilities(self) -> Abilities:
        uses_epsilon = self.restoration and self.frequency_augmentation
        return Abilities(mask=True, restored_image=self.restoration, epsilon=uses_epsilon)

    def scale_channels(self, *channel_counts: int) -> list[int]:
        """Multiply each channel count by `width`, and round it to a multiple of 8 for SIMD."""
        return [max(8, 8 * round(count * self.width / 8)) for count in channel_counts]
