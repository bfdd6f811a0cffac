"""Forward and backward passes replayed as CUDA graphs: a small network is limited by kernel launch overhead."""

import copy
import gc
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from crack_perception.inference.backends.cuda import pause_garbage_collection
from crack_perception.training.data.batch import Batch

GradientFunction: TypeAlias = Callable[[Batch], dict[str, Tensor]]  # sets the gradients and returns detached losses
_WARM_UP_RUNS = 3


class _CapturedStep(NamedTuple):
    """A graph, and the static tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    batch: Batch
    losses: dict[str, Tensor]
    gradients: list[Tensor | None]


class CudaGraphStep:
    """Replaces `compute_gradients` with a CUDA graph for each batch shape.

    `compute_gradients` must not synchronise with the host or copy from it. A graph fixes the mode of each module, so
    a change between training and eval mode requires a new instance. The tensors of `model` may change only in place.
    """

    def __init__(self, compute_gradients: GradientFunction, model: nn.Module) -> None:
        self._compute_gradients = compute_gradients
        self._model = model
        self._parameters = list(model.parameters())
        self._steps: dict[tuple[torch.Size, torch.Size], _CapturedStep] = {}
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        # One replay may overwrite the outputs of another graph in the pool, but those have been consumed by then.
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        shapes = batch.degraded.shape, batch.labels.shape
        if shapes not in self._steps:
            self._steps[shapes] = self._capture_step(batch)
        step = self._steps[shapes]
        for static_input, value in zip(step.batch, batch, strict=True):
            if isinstance(static_input, Tensor) and isinstance(value, Tensor):
                static_input.copy_(value)
        step.graph.replay()
        for parameter, gradient in zip(self._parameters, step.gradients, strict=True):
            parameter.grad = gradient
        return {name: loss.clone() for name, loss in step.losses.items()}

    def _capture_step(self, batch: Batch) -> _CapturedStep:
        static_batch, graph = copy.deepcopy(batch), torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        gc.collect()  # frees unreachable graphs before the capture
        # The stream context also restores the current stream after a failed capture.
        with pause_garbage_collection(), torch.cuda.stream(self._stream):
            warm_up(self._compute_gradients, self._model, static_batch)
            # The default mode, "global", would fail the allocations of the data loader's pin-memory thread.
            with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
                losses = self._compute_gradients(static_batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return _CapturedStep(graph, static_batch, losses, [parameter.grad for parameter in self._parameters])


def warm_up(compute_gradients: GradientFunction, model: nn.Module, batch: Batch) -> None:
    """Trigger the lazy initialisation that cannot be captured, preserving batch norm statistics and the RNG state.

    Leaves the gradients None, so that the captured backward pass assigns them instead of accumulating.
    """
    saved_buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    with torch.random.fork_rng(devices=[batch.degraded.device] if batch.degraded.is_cuda else []):
        for _ in range(_WARM_UP_RUNS):
            compute_gradients(batch)
            model.zero_grad(set_to_none=True)
    for buffer, saved_buffer in saved_buffers:
        buffer.copy_(saved_buffer)
