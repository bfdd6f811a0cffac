"""Fusion of restoration and detection features at one pyramid level (Eq. 12), and its ablation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.auxcoformer.layers import ConvBnRelu, choose_head_count, merge_heads, split_heads


class CrossAttention(nn.Module):
    """Attention with queries from restoration, and keys and values from average-pooled detection features."""

    def __init__(self, restoration_channels: int, channels: int, pool_size: int) -> None:
        super().__init__()
        self.head_count = choose_head_count(channels)
        self.pool_size = pool_size
        self.query = nn.Sequential(nn.Conv2d(restoration_channels, channels, 1, bias=False), nn.BatchNorm2d(channels))
        self.key = nn.Conv2d(channels, channels, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.output = nn.Conv2d(channels, channels, 1)

    def forward(self, restoration_map: Tensor, detection_map: Tensor) -> Tensor:
        height, width = detection_map.shape[2:]
        # TensorRT falls back to torch for `ceil_mode`, so it is set only where the last window is partial.
        is_partial = bool(height % self.pool_size or width % self.pool_size)
        pooled = functional.avg_pool2d(
            detection_map, self.pool_size, ceil_mode=is_partial, count_include_pad=not is_partial
        )
        query_map = self.query(restoration_map)
        query, key, value = (
            split_heads(projection, self.head_count) for projection in (query_map, self.key(pooled), self.value(pooled))
        )
        # torch-tensorrt 2.8 computes the default scale in float32, which promotes the following layers to float32.
        attended = functional.scaled_dot_product_attention(query, key, value, scale=query.shape[3] ** -0.5)
        fused: Tensor = detection_map + query_map + self.output(merge_heads(attended, height, width))
        return fused


class Concatenation(nn.Module):
    """The ablation of `CrossAttention`: concatenation and a 1x1 convolution."""

    def __init__(self, restoration_channels: int, channels: int) -> None:
        super().__init__()
        self.merge = ConvBnRelu(restoration_channels + channels, channels)

    def forward(self, restoration_map: Tensor, detection_map: Tensor) -> Tensor:
        fused: Tensor = self.merge(torch.cat([restoration_map, detection_map], 1))
        return fused
