"""The final phase of a run, in which batch norms use their running statistics as they do at inference.

A rare texture, such as a manhole cover, dominates the statistics of a small batch, which normalise it away. Under
the running statistics it produces extreme activations, and false detections that training has never penalised.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from crack_perception.training.config import TrainingConfig


class BatchNormSchedule:
    """Selects the steps with frozen statistics, and switches the batch norms that are initially in training mode."""

    def __init__(self, network: nn.Module, config: TrainingConfig) -> None:
        self._norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d) and module.training]
        self._first_frozen_step = config.steps - round(config.frozen_batch_norm * config.steps)

    def is_frozen_at(self, step: int) -> bool:
        """Return whether the zero-based `step` is in the final phase. A network without batch norms has none."""
        return bool(self._norms) and step >= self._first_frozen_step

    def set_frozen(self, is_frozen: bool) -> None:
        """Fix or release the running statistics. The affine parameters are trained in both modes."""
        for norm in self._norms:
            norm.train(not is_frozen)


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """Put `network` in eval mode for the block, then restore the mode of each submodule."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training
