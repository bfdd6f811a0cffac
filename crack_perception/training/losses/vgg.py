"""VGG16's convolutions, for the perceptual loss and the contrastive patch network."""

import timm
from torch import nn

from crack_perception.models.network import convert_stem_to_bgr


def build_vgg16_layers(layer_count: int, pretrained: bool) -> nn.Sequential:
    """Build the first `layer_count` layers, for normalised BGR images."""
    # Without weights to load, shrink the unused classifier, which has 120 million parameters.
    vgg = timm.create_model("vgg16.tv_in1k", pretrained, mlp_ratio=1.0 if pretrained else 0.01)
    layers = nn.Sequential(*list(vgg.get_submodule("features").children())[:layer_count])
    convert_stem_to_bgr(layers)
    return layers
