"""The layers of the lightweight transformer (section 2.3).

Each attention head has a fixed spatial bias, because unbiased attention needs hundreds of epochs to become local.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.geometry.boxes_torch import box_iou_cxcywh
from crack_perception.models.pcdetr.backbone import STRIDE
from crack_perception.models.pcdetr.position import compute_relative_offsets

EMBED_DIM = 256
HEAD_COUNT = 8
LAYER_COUNT = 3
MASKED_LOGIT = -1e4  # finite, so that a fully padded image gives no NaN
_FEED_FORWARD_DIM = 2048
_MAX_BIASED_IOU = 0.5
_MAX_RELATIVE_OFFSET = 8

# Slopes of the attention bias, one per head.
_X_DISTANCE_SLOPES = 2, 1, 0.15, 2, 0.3, 1, 0.4, 0.1  # with those for y: local, row, column and global heads
_Y_DISTANCE_SLOPES = 2, 1, 2, 0.15, 1, 0.3, 0.4, 0.1
_BOX_OFFSET_SLOPES = 3, 2, 1, 1, 0.5, 0.5, 0.25, 0.1  # penalty on a cell's squared offset from the query's box
_IOU_SLOPES = 16, 12, 8, 8, 6, 4, 2, 0  # bonus on the IoU of two queries' boxes


class Memory(NamedTuple):
    """The image tokens, one per stride-32 cell."""

    tokens: Tensor  # (B, M, EMBED_DIM)
    position_encoding: Tensor  # (M, EMBED_DIM)
    points: Tensor  # (M, 2): cell centres in pixels
    padding_bias: Tensor  # (B, M): MASKED_LOGIT on padding, else 0


class Queries(NamedTuple):
    """The object queries, with the previous layer's predictions."""

    tokens: Tensor  # (B, N, EMBED_DIM)
    position_encoding: Tensor  # (B, N, EMBED_DIM)
    boxes_cxcywh: Tensor  # (B, N, 4)
    max_logits: Tensor  # (B, N)


def _register_slopes(module: nn.Module, name: str, slopes: tuple[float, ...]) -> None:
    """Register `slopes` as a buffer (HEAD_COUNT, 1, 1): a CUDA graph cannot capture a copy from pageable memory."""
    module.register_buffer(name, torch.tensor(slopes, dtype=torch.float32)[:, None, None], persistent=False)


class Residual(nn.Module):
    """Projects a branch, adds it to the tokens and normalises the sum. The projection starts with zero weights."""

    def __init__(self, in_features: int, dropout: float) -> None:
        super().__init__()
        self.output = nn.Linear(in_features, EMBED_DIM)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(EMBED_DIM)
        nn.init.zeros_(self.output.weight)

    def forward(self, tokens: Tensor, branch: Tensor) -> Tensor:
        output: Tensor = self.norm(tokens + self.dropout(self.output(branch)))
        return output


class FeedForward(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.hidden = nn.Linear(EMBED_DIM, _FEED_FORWARD_DIM)
        self.residual = Residual(_FEED_FORWARD_DIM, dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.residual(tokens, self.hidden(tokens).relu())
        return output


class Attention(nn.Module):
    """Multi-head attention with an additive bias.

    With `relation_dim`, each head also averages that many pairwise query-key features by its attention weights.
    """

    def __init__(self, dropout: float, relation_dim: int = 0) -> None:
        super().__init__()
        self.query = nn.Linear(EMBED_DIM, EMBED_DIM)
        self.key = nn.Linear(EMBED_DIM, EMBED_DIM)
        self.value = nn.Linear(EMBED_DIM, EMBED_DIM)
        self.residual = Residual(EMBED_DIM, dropout)
        self.relation_proj = nn.Linear(HEAD_COUNT * relation_dim, EMBED_DIM) if relation_dim else None

    def forward(
        self, target: Memory | Queries, source: Memory | Queries, bias: Tensor, relations: Tensor | None = None
    ) -> Tensor:
        """Attend from N target to M source tokens, with `bias` (B, HEAD_COUNT, N, M) and `relations` (B, N, M, R)."""
        tokens = target.tokens
        query = _split_heads(self.query(tokens + target.position_encoding))
        key = _split_heads(self.key(source.tokens + source.position_encoding))
        value = _split_heads(self.value(source.tokens))
        scale = query.shape[3] ** -0.5
        bias = bias.to(query.dtype)
        if self.relation_proj is None or relations is None:
            attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
        else:
            weights = (query @ key.transpose(2, 3) * scale + bias).softmax(3)
            attended = weights @ value
            tokens = tokens + self.relation_proj((weights.transpose(1, 2) @ relations.to(weights.dtype)).flatten(2))
        output: Tensor = self.residual(tokens, attended.transpose(1, 2).flatten(2))
        return output


def _split_heads(tokens: Tensor) -> Tensor:
    return torch.unflatten(tokens, 2, (HEAD_COUNT, -1)).transpose(1, 2)


class EncoderLayer(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.self_attn = Attention(dropout)
        self.feed_forward = FeedForward(dropout)

    def forward(self, memory: Memory, bias: Tensor) -> Memory:
        return memory._replace(tokens=self.feed_forward(self.self_attn(memory, memory, bias)))


class Encoder(nn.Module):
    x_slopes: Tensor
    y_slopes: Tensor

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(dropout) for _ in range(LAYER_COUNT))
        _register_slopes(self, "x_slopes", _X_DISTANCE_SLOPES)
        _register_slopes(self, "y_slopes", _Y_DISTANCE_SLOPES)

    def forward(self, memory: Memory) -> Memory:
        distances = (memory.points[:, None] - memory.points).abs() / STRIDE
        padding_bias = memory.padding_bias[:, None, None]
        bias = padding_bias - self.x_slopes * distances[..., 0] - self.y_slopes * distances[..., 1]
        for layer in self.layers:
            memory = layer(memory, bias)
        return memory


class DecoderLayer(nn.Module):
    offset_slopes: Tensor
    iou_slopes: Tensor

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.self_attn = Attention(dropout, relation_dim=7)
        self.cross_attn = Attention(dropout, relation_dim=4)
        self.feed_forward = FeedForward(dropout)
        _register_slopes(self, "offset_slopes", _BOX_OFFSET_SLOPES)
        _register_slopes(self, "iou_slopes", _IOU_SLOPES)

    def forward(self, queries: Queries, memory: Memory) -> Tensor:
        tokens = self.self_attn(queries, queries, *self._relate_queries(queries))
        tokens = self.cross_attn(queries._replace(tokens=tokens), memory, *self._relate_to_memory(queries, memory))
        output: Tensor = self.feed_forward(tokens)
        return output

    def _relate_queries(self, queries: Queries) -> tuple[Tensor, Tensor]:
        """Return the self-attention's bias and relations, from which a query learns that it is a duplicate."""
        boxes, logits = queries.boxes_cxcywh, queries.max_logits
        iou = box_iou_cxcywh(boxes / STRIDE)  # areas in pixels would overflow float16
        logit_margins = (2 * (logits[:, None] - logits[:, :, None])).tanh()
        query_boxes, key_boxes = boxes[:, :, None], boxes[:, None]
        centre_deltas = (key_boxes[..., :2] - query_boxes[..., :2]) / query_boxes[..., 2:]
        size_deltas = (key_boxes[..., 2:] / query_boxes[..., 2:]).log()
        box_deltas = torch.cat([centre_deltas, size_deltas], 3).tanh()
        bias = self.iou_slopes * iou.clamp(max=_MAX_BIASED_IOU)[:, None] + logits[:, None, None]
        return bias, torch.cat([torch.stack([iou, logit_margins, iou * logit_margins], 3), box_deltas], 3)

    def _relate_to_memory(self, queries: Queries, memory: Memory) -> tuple[Tensor, Tensor]:
        """Return the cross-attention's bias, which favours cells in and near each query's box, and its relations."""
        offsets = compute_relative_offsets(queries.boxes_cxcywh, memory.points)
        offsets = offsets.clamp(-_MAX_RELATIVE_OFFSET, _MAX_RELATIVE_OFFSET)
        bias = memory.padding_bias[:, None, None] - self.offset_slopes * offsets.square().sum(3)[:, None]
        return bias, torch.cat([offsets, offsets.abs()], 3)
