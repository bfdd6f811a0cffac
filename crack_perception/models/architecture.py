"""The interface that the rest of the package has to an architecture's configuration. Does not import torch."""

from abc import abstractmethod
from dataclasses import dataclass

from crack_perception.settings import Settings

PAD_VALUE = 114  # grey level of the letterbox padding


@dataclass(frozen=True)
class Abilities:
    """The optional outputs and inputs of a network."""

    mask: bool = False
    restored_image: bool = False
    epsilon: bool = False
    set_prediction: bool = False  # one box for each object, so no NMS is needed

    def list_missing(self) -> list[str]:
        """Name the optional outputs and inputs that the network does not have."""
        is_supported = {"restored image": self.restored_image, "mask": self.mask, "epsilon": self.epsilon}
        return [name for name in is_supported if not is_supported[name]]


class Architecture(Settings):
    """A network's hyperparameters, as stored in a checkpoint and written in a training configuration."""

    @property
    @abstractmethod
    def abilities(self) -> Abilities: ...

    @property
    def has_external_backbone(self) -> bool:
        """Whether the backbone's weights are frozen and loaded from the hub, not from the checkpoint."""
        return False
