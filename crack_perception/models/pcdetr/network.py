"""The complete PCDETR network (section 2.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.geometry.boxes_torch import box_cxcywh_to_xyxy
from crack_perception.models.architecture import PAD_VALUE
from crack_perception.models.network import AnchorGrid, Network, Prediction, make_anchor_points, normalize_pixels
from crack_perception.models.pcdetr.backbone import STRIDE, ParallelBackbone
from crack_perception.models.pcdetr.config import PcdetrConfig
from crack_perception.models.pcdetr.embedding import Embedding
from crack_perception.models.pcdetr.heads import PRIOR_BOX_SIZE_PX, BoxHead, ClassHead
from crack_perception.models.pcdetr.position import encode_positions
from crack_perception.models.pcdetr.transformer import (
    EMBED_DIM,
    LAYER_COUNT,
    MASKED_LOGIT,
    DecoderLayer,
    Encoder,
    Memory,
    Queries,
)

_MIN_QUERY_LOGIT = -10


class Pcdetr(Network):
    def __init__(self, config: PcdetrConfig, class_count: int, pretrained: bool = False) -> None:
        super().__init__()
        self.query_count = config.queries
        self.backbone = backbone = ParallelBackbone(config, pretrained)
        self.embedding = Embedding(config, backbone.channels)
        self.encoder = Encoder(config.dropout)
        self.decoder = nn.ModuleList(DecoderLayer(config.dropout) for _ in range(LAYER_COUNT))
        self.box_head = BoxHead()
        self.proposal_head = ClassHead(class_count)
        self.class_head = ClassHead(class_count)
        self.query_state_proj = nn.Linear(3, EMBED_DIM)  # of a query's log width, log height and maximum logit

    def extract_features(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps at strides 16 and 32, and a mask of the stride-32 cells that are all padding."""
        padding_mask = functional.max_pool2d((pixels - PAD_VALUE).abs(), STRIDE).amax(1) < 0.5
        return [*self.backbone(normalize_pixels(pixels)), padding_mask]

    def predict(self, features: list[Tensor], epsilon: Tensor, with_mask: bool, restore_count: int) -> Prediction:
        memory = self._encode_features(*features)
        boxes_cxcywh = self.box_head(memory.tokens, memory.points)
        logits = self.proposal_head(memory.tokens) + memory.padding_bias[..., None]
        proposals = Prediction(box_cxcywh_to_xyxy(boxes_cxcywh), logits, AnchorGrid(memory.points, STRIDE))
        *intermediate_outputs, final_output = self._decode_proposals(memory, boxes_cxcywh, logits)
        return final_output._replace(aux_outputs=(proposals, *intermediate_outputs))

    def get_class_row_offsets(self) -> dict[str, int]:
        return {f"{head}.linear.{name}": 0 for head in ("proposal_head", "class_head") for name in ("weight", "bias")}

    def _encode_features(self, fine_map: Tensor, coarse_map: Tensor, padding_mask: Tensor) -> Memory:
        points = make_anchor_points(padding_mask, STRIDE)
        padding_bias = MASKED_LOGIT * padding_mask.flatten(1).float()
        tokens = self.embedding(fine_map, coarse_map, padding_mask)
        position_encoding = encode_positions(points, EMBED_DIM).to(tokens.dtype)
        memory: Memory = self.encoder(Memory(tokens, position_encoding, points, padding_bias))
        return memory

    def _decode_proposals(self, memory: Memory, boxes_cxcywh: Tensor, logits: Tensor) -> list[Prediction]:
        """Refine the top-scoring proposals, and return each decoder layer's prediction.

        The paper does not specify how its queries are initialised.
        """
        indices = logits.amax(2).topk(min(self.query_count, len(memory.points))).indices
        tokens, boxes_cxcywh, logits, padding_bias = (
            values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))
            for values in (memory.tokens, boxes_cxcywh, logits, memory.padding_bias[..., None])
        )
        reference_points = memory.points[indices]
        predictions = []
        for layer in self.decoder:
            tokens = layer(self._build_queries(tokens, boxes_cxcywh.detach(), logits.detach(), padding_bias), memory)
            boxes_cxcywh = self.box_head(tokens, reference_points)
            logits = self.class_head(tokens)
            predictions.append(Prediction(box_cxcywh_to_xyxy(boxes_cxcywh), logits + padding_bias))
        return predictions

    def _build_queries(self, tokens: Tensor, boxes_cxcywh: Tensor, logits: Tensor, padding_bias: Tensor) -> Queries:
        """Condition `tokens` on the previous layer's boxes and logits."""
        max_logits = logits.amax(2).clamp(min=_MIN_QUERY_LOGIT)
        state = torch.cat([(boxes_cxcywh[..., 2:] / PRIOR_BOX_SIZE_PX).log(), max_logits[..., None] / 2], 2)
        return Queries(
            tokens + self.query_state_proj(state.to(tokens.dtype)),
            encode_positions(boxes_cxcywh[..., :2], EMBED_DIM).to(tokens.dtype),
            boxes_cxcywh,
            max_logits + padding_bias[..., 0],
        )
