"""Pretraining of the patch network on patches with and without a crack, with a supervised contrastive loss."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from crack_perception.training.data.batch import Batch
from crack_perception.training.losses.contrastive import (
    MASKED_LOGIT,
    PATCH_SIZE_PX,
    TEMPERATURE,
    PatchNetwork,
    sample_patches,
)

_MAX_PATCHES_PER_CLASS = 4  # from each image
_CELL_SIZE_PX = PATCH_SIZE_PX // 4
_ACCURACY_MOMENTUM = 0.1
_CENTROID_MOMENTUM = 0.2


def pretrain_patch_network(network: PatchNetwork, batches: Iterable[Batch], seed: int) -> float:
    """Train and freeze `network`. Return the moving average of its accuracy on each batch before training on it."""
    device, generator = network.crack_direction.device, torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(
        [{"params": network.layers.parameters(), "lr": 5e-5}, {"params": network.projection.parameters(), "lr": 1e-3}]
    )
    accuracy = 0.5
    centroids = torch.zeros(2, len(network.crack_direction), device=device)  # without a crack, and with one
    for batch in batches:
        patches, has_crack = (tensor.to(device) for tensor in _sample_labelled_patches(batch, network.size, generator))
        if min(has_crack.sum().item(), (~has_crack).sum().item()) < 2:
            continue
        embeddings = network(patches)
        optimizer.zero_grad()
        _supervised_contrastive_loss(embeddings, has_crack).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        with torch.no_grad():
            is_correct = (network.compute_crack_score(embeddings) > 0) == has_crack
            accuracy += _ACCURACY_MOMENTUM * (is_correct.float().mean().item() - accuracy)
            batch_centroids = torch.stack([embeddings[~has_crack].mean(0), embeddings[has_crack].mean(0)])
            network.set_decision_boundary(centroids.lerp_(batch_centroids, _CENTROID_MOMENTUM))
    network.requires_grad_(False)
    return accuracy


def _sample_labelled_patches(batch: Batch, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return patches (N, 3, size, size), and whether each shows a crack."""
    patches, labels = [torch.empty(0, 3, size, size)], []
    for image, mask, valid_mask in zip(batch.clear, batch.masks, batch.valid_masks, strict=True):
        is_crack, is_unknown = functional.max_pool2d(torch.stack([mask > 127, ~valid_mask]).float(), _CELL_SIZE_PX) > 0
        is_background = functional.max_pool2d((is_crack | is_unknown)[None].float(), 5, 1, 2)[0] == 0
        for is_candidate, has_crack in ((is_crack, True), (is_background, False)):
            cells_xy = is_candidate.nonzero().flip(1)
            cells_xy = cells_xy[torch.randperm(len(cells_xy), generator=generator)[:_MAX_PATCHES_PER_CLASS]]
            if len(cells_xy):
                centres = (cells_xy + torch.rand(cells_xy.shape, generator=generator)) * _CELL_SIZE_PX
                patches.append(sample_patches(image[None], centres[None], size))
                labels += [has_crack] * len(cells_xy)
    return torch.cat(patches), torch.tensor(labels, dtype=torch.bool)


def _supervised_contrastive_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Compute the loss of Khosla et al. (2020) for unit `embeddings` (N, D) and `labels` (N,)."""
    is_diagonal = torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
    log_probabilities = (embeddings @ embeddings.T / TEMPERATURE).masked_fill(is_diagonal, MASKED_LOGIT).log_softmax(1)
    is_positive = (labels[:, None] == labels) & ~is_diagonal
    return -((log_probabilities * is_positive).sum(1) / is_positive.sum(1)).mean()
