"""Workarounds for torch's slow bfloat16 kernels on a CPU."""

import torch
from torch import Tensor, nn


def select_precision(requested: str, on_gpu: bool) -> str:
    """Return `requested`, or "fp32" on a CPU that would emulate bfloat16, which is many times slower."""
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    has_bfloat16 = on_gpu or (has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return "fp32" if requested == "bf16" and not has_bfloat16 else requested


class _Float32Conv(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


def avoid_slow_kernels(network: nn.Module) -> None:
    """Run strided and large depthwise convolutions in float32: their bfloat16 gradients take 2 to 10 times as long."""
    for module in network.modules():
        if type(module) is nn.Conv2d and module.groups > 1 and (module.stride[0] > 1 or module.kernel_size[0] > 3):
            module.__class__ = _Float32Conv
