"""The primary detection network (section 3.3): a feature pyramid fused with restoration features at each level."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.auxcoformer.fusion import Concatenation, CrossAttention
from crack_perception.models.auxcoformer.layers import ConvBnRelu, CspBlock, upsample_nearest
from crack_perception.models.network import make_anchor_points

STRIDES = (8, 16, 32)
BOX_CHANNELS = 4  # the box head outputs these distances first, then the class logits
_DISTANCE_SCALE_CELLS = 4  # the unit of the regressed distances
_CLASS_PRIOR = 0.005


def _build_pyramid_block(channels: int, depth: int) -> nn.Module:
    return CspBlock(channels, depth) if depth else ConvBnRelu(channels, channels, 3)


def _build_fusion(config: AuxcoformerConfig, query_channels: int, channels: int, stride: int) -> nn.Module:
    if config.fusion == "concatenation":
        return Concatenation(query_channels, channels)
    pool_size = config.key_stride // stride if config.pooled_keys else 1
    return CrossAttention(query_channels, channels, pool_size)


class DetectionNetwork(nn.Module):
    """A top-down, then a bottom-up feature pyramid, with the fusion between them."""

    def __init__(
        self, config: AuxcoformerConfig, backbone_channels: list[int], restoration_channels: list[int] | None
    ) -> None:
        super().__init__()
        self.channels = channels = config.scale_channels(*config.detection_channels)
        self.laterals = nn.ModuleList(map(ConvBnRelu, backbone_channels, channels))
        self.reductions = nn.ModuleList(ConvBnRelu(coarse, fine) for fine, coarse in pairwise(channels))
        self.top_down = nn.ModuleList(_build_pyramid_block(count, config.detection_depth) for count in channels)
        self.fusions = nn.ModuleList(
            _build_fusion(config, query_channels, count, stride)
            for query_channels, count, stride in zip(restoration_channels or channels, channels, STRIDES, strict=True)
        )
        self.downsamples = nn.ModuleList(ConvBnRelu(fine, coarse, 3, stride=2) for fine, coarse in pairwise(channels))
        self.bottom_up = nn.ModuleList(_build_pyramid_block(count, config.detection_depth) for count in channels)

    def forward(self, backbone_maps: list[Tensor], restoration_maps: list[Tensor] | None) -> list[Tensor]:
        """Fuse feature maps at strides 8 to 32. Without `restoration_maps` the fusion is self-attention (Table 4)."""
        pyramid = [self.top_down[2](self.laterals[2](backbone_maps[2]))]
        for level in (1, 0):
            merged = self.laterals[level](backbone_maps[level]) + upsample_nearest(self.reductions[level](pyramid[0]))
            pyramid.insert(0, self.top_down[level](merged))
        fused_maps: list[Tensor] = []
        for level, queries in enumerate(restoration_maps or pyramid):
            features = self.fusions[level](queries, pyramid[level])
            if fused_maps:
                features = features + self.downsamples[level - 1](fused_maps[-1])
            fused_maps.append(self.bottom_up[level](features))
        return fused_maps


class BoxHead(nn.Module):
    """The paper's fully connected layer at each anchor point: distances to the box's four sides, and class logits."""

    def __init__(self, channels: list[int], class_count: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        for in_channels in channels:
            output = nn.Conv2d(in_channels, BOX_CHANNELS + class_count, 1)
            nn.init.normal_(output.weight, std=0.01)
            output.bias = nn.Parameter(torch.tensor([0.0] * BOX_CHANNELS + [math.log(_CLASS_PRIOR)] * class_count))
            self.levels.append(nn.Sequential(ConvBnRelu(in_channels, in_channels, 3), output))

    def forward(self, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return xyxy boxes (B, A, 4), class logits (B, A, classes) and anchor points (A, 2), in pixels."""
        # Anchors are the last axis here, because an axis of length 4 underuses SIMD lanes.
        level_outputs = [head(features).flatten(2) for head, features in zip(self.levels, feature_maps, strict=True)]
        outputs = torch.cat(level_outputs, 2).float()
        level_points = list(map(make_anchor_points, feature_maps, STRIDES))
        level_scales = [
            torch.full_like(points, _DISTANCE_SCALE_CELLS * stride)
            for points, stride in zip(level_points, STRIDES, strict=True)
        ]
        anchor_points, scales = torch.cat(level_points), torch.cat(level_scales)
        signed_distances = functional.softplus(outputs[:, :BOX_CHANNELS]) * torch.cat([-scales, scales], 1).T
        boxes = anchor_points.repeat(1, 2).T + signed_distances
        return boxes.transpose(1, 2), outputs[:, BOX_CHANNELS:].transpose(1, 2), anchor_points
