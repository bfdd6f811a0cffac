"""The architectures that the key `architecture` can select. Imports torch only to build a network."""

from typing import TYPE_CHECKING, Annotated

from pydantic import BeforeValidator, Field

from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.pcdetr.config import PcdetrConfig

if TYPE_CHECKING:
    from crack_perception.models.network import Network

DEFAULT_ARCHITECTURE = AuxcoformerConfig()


def _add_default_architecture(value: object) -> object:
    return {"architecture": DEFAULT_ARCHITECTURE.architecture, **value} if isinstance(value, dict) else value


AnyArchitecture = Annotated[
    AuxcoformerConfig | PcdetrConfig, Field(discriminator="architecture"), BeforeValidator(_add_default_architecture)
]


def build_network(config: AnyArchitecture, class_count: int, pretrained: bool = False) -> "Network":
    """Build the network that `config` describes; with `pretrained`, its backbone gets ImageNet weights."""
    match config:
        case AuxcoformerConfig():
            from crack_perception.models.auxcoformer.network import Auxcoformer

            return Auxcoformer(config, class_count, pretrained)
        case PcdetrConfig():
            from crack_perception.models.pcdetr.network import Pcdetr

            return Pcdetr(config, class_count, pretrained)
