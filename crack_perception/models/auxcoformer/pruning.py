"""Structured pruning of the hidden channels in a timm backbone's inverted residual blocks."""

import scipy.linalg
import torch
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn

from crack_perception.errors import SettingError

# The tensors of a block whose output axis, or input axis, runs over the hidden channels.
_HIDDEN_OUTPUT_TENSORS = "conv_pw.", "bn1.", "conv_dw.", "bn2.", "se.conv_expand."
_HIDDEN_INPUT_TENSORS = "se.conv_reduce.weight", "conv_pwl.weight"


def _find_blocks(backbone: nn.Module) -> dict[str, InvertedResidual]:
    return {name: module for name, module in backbone.named_modules() if isinstance(module, InvertedResidual)}


def _select_channels(block: InvertedResidual, indices: Tensor) -> None:
    for name, tensor in block.state_dict(keep_vars=True).items():
        if tensor.dim() and name.startswith(_HIDDEN_OUTPUT_TENSORS + _HIDDEN_INPUT_TENSORS):
            axis = 1 if name in _HIDDEN_INPUT_TENSORS else 0
            tensor.data = tensor.data.index_select(axis, indices.to(tensor.device))
    block.conv_dw.groups = len(indices)


def prune_hidden_channels(backbone: nn.Module, channel_counts: tuple[int, ...]) -> None:
    """Keep the first `channel_counts[i]` hidden channels of block i. A count of 0 removes a residual block."""
    blocks = _find_blocks(backbone)
    if len(channel_counts) != len(blocks):
        raise SettingError(
            f"backbone_hidden needs {len(blocks)} values for this backbone, one per block, got {len(channel_counts)}"
        )
    for (name, block), count in zip(blocks.items(), channel_counts, strict=True):
        min_count = 0 if block.has_skip else 1
        max_count = block.conv_pw.out_channels
        if not min_count <= count <= max_count:
            raise SettingError(f"backbone_hidden: {name} takes {min_count} to {max_count} channels, got {count}")
        if count:
            _select_channels(block, torch.arange(count))
        else:
            backbone.set_submodule(name, nn.Identity())


@torch.no_grad()
def sort_hidden_channels(backbone: nn.Module, images: Tensor) -> None:
    """Sort each block's hidden channels by the variance on `images` that the preceding channels do not explain.

    The backbone's outputs do not change.
    """
    blocks = _find_blocks(backbone).values()
    permutations: dict[nn.Module, Tensor] = {}

    def rank_channels(projection: nn.Module, inputs: tuple[Tensor]) -> None:
        weight_norms = projection.get_parameter("weight").flatten(1).norm(dim=0)
        contributions = inputs[0].movedim(1, 0).flatten(1) * weight_norms[:, None]
        pivots = scipy.linalg.lapack.dpstrf(contributions.cov().double().cpu().numpy())[1]  # pivoted Cholesky
        permutations[projection] = torch.from_numpy(pivots - 1).long()

    hooks = [block.conv_pwl.register_forward_pre_hook(rank_channels) for block in blocks]
    backbone(images)
    for block, hook in zip(blocks, hooks, strict=True):
        hook.remove()
        _select_channels(block, permutations[block.conv_pwl])
