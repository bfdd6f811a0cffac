"""Projection of the backbones' feature maps to one token per stride-32 cell."""

from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.pcdetr.config import PcdetrConfig
from crack_perception.models.pcdetr.transformer import EMBED_DIM

_DETAIL_CHANNELS = 128


def _build_standardization(channels: int) -> nn.Module:
    # ImageNet features have a low variance across pavement images.
    return nn.BatchNorm2d(channels, affine=False)


class Embedding(nn.Module):
    def __init__(self, config: PcdetrConfig, channels: int) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            _build_standardization(channels), nn.Dropout2d(config.dropout), nn.Conv2d(channels, EMBED_DIM, 1)
        )
        self.norm = nn.LayerNorm(EMBED_DIM)
        self.detail = _DetailBranch(channels // 2) if config.detail else None

    def forward(self, fine_map: Tensor, coarse_map: Tensor, padding_mask: Tensor) -> Tensor:
        """Return tokens (B, cells, EMBED_DIM) from the channels-last feature maps at strides 16 and 32."""
        embedded = self.projection(coarse_map.permute(0, 3, 1, 2))
        if self.detail:
            embedded = embedded + self.detail(fine_map.permute(0, 3, 1, 2), padding_mask)
        tokens: Tensor = self.norm(embedded.permute(0, 2, 3, 1).flatten(1, 2))
        return tokens


class _DetailBranch(nn.Module):
    """Embeds the stride-16 feature map. Not in the paper: a frozen last stage localises thin lines poorly."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Sequential(
            _build_standardization(channels), nn.Conv2d(channels, _DETAIL_CHANNELS, 1), nn.ReLU()
        )
        self.downsample = nn.Sequential(
            nn.Conv2d(_DETAIL_CHANNELS, _DETAIL_CHANNELS, 3, padding=1, bias=False),
            nn.BatchNorm2d(_DETAIL_CHANNELS),
            nn.ReLU(),
            nn.Conv2d(_DETAIL_CHANNELS, EMBED_DIM, 2, stride=2),
        )

    def forward(self, fine_map: Tensor, padding_mask: Tensor) -> Tensor:
        reduced = self.reduce(fine_map)
        valid_mask = functional.interpolate((~padding_mask[:, None]).to(reduced.dtype), scale_factor=2.0)
        embedded: Tensor = self.downsample(reduced * valid_mask)
        return embedded
