"""The double-channel feature extractor (section 2.2)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.hub import create_timm_model, freeze_as_buffers
from crack_perception.models.network import convert_stem_to_bgr
from crack_perception.models.pcdetr.config import PcdetrConfig

STRIDE = 32
_SWIN_VARIANTS = {"T": ("tiny", 768), "S": ("small", 768), "B": ("base", 1024)}  # timm's name, output channels
_RESNET_CHANNELS = 512


def _extract_last_two_stages(network: Any, images: Tensor) -> list[Tensor]:
    feature_maps = network.forward_intermediates(images, indices=2, norm=True, intermediates_only=True)
    return [feature_map.permute(0, 2, 3, 1) for feature_map in feature_maps]


class ParallelBackbone(nn.Module):
    """A Swin transformer and a ResNet-18 on the same images."""

    def __init__(self, config: PcdetrConfig, pretrained: bool) -> None:
        super().__init__()
        variant, swin_channels = _SWIN_VARIANTS[config.size]
        pretrained = pretrained or config.frozen_backbones
        swin_name = f"swin_{variant}_patch4_window7_224.ms_in1k"
        self.swin = create_timm_model(swin_name, pretrained, num_classes=0, strict_img_size=False)
        self.resnet = create_timm_model("resnet18.a1_in1k", pretrained, num_classes=0)
        self.channels = swin_channels + _RESNET_CHANNELS  # at stride 32; half as many at stride 16
        convert_stem_to_bgr(self.swin)
        convert_stem_to_bgr(self.resnet)
        if config.frozen_backbones:
            freeze_as_buffers(self)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return both networks' concatenated feature maps at strides 16 and 32, each (B, rows, columns, channels)."""
        swin_maps = _extract_last_two_stages(self.swin, images)
        resnet_maps = _extract_last_two_stages(self.resnet, images)
        swin_maps[0] = functional.layer_norm(swin_maps[0], swin_maps[0].shape[3:])  # Swin normalises only the last
        return [
            torch.cat([swin_map.to(resnet_map.dtype), resnet_map], 3)
            for swin_map, resnet_map in zip(swin_maps, resnet_maps, strict=True)
        ]
