"""The box and class heads (section 2.1)."""

import math

import torch
from torch import Tensor, nn

from crack_perception.models.pcdetr.backbone import STRIDE
from crack_perception.models.pcdetr.transformer import EMBED_DIM, MASKED_LOGIT

PRIOR_BOX_SIZE_PX = 3.0 * STRIDE
_MAX_LOG_SCALE = 4
_CLASS_PRIOR = 0.01


class BoxHead(nn.Module):
    """The paper's three-layer perceptron."""

    def __init__(self) -> None:
        super().__init__()
        output = nn.Linear(EMBED_DIM, 4)
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        self.layers = nn.Sequential(
            nn.Linear(EMBED_DIM, EMBED_DIM), nn.ReLU(), nn.Linear(EMBED_DIM, EMBED_DIM), nn.ReLU(), output
        )

    def forward(self, tokens: Tensor, reference_points: Tensor) -> Tensor:
        """Return cxcywh boxes (B, N, 4) in pixels, regressed relative to each token's reference point."""
        deltas = self.layers(tokens).float()
        sizes = PRIOR_BOX_SIZE_PX * deltas[..., 2:].clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE).exp()
        centres = reference_points + deltas[..., :2] * (sizes.detach() + STRIDE) / 4
        return torch.cat([centres, sizes], 2)


class ClassHead(nn.Module):
    """A softmax over the classes and the background."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(EMBED_DIM, class_count + 1)
        self.linear.bias = nn.Parameter(torch.tensor([math.log(_CLASS_PRIOR)] * class_count + [0.0]))

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the log-odds (B, N, classes) of each class, whose sigmoid is its softmax probability."""
        logits: Tensor = self.linear(tokens).float()
        class_count = logits.shape[2] - 1
        other_logits = logits[:, :, None] + MASKED_LOGIT * torch.eye(class_count, class_count + 1, device=logits.device)
        return logits[..., :class_count] - other_logits.logsumexp(3)
