"""The complete Auxcoformer network (section 3.1)."""

from torch import Tensor

from crack_perception.models.auxcoformer.backbone import build_backbone
from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.auxcoformer.detection import BOX_CHANNELS, STRIDES, BoxHead, DetectionNetwork
from crack_perception.models.auxcoformer.heads import MaskHead, RestoredHead
from crack_perception.models.auxcoformer.pruning import sort_hidden_channels
from crack_perception.models.auxcoformer.restoration import RestorationNetwork
from crack_perception.models.network import AnchorGrid, Network, Prediction, denormalize_pixels, normalize_pixels


class Auxcoformer(Network):
    def __init__(self, config: AuxcoformerConfig, class_count: int, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone, backbone_channels = build_backbone(config, pretrained)
        self.restoration = RestorationNetwork(config, backbone_channels) if config.restoration else None
        query_channels = self.restoration.channels[1:] if self.restoration else None
        self.detection = DetectionNetwork(config, backbone_channels[1:], query_channels)
        self.box_head = BoxHead(self.detection.channels, class_count)
        [head_channels] = config.scale_channels(config.restoration_channels[0])
        self.mask_head = MaskHead(backbone_channels[0], self.detection.channels[0], head_channels)
        self.restored_head = RestoredHead(head_channels) if config.restoration else None

    def extract_features(self, pixels: Tensor) -> list[Tensor]:
        """Return the normalised images, then the backbone's feature maps at strides 4 to 32."""
        images = normalize_pixels(pixels)
        return [images, *self.backbone(images)]

    def get_class_row_offsets(self) -> dict[str, int]:
        return {
            f"box_head.levels.{level}.1.{name}": BOX_CHANNELS
            for level in range(len(STRIDES))
            for name in ("weight", "bias")
        }

    def sort_channels(self, pixels: Tensor) -> None:
        sort_hidden_channels(self.backbone, normalize_pixels(pixels))

    def predict(self, features: list[Tensor], epsilon: Tensor, with_mask: bool, restore_count: int) -> Prediction:
        images, *backbone_maps = features
        restoration_maps = self.restoration(backbone_maps, epsilon) if self.restoration else None
        fused_maps = self.detection(backbone_maps[1:], restoration_maps[1:] if restoration_maps else None)
        restored_quarter = restored = None
        if restore_count and restoration_maps and self.restored_head:
            head, finest_map = self.restored_head, restoration_maps[0]
            restored_quarter = denormalize_pixels(head.restore_quarter_size(images, finest_map))
            restored = denormalize_pixels(head.restore_full_size(images[:restore_count], finest_map[:restore_count]))
        boxes, logits, anchor_points = self.box_head(fused_maps)
        return Prediction(
            boxes,
            logits,
            grid=AnchorGrid(anchor_points, STRIDES[0]),
            mask_logits=self.mask_head(images, backbone_maps[0], fused_maps[0]) if with_mask else None,
            restored_quarter=restored_quarter,
            restored=restored,
            feature_maps=tuple(fused_maps),
        )
