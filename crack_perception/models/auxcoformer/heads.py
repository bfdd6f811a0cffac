"""The heads with full-resolution outputs. They compute at stride 4, and pixel-shuffle each cell to 4x4 pixels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.auxcoformer.layers import ConvBnRelu, upsample_nearest

_STRIDE = 4
_COARSE_STRIDE = 16
_PIXELS_PER_CELL = _STRIDE**2
_CRACK_PRIOR_LOGIT = -4.0
_OCCLUSION_PRIOR_LOGIT = -3.0


class MaskHead(nn.Module):
    """Predicts a binary crack segmentation."""

    def __init__(self, backbone_channels: int, detection_channels: int, channels: int) -> None:
        super().__init__()
        self.patch_embed = nn.Sequential(nn.Conv2d(3, channels, _STRIDE, _STRIDE, bias=False), nn.BatchNorm2d(channels))
        self.lateral = ConvBnRelu(backbone_channels, channels)
        self.context = ConvBnRelu(detection_channels, channels)
        output = nn.Conv2d(channels, _PIXELS_PER_CELL, 3, padding=1)
        output.bias = nn.Parameter(torch.full((_PIXELS_PER_CELL,), _CRACK_PRIOR_LOGIT))
        self.predictor = nn.Sequential(ConvBnRelu(channels, channels, 3), output)

    def forward(self, images: Tensor, backbone_map: Tensor, detection_map: Tensor) -> Tensor:
        """Return crack logits (B, H, W) from the images, a stride-4 backbone map and a stride-8 detection map."""
        features = self.patch_embed(images) + self.lateral(backbone_map) + upsample_nearest(self.context(detection_map))
        logits: Tensor = self.predictor(features)
        # A pixel shuffle that starts from the convolution's channels-last layout.
        batch_size, _, row_count, column_count = logits.shape
        cells = logits.permute(0, 2, 3, 1).reshape(batch_size, row_count, column_count, _STRIDE, _STRIDE)
        return cells.transpose(2, 3).reshape(batch_size, row_count * _STRIDE, column_count * _STRIDE)


def _upsample_bilinear(features: Tensor, factor: int) -> Tensor:
    return functional.interpolate(features, scale_factor=float(factor), mode="bilinear")


def _make_interpolation_matrix(size: int, factor: int, like: Tensor) -> Tensor:
    """Return the linear interpolation matrix (size, size * factor), with the device and dtype of `like`."""
    input_positions = torch.arange(size, device=like.device)[:, None]
    sample_positions = ((torch.arange(size * factor, device=like.device) + 0.5) / factor - 0.5).clamp(0, size - 1)
    return (1 - (sample_positions - input_positions).abs()).clamp(min=0).to(like.dtype)


def upsample_by_matmul(features: Tensor, factor: int) -> Tensor:
    """Upsample bilinearly with two matrix products, which for a few channels is faster than `interpolate`."""
    row_matrix, column_matrix = (_make_interpolation_matrix(size, factor, features) for size in features.shape[2:])
    return row_matrix.T @ (features @ column_matrix)


def _average_blocks(images: Tensor, block_size: int) -> Tensor:
    row_means = torch.unflatten(images, 2, (-1, block_size)).mean(3)
    return torch.unflatten(row_means, 3, (-1, block_size)).mean(4)


class RestoredHead(nn.Module):
    """Predicts the paper's quarter-size restored image, and one at full size.

    At full size it only blends pixels with a low-frequency fill and applies a low-frequency gain and offset, so it
    cannot hallucinate a thin line.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = 2 * _PIXELS_PER_CELL
        self.quarter_residual = nn.Conv2d(channels, 3, 3, padding=1)
        self.context = nn.Conv2d(channels, hidden_channels, 1)
        self.patch_embed = nn.Conv2d(3, hidden_channels, 2 * _STRIDE, _STRIDE, _STRIDE // 2)
        self.local_context = nn.Sequential(
            nn.AvgPool2d(_COARSE_STRIDE // _STRIDE),
            nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1),
        )
        self.global_context = nn.Conv2d(hidden_channels, hidden_channels, 1)
        self.fuse = nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1)
        self.occlusion = nn.Conv2d(hidden_channels, _PIXELS_PER_CELL, 3, padding=1)
        self.occlusion.bias = nn.Parameter(torch.full((_PIXELS_PER_CELL,), _OCCLUSION_PRIOR_LOGIT))
        self.fill = nn.Conv2d(hidden_channels, 3, 1)
        self.dehaze = nn.Conv2d(hidden_channels, 4, 1)  # one gain, and an offset per colour channel
        for layer in (self.quarter_residual, self.fill, self.dehaze):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def restore_quarter_size(self, images: Tensor, restoration_map: Tensor) -> Tensor:
        residual: Tensor = self.quarter_residual(restoration_map)
        return functional.avg_pool2d(images, _STRIDE) + residual

    def restore_full_size(self, images: Tensor, restoration_map: Tensor) -> Tensor:
        fine_map = torch.relu(self.patch_embed(images) + self.context(restoration_map))
        coarse_map = torch.relu(self.local_context(fine_map) + self.global_context(fine_map.mean((2, 3), keepdim=True)))
        fine_map = torch.relu(self.fuse(fine_map) + _upsample_bilinear(coarse_map, _COARSE_STRIDE // _STRIDE))

        occlusion = functional.pixel_shuffle(self.occlusion(fine_map).sigmoid(), _STRIDE)
        local_means = upsample_by_matmul(_average_blocks(images, _COARSE_STRIDE), _COARSE_STRIDE // _STRIDE)
        fill = upsample_by_matmul(local_means + self.fill(fine_map), _STRIDE)
        inpainted = images + occlusion * (fill - images)

        gain, offset = (upsample_by_matmul(term, _COARSE_STRIDE) for term in self.dehaze(coarse_map).split([1, 3], 1))
        return inpainted + inpainted * gain + offset
