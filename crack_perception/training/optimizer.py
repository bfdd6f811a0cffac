"""The optimizer, its learning-rate schedule, and the exponential moving average (EMA) of the weights."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from crack_perception.training.config import OptimizerConfig

_FINAL_RATE_FRACTION = 0.02
_ADAM_BETA2 = 0.99


def build_optimizer(network: nn.Module, adapters: nn.Module, config: OptimizerConfig) -> torch.optim.Optimizer:
    """Build the optimizer. A training state stores its moments by index, so the order of parameters is fixed."""
    grouped_parameters: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        is_in_backbone = name.startswith("backbone.")
        learning_rate = config.learning_rate * (config.backbone_rate if is_in_backbone else 1)
        has_weight_decay = parameter.dim() == 4 or (parameter.dim() == 2 and not is_in_backbone)
        grouped_parameters[learning_rate, config.weight_decay if has_weight_decay else 0].append(parameter)
    groups = [
        {"params": parameters, "peak_lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), parameters in grouped_parameters.items()
    ]
    if adapter_parameters := list(adapters.parameters()):
        groups.append({"params": adapter_parameters, "peak_lr": config.learning_rate, "weight_decay": 0})
    if config.name == "sgd":
        return torch.optim.SGD(groups, config.learning_rate, config.momentum)
    return torch.optim.AdamW(groups, config.learning_rate, (config.momentum, _ADAM_BETA2), fused=True)


def set_learning_rate(optimizer: torch.optim.Optimizer, step: int, step_count: int, warmup_steps: int) -> None:
    """Set the learning rate for `step`: a cosine decay, multiplied by a linear warm-up."""
    decay = _FINAL_RATE_FRACTION + (1 - _FINAL_RATE_FRACTION) * (1 + math.cos(math.pi * step / step_count)) / 2
    warmup = min(1, (step + 1) / (warmup_steps + 1))
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * decay * warmup


class ModelEma:
    """Maintains the EMA of `network` in `ema_network`. Both must already be on their device."""

    def __init__(self, ema_network: nn.Module, network: nn.Module, decay: float) -> None:
        self._decay = decay
        self._ema_tensors = _list_float_tensors(ema_network)
        self._tensors = _list_float_tensors(network)

    def update(self, step: int) -> None:
        """Update the EMA. The decay is lower in the first steps, so that the initial weights fade quickly."""
        decay = min(self._decay, (1 + step) / (10 + step))
        get_ema_multi_avg_fn(decay)(self._ema_tensors, self._tensors, None)  # type: ignore[no-untyped-call]


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
