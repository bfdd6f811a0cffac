"""torch on an NVIDIA GPU, in float16, replayed as a CUDA graph."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from crack_perception.arrays import ImageU8
from crack_perception.errors import NoDeviceError
from crack_perception.inference.backends.base import EngineSpec, NetworkOutputs, NetworkRunner
from crack_perception.inference.backends.graph import InferenceGraph
from crack_perception.inference.backends.reference import verify_runner

_WARM_UP_RUNS = 3
_STREAM_POOL_SIZE = 32  # torch.cuda.Stream() cycles through a pool of this size

# Held for a whole build: a process may have only one capture under way, and the device-wide synchronisation in
# another build (torch.cuda.graph, TensorRT's compiler) would invalidate it.
BUILD_LOCK = threading.RLock()
# Excludes replays during a capture: both use the state of torch's CUDA generator, and they can share a stream.
_CAPTURE_LOCK = threading.Lock()
_live_runners: "weakref.WeakSet[CudaGraphRunner]" = weakref.WeakSet()


def build_runner(spec: EngineSpec) -> NetworkRunner:
    require_gpu()
    with BUILD_LOCK:
        runner = CudaGraphRunner(build_float16_graph(spec), spec)
    verify_runner(runner, spec)
    return runner


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise NoDeviceError(f"torch {torch.__version__} finds no CUDA device")


def build_float16_graph(spec: EngineSpec) -> InferenceGraph:
    """Build the graph on the calling thread's current CUDA device, in float16 and channels-last layout."""
    graph = InferenceGraph(spec)
    fold_batch_norms(graph)
    graph.to("cuda", torch.half, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return graph


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into the preceding convolution: it saves a kernel, and variances can overflow float16."""
    for (convolution_name, convolution), (norm_name, norm) in pairwise(list(network.named_modules())):
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            network.set_submodule(convolution_name, fuse_conv_bn_eval(convolution, norm))
            network.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms include the activation


class CudaGraphRunner:
    """Captures one call of `network` as a CUDA graph and replays it, with one synchronisation per call.

    Any thread may call it, one at a time: it has a single set of buffers.
    """

    def __init__(self, network: Callable[[Tensor, Tensor], Sequence[Tensor]], spec: EngineSpec) -> None:
        self._network = network  # the CUDA graph holds pointers to its weights
        # The calling thread's inference mode would make the buffers read-only elsewhere, and its autocast would
        # change the captured kernels.
        with BUILD_LOCK, torch.inference_mode(False), torch.no_grad(), torch.autocast("cuda", enabled=False):
            self._host_canvases = torch.zeros(spec.input_shape, dtype=torch.uint8, pin_memory=True)
            self._canvases = torch.zeros(spec.input_shape, dtype=torch.uint8, device="cuda")
            self._epsilon = torch.zeros(1, dtype=torch.half, device="cuda")
            gc.collect()  # frees unreachable graphs now, before their streams are reused
            self.stream = _select_unused_stream()
            self.stream.wait_stream(torch.cuda.current_stream())  # for the uploads of the weights
            self._graph = torch.cuda.CUDAGraph()
            self._outputs = self._capture_graph()
            self._host_outputs = [
                torch.empty(output.shape, dtype=output.dtype, pin_memory=True) for output in self._outputs
            ]
            _live_runners.add(self)

    def __call__(self, canvases: ImageU8, epsilon: float) -> NetworkOutputs:
        self._host_canvases.numpy()[:] = canvases
        # The current stream and device are per thread; this context sets both.
        with _CAPTURE_LOCK, torch.cuda.stream(self.stream):
            self._canvases.copy_(self._host_canvases, non_blocking=True)
            self._epsilon.fill_(epsilon)
            self._graph.replay()
            for host_output, output in zip(self._host_outputs, self._outputs, strict=True):
                host_output.copy_(output, non_blocking=True)
            self.stream.synchronize()  # the pinned buffers are neither valid nor reusable before this
        return NetworkOutputs(*(host_output.numpy() for host_output in self._host_outputs))

    def _capture_graph(self) -> list[Tensor]:
        # The outer stream context also restores the thread's stream after a failed capture, which torch may not.
        with torch.cuda.stream(self.stream):
            for _ in range(_WARM_UP_RUNS):  # cuDNN and cuBLAS initialise lazily, which cannot be captured
                self._run_network()
            # The default mode, "global", would fail CUDA allocations and synchronisations in all other threads.
            capture = torch.cuda.graph(self._graph, stream=self.stream, capture_error_mode="thread_local")
            with pause_garbage_collection(), _CAPTURE_LOCK, capture:
                return self._run_network()

    def _run_network(self) -> list[Tensor]:
        """Return contiguous outputs, which are copied to the host without a temporary allocation."""
        return [output.contiguous() for output in self._network(self._canvases.half(), self._epsilon)]


def _select_unused_stream() -> torch.cuda.Stream:
    """Return a stream that no live runner uses, if torch's pool has one.

    Graphs captured on one stream share a cuBLAS workspace, which recent torch releases free with the first of them.
    """
    used_handles = {runner.stream.cuda_stream for runner in _live_runners}
    for _ in range(_STREAM_POOL_SIZE):
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        if stream.cuda_stream not in used_handles:
            break
    return stream


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector: destroying a CUDA graph in the capturing thread invalidates the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
