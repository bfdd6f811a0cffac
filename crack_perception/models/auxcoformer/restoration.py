"""The auxiliary restoration network (section 3.2): transformer blocks from stride 32 up to stride 4."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.auxcoformer.frequency import FrequencyAugmentation
from crack_perception.models.auxcoformer.layers import (
    ConvBnRelu,
    choose_head_count,
    merge_heads,
    split_heads,
    upsample_nearest,
)

_NORM_EPS = 1e-4


def _build_depthwise_projection(in_channels: int, out_channels: int) -> nn.Sequential:
    # Batch norm replaces Restormer's layer norm, because it folds into the convolution at inference.
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.Conv2d(out_channels, out_channels, 3, padding=1, groups=out_channels),
    )


class TransformerBlock(nn.Module):
    """Restormer's block: attention across channels, whose cost is linear in pixels, then a gated feed-forward."""

    def __init__(self, channels: int, expansion: float) -> None:
        super().__init__()
        hidden_channels = round(channels * expansion)
        self.head_count = choose_head_count(channels)
        self.temperature = nn.Parameter(torch.ones(self.head_count, 1, 1))
        self.query = _build_depthwise_projection(channels, channels)
        self.key = _build_depthwise_projection(channels, channels)
        self.value = _build_depthwise_projection(channels, channels)
        self.attn_proj = nn.Conv2d(channels, channels, 1)
        self.gate = _build_depthwise_projection(channels, hidden_channels)
        self.hidden = _build_depthwise_projection(channels, hidden_channels)
        self.ffn_proj = nn.Conv2d(hidden_channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        attention: Tensor = self.attn_proj(self._compute_channel_attention(features))
        features = features + attention
        feed_forward: Tensor = self.ffn_proj(functional.gelu(self.gate(features)) * self.hidden(features))
        return features + feed_forward

    def _compute_channel_attention(self, features: Tensor) -> Tensor:
        height, width = features.shape[2:]
        query, key, value = (
            split_heads(projection(features), self.head_count) for projection in (self.query, self.key, self.value)
        )
        # Means over the pixels instead of sums, so that float16 does not overflow at any image size.
        scale = (height * width) ** -0.5
        query_inverse_rms = (query.square().mean(2, keepdim=True) + _NORM_EPS).rsqrt()
        key_inverse_rms = (key.square().mean(2, keepdim=True) + _NORM_EPS).rsqrt()
        mean_products = (key * scale).transpose(2, 3) @ (query * scale)
        cosine_similarity = mean_products * query_inverse_rms * key_inverse_rms.transpose(2, 3)
        return merge_heads(value @ (cosine_similarity * self.temperature).softmax(2), height, width)


class RestorationNetwork(nn.Module):
    """A top-down decoder over the backbone's feature maps, with frequency augmentation at stride 4."""

    def __init__(self, config: AuxcoformerConfig, backbone_channels: list[int]) -> None:
        super().__init__()
        self.channels = channels = config.scale_channels(*config.restoration_channels)
        self.laterals = nn.ModuleList(map(ConvBnRelu, backbone_channels, channels))
        self.reductions = nn.ModuleList(ConvBnRelu(coarse, fine) for fine, coarse in pairwise(channels))
        self.stages = nn.ModuleList(
            nn.Sequential(*(TransformerBlock(count, config.restoration_expansion) for _ in range(depth)))
            for count, depth in zip(channels, config.restoration_depths, strict=True)
        )
        self.frequency = (
            FrequencyAugmentation(channels[0], config.frequency_channels, config.frequency_threshold == "signed")
            if config.frequency_augmentation
            else None
        )
        self.downsample = ConvBnRelu(channels[0], channels[1], 3, stride=2)

    def forward(self, backbone_maps: list[Tensor], epsilon: Tensor) -> list[Tensor]:
        """Return restoration feature maps at the strides of `backbone_maps`, 4 to 32."""
        outputs = [self.stages[3](self.laterals[3](backbone_maps[3]))]
        for level in (2, 1, 0):
            merged = self.laterals[level](backbone_maps[level]) + upsample_nearest(self.reductions[level](outputs[0]))
            outputs.insert(0, self.stages[level](merged))
        if self.frequency is not None:
            outputs[0] = self.frequency(outputs[0], epsilon)
        # Detection starts at stride 8, so this is the only path from the frequency block to the boxes.
        outputs[1] = outputs[1] + self.downsample(outputs[0])
        return outputs
