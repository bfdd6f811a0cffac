"""The contrastive patch network and its loss (section 3.4, Eq. 13)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.network import normalize_pixels
from crack_perception.training.config import PatchConfig
from crack_perception.training.losses.vgg import build_vgg16_layers

TEMPERATURE = 0.1
PATCH_SIZE_PX = 32  # in the image; a patch is resampled to the patch network's input size
MASKED_LOGIT = -1e4
_EMBEDDING_DIM = 32
_PATCHES_PER_SIDE = 3


def sample_patches(images: Tensor, centres: Tensor, size: int) -> Tensor:
    """Sample patches (B * N, 3, size, size) from images (B, 3, H, W), differentiably in their centres (B, N, 2)."""
    offsets = ((torch.arange(size, device=images.device) + 0.5) / size - 0.5) * PATCH_SIZE_PX
    xs, ys = (centres[:, :, None, None] + torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"), 2)).unbind(4)
    grid = torch.stack([xs / images.shape[3], ys / images.shape[2]], 4) * 2 - 1
    patches = functional.grid_sample(images.float(), grid.flatten(1, 2), padding_mode="border", align_corners=False)
    return patches.reshape(len(images), 3, -1, size, size).transpose(1, 2).flatten(0, 1)


class PatchNetwork(nn.Module):
    """Embeds patches so that those with a crack form one cluster, and those without another."""

    # The normal and offset of the hyperplane that separates the two clusters.
    crack_direction: Tensor
    crack_threshold: Tensor

    def __init__(self, config: PatchConfig, pretrained: bool) -> None:
        super().__init__()
        self.size = config.size
        self.layers = build_vgg16_layers(config.layers, pretrained)
        channels = [layer.out_channels for layer in self.layers if isinstance(layer, nn.Conv2d)][-1]
        self.projection = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, _EMBEDDING_DIM))
        self.register_buffer("crack_direction", torch.zeros(_EMBEDDING_DIM))
        self.register_buffer("crack_threshold", torch.zeros(()))

    def forward(self, patches: Tensor) -> Tensor:
        """Return unit embeddings (N, _EMBEDDING_DIM) of patches (N, 3, size, size)."""
        features = self.layers(normalize_pixels(patches).contiguous(memory_format=torch.channels_last))
        return functional.normalize(self.projection(features.mean((2, 3))).float())

    def compute_crack_score(self, embeddings: Tensor) -> Tensor:
        """Return a score that is positive for a patch with a crack."""
        return (embeddings * self.crack_direction).sum(-1) - self.crack_threshold

    def set_decision_boundary(self, centroids: Tensor) -> None:
        """Put the hyperplane midway between the crack-free centroid (row 0) and the crack centroid (row 1)."""
        self.crack_direction.copy_(centroids[1] - centroids[0])
        self.crack_threshold.copy_(centroids.mean(0) @ self.crack_direction)


def contrastive_loss(network: PatchNetwork, images: Tensor, boxes: Tensor) -> Tensor:
    """Compute Eq. 13 for one box (B, 4) per image. The loss (B,) is high if a crack continues across the box's side."""
    inner_centres = _compute_side_points(boxes, -PATCH_SIZE_PX / 2).detach()
    outer_centres = _compute_side_points(boxes, PATCH_SIZE_PX / 2)
    inner_embeddings, outer_embeddings = (
        network(sample_patches(images, centres, network.size)).reshape(len(boxes), -1, _EMBEDDING_DIM)
        for centres in (inner_centres, outer_centres)
    )
    xs, ys = outer_centres.unbind(2)
    is_in_image = (xs > 0) & (ys > 0) & (xs < images.shape[3]) & (ys < images.shape[2])
    inner_has_crack = network.compute_crack_score(inner_embeddings) > 0
    outer_has_crack = network.compute_crack_score(outer_embeddings) > 0
    has_negatives = ~outer_has_crack.all(1, keepdim=True)
    is_positive = inner_has_crack & outer_has_crack & is_in_image & has_negatives

    positive_logits = (inner_embeddings * outer_embeddings).sum(2) / TEMPERATURE
    pair_logits = (inner_embeddings[:, :, None] * outer_embeddings[:, None].detach()).sum(3) / TEMPERATURE
    negative_logits = pair_logits.masked_fill(outer_has_crack[:, None], MASKED_LOGIT)
    # -log(1 - p), where p is the softmax probability of the positive pair.
    losses = functional.softplus(positive_logits - negative_logits.logsumexp(2))
    return (losses * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)


def _compute_side_points(boxes: Tensor, margin_px: float) -> Tensor:
    """Return points (B, 4 * _PATCHES_PER_SIDE, 2) `margin_px` outside the left, top, right and bottom sides.

    Each point passes gradient only to the coordinate of its own side.
    """
    fractions = (torch.arange(_PATCHES_PER_SIDE, device=boxes.device) + 0.5) / _PATCHES_PER_SIDE
    top_left, bottom_right = boxes[..., None].expand(-1, -1, _PATCHES_PER_SIDE).chunk(2, 1)
    xs, ys = torch.lerp(top_left, bottom_right, fractions).detach().unbind(1)
    left, top = (top_left - margin_px).unbind(1)
    right, bottom = (bottom_right + margin_px).unbind(1)
    return torch.cat([torch.stack(side, 2) for side in ((left, ys), (xs, top), (right, ys), (xs, bottom))], 1)
