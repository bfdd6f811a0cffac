"""The CNN backbone that detection and restoration share (section 3.1)."""

from itertools import pairwise
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.errors import SettingError
from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.auxcoformer.layers import ConvBnRelu, CspBlock
from crack_perception.models.auxcoformer.pruning import prune_hidden_channels
from crack_perception.models.network import convert_stem_to_bgr

_CSP_CHANNELS = 64, 128, 256, 512, 512  # the stem, then each stage
_CSP_DEPTHS = 3, 6, 6, 3
# Most timm backbones have their first feature map at stride 2; ConvNeXt has it at stride 4.
_TIMM_OPTIONS: dict[str, Any] = {"out_indices": (1, 2, 3, 4)}
_CONVNEXT_OPTIONS: dict[str, Any] = {"out_indices": (0, 1, 2, 3), "drop_path_rate": 0.2}


class SpatialPyramidPooling(nn.Module):
    """Concatenates a feature map with three successive 5x5 max poolings of it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = ConvBnRelu(channels, channels // 2)
        self.merge = ConvBnRelu(2 * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [self.reduce(features)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], kernel_size=5, stride=1, padding=2))
        merged: Tensor = self.merge(torch.cat(pooled, 1))
        return merged


class CspBackbone(nn.Module):
    """The paper's backbone, with YOLOv8l's channel counts and depths at `width` 1."""

    def __init__(self, config: AuxcoformerConfig) -> None:
        super().__init__()
        channels = config.scale_channels(*_CSP_CHANNELS)
        self.channels = channels[1:]
        self.stem = ConvBnRelu(3, channels[0], 3, stride=2)
        stages = [
            nn.Sequential(ConvBnRelu(in_channels, out_channels, 3, stride=2), CspBlock(out_channels, depth))
            for (in_channels, out_channels), depth in zip(pairwise(channels), _CSP_DEPTHS, strict=True)
        ]
        stages[-1].append(SpatialPyramidPooling(channels[-1]))
        self.stages = nn.ModuleList(stages)

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(images)]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]


def build_backbone(config: AuxcoformerConfig, pretrained: bool) -> tuple[nn.Module, list[int]]:
    """Build a network from BGR images to feature maps at strides 4, 8, 16 and 32; also return their channel counts."""
    if config.backbone == "csp":
        csp_backbone = CspBackbone(config)
        return csp_backbone, csp_backbone.channels
    if not timm.is_model(config.backbone):
        raise SettingError(f"backbone must be 'csp' or a timm model name, got '{config.backbone}'")
    options = _CONVNEXT_OPTIONS if config.backbone.startswith("convnext") else _TIMM_OPTIONS
    backbone = timm.create_model(config.backbone, pretrained, features_only=True, **options)
    channels: list[int] = backbone.feature_info.channels()  # type: ignore[union-attr, operator]
    if config.backbone.startswith("mobilenetv3"):
        channels[-1] = _remove_classifier_expansion(backbone)
    if config.backbone_hidden:
        prune_hidden_channels(backbone, config.backbone_hidden)
    convert_stem_to_bgr(backbone)
    return backbone, channels


def _remove_classifier_expansion(mobilenet: nn.Module) -> int:
    """Remove MobileNetV3's last stage, a 1x1 expansion for the classifier, and return its input channel count."""
    stages = mobilenet.get_submodule("blocks")
    last_index = len(list(stages.children())) - 1
    in_channels = stages.get_parameter(f"{last_index}.0.conv.weight").shape[1]
    stages[last_index] = nn.Identity()  # type: ignore[operator]
    return in_channels
