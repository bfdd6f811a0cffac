"""PCDETR's hyperparameters."""

from typing import Literal

from pydantic import Field, PositiveInt

from crack_perception.models.architecture import Abilities, Architecture


class PcdetrConfig(Architecture):
    architecture: Literal["pcdetr"] = "pcdetr"
    size: Literal["T", "S", "B"] = "T"  # of the Swin transformer
    frozen_backbones: bool = True  # keep the hub's weights, and exclude them from the checkpoint
    detail: bool = True  # also use the backbones' stride-16 feature maps, unlike the paper
    queries: PositiveInt = 50  # the maximum number of boxes per image
    dropout: float = Field(default=0.1, ge=0, lt=1)

    @property
    def abilities(self) -> Abilities:
        return Abilities(set_prediction=True)

    @property
    def has_external_backbone(self) -> bool:
        return self.frozen_backbones
