"""Convolution blocks shared by Auxcoformer's subnetworks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_MIN_HEAD_CHANNELS = 32


class ConvBnRelu(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
        )


def upsample_nearest(features: Tensor, factor: int = 2) -> Tensor:
    return functional.interpolate(features, scale_factor=float(factor))


def choose_head_count(channels: int) -> int:
    """Return the largest attention head count that divides `channels` and leaves each head _MIN_HEAD_CHANNELS."""
    max_head_count = max(1, channels // _MIN_HEAD_CHANNELS)
    return next(count for count in range(max_head_count, 0, -1) if channels % count == 0)


def split_heads(features: Tensor, head_count: int) -> Tensor:
    """Reshape (B, C, H, W) to (B, head_count, H * W, C / head_count)."""
    batch_size, channels = features.shape[:2]
    return features.permute(0, 2, 3, 1).reshape(batch_size, -1, head_count, channels // head_count).transpose(1, 2)


def merge_heads(tokens: Tensor, height: int, width: int) -> Tensor:
    """Invert `split_heads`."""
    return tokens.transpose(1, 2).reshape(tokens.shape[0], height, width, -1).permute(0, 3, 1, 2)


class CspBlock(nn.Module):
    """A cross-stage partial block: half of the channels pass through `depth` residual bottlenecks.

    Both halves and the output of every bottleneck are concatenated.
    """

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.split = ConvBnRelu(channels, channels)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(
                ConvBnRelu(hidden_channels, hidden_channels, 3), ConvBnRelu(hidden_channels, hidden_channels, 3)
            )
            for _ in range(depth)
        )
        self.merge = ConvBnRelu((2 + depth) * hidden_channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        branches = list(self.split(features).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            branches.append(branches[-1] + bottleneck(branches[-1]))
        merged: Tensor = self.merge(torch.cat(branches, 1))
        return merged
