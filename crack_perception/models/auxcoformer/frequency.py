"""The 3D frequency augmentation block (Eq. 1-8), written as matrix products so that every back end compiles it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH_SIZE = 16
GROUP_SIZE = 8
# Epsilon is a threshold in 8-bit pixel units, so the block scales and clips its input to that range.
_INPUT_STD = 32.0
_MAX_INPUT_MAGNITUDE = 128.0
_SELF_MATCH_BONUS = 1e12  # ranks each patch first in its own group, even against an identical patch


def make_dct_matrix(size: int) -> Tensor:
    """Return the orthonormal DCT-II matrix (Eq. 3-6), with one frequency per row. Its transpose is its inverse."""
    rows = [
        [
            math.sqrt((2 if frequency else 1) / size) * math.cos(math.pi * frequency * (2 * x + 1) / (2 * size))
            for x in range(size)
        ]
        for frequency in range(size)
    ]
    return torch.tensor(rows)


def match_patches(patches: Tensor) -> Tensor:
    """Return indices (B, N, L) for patches (B, N, D): each patch itself, then its nearest neighbours (Eq. 1)."""
    patch_count = patches.shape[1]
    # In float16 these sums overflow, and the differences between them are lost to rounding.
    with torch.autocast(patches.device.type, enabled=False):
        vectors = patches.detach().float()
        # The negative squared distance without the reference patch's norm, which is constant along a row.
        similarity = 2 * vectors @ vectors.transpose(1, 2) - vectors.square().sum(2)[:, None]
        indices = torch.arange(patch_count, device=patches.device)
        similarity = similarity + (indices[:, None] == indices).float() * _SELF_MATCH_BONUS
        return similarity.topk(min(GROUP_SIZE, patch_count), dim=2).indices


class FrequencyAugmentation(nn.Module):
    """Groups similar patches, doubles each group's large 3D DCT coefficients, and adds the result as a residual."""

    patch_dct: Tensor
    ac_mask: Tensor  # 0 at each group's DC coefficient, 1 elsewhere

    def __init__(self, channels: int, reduced_channels: int, signed_threshold: bool) -> None:
        super().__init__()
        self.signed_threshold = signed_threshold
        self.reduce = nn.Sequential(
            nn.Conv2d(channels, reduced_channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(reduced_channels, affine=False),
        )
        self.expand = nn.Conv2d(reduced_channels, channels, 3, padding=1)
        row_dct = make_dct_matrix(PATCH_SIZE)
        self.register_buffer("patch_dct", torch.kron(row_dct, row_dct), persistent=False)
        for group_size in range(1, GROUP_SIZE + 1):
            self.register_buffer(f"group_dct_{group_size}", make_dct_matrix(group_size), persistent=False)
        ac_mask = torch.ones(GROUP_SIZE, reduced_channels, PATCH_SIZE**2)
        ac_mask[0, :, 0] = 0
        self.register_buffer("ac_mask", ac_mask.flatten(1), persistent=False)

    def forward(self, features: Tensor, epsilon: Tensor) -> Tensor:
        """Augment features (B, C, H, W); the result has the same shape."""
        coefficients, aggregation_weights = self.transform_groups(self.extract_patches(features))
        coefficients = coefficients + coefficients * self.compute_amplification_mask(coefficients, epsilon)
        patches = self.invert_groups(coefficients, aggregation_weights)
        residual: Tensor = self.expand(_assemble_patches(patches, *features.shape[2:]) / _INPUT_STD)
        return features + residual

    def extract_patches(self, features: Tensor) -> Tensor:
        """Split features (B, C, H, W) into patches (B, N, reduced_channels, PATCH_SIZE ** 2), in pixel units."""
        reduced: Tensor = (self.reduce(features) * _INPUT_STD).clamp(-_MAX_INPUT_MAGNITUDE, _MAX_INPUT_MAGNITUDE)
        batch_size, channels, height, width = reduced.shape
        if height % PATCH_SIZE or width % PATCH_SIZE:
            reduced = functional.pad(reduced, (0, -width % PATCH_SIZE, 0, -height % PATCH_SIZE))
        grid = reduced.reshape(batch_size, channels, -1, PATCH_SIZE, reduced.shape[3] // PATCH_SIZE, PATCH_SIZE)
        return grid.permute(0, 2, 4, 1, 3, 5).reshape(batch_size, -1, channels, PATCH_SIZE**2)

    def transform_groups(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the 3D DCT to each patch's group (Eq. 2).

        Returns coefficients (B, N, L, reduced_channels * PATCH_SIZE ** 2) and aggregation weights (B, N * L, N).
        """
        batch_size, patch_count = patches.shape[:2]
        neighbours = match_patches(patches.flatten(2))
        group_size = neighbours.shape[2]
        membership = (neighbours[..., None] == torch.arange(patch_count, device=patches.device)).to(patches.dtype)
        # The DCT is separable, so each patch is transformed once, regardless of how many groups contain it.
        spectra = (patches @ self.patch_dct.T).flatten(2)
        group_transform = (self.get_buffer(f"group_dct_{group_size}") @ membership).flatten(1, 2)
        coefficients = (group_transform @ spectra).reshape(batch_size, patch_count, group_size, -1)
        return coefficients, group_transform / membership.sum((1, 2))[:, None]

    def compute_amplification_mask(self, coefficients: Tensor, epsilon: Tensor) -> Tensor:
        """Return 1 for each AC coefficient that reaches `epsilon` and is therefore doubled, else 0 (Eq. 7)."""
        values = coefficients.detach() if self.signed_threshold else coefficients.detach().abs()
        ac_mask = self.ac_mask[: coefficients.shape[2]].to(values.dtype)
        return (values >= epsilon.to(values.dtype)).to(values.dtype) * ac_mask

    def invert_groups(self, coefficients: Tensor, aggregation_weights: Tensor) -> Tensor:
        """Apply the inverse 3D DCT (Eq. 8), and average each patch's estimates over the groups that contain it."""
        spectra = aggregation_weights.transpose(1, 2) @ coefficients.flatten(1, 2)
        return spectra.reshape(*spectra.shape[:2], -1, PATCH_SIZE**2) @ self.patch_dct


def _assemble_patches(patches: Tensor, height: int, width: int) -> Tensor:
    """Arrange patches (B, N, C, PATCH_SIZE ** 2) as a map (B, C, height, width), cropping the padding."""
    row_count, column_count = math.ceil(height / PATCH_SIZE), math.ceil(width / PATCH_SIZE)
    grid = patches.reshape(patches.shape[0], row_count, column_count, -1, PATCH_SIZE, PATCH_SIZE)
    return grid.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)[..., :height, :width]
