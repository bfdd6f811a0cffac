"""Selection of the back end, and fallback to the next one after errors."""

import ctypes
import logging
import os
import threading
from collections import Counter
from importlib import import_module

import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.errors import BackendError, CacheError, CheckpointError, NoDeviceError
from crack_perception.inference.backends.base import EngineSpec, NetworkOutputs, NetworkRunner
from crack_perception.inference.config import BACKENDS

_log = logging.getLogger(__name__)
GPU_BACKENDS = ("tensorrt", "cuda")
_MAX_CONSECUTIVE_ERRORS = 3


def build_runner(backend: str, spec: EngineSpec) -> NetworkRunner:
    """Import the back end named `backend`, and build its runner for `spec`."""
    if backend in GPU_BACKENDS:
        _require_nvidia_driver()
    module_name = "reference" if backend == "torch" else backend
    runner: NetworkRunner = import_module(f"{__package__}.{module_name}").build_runner(spec)
    return runner


def _require_nvidia_driver() -> None:
    """Check for the driver without importing torch, which takes seconds and hundreds of megabytes."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError as error:
        raise NoDeviceError(f"no NVIDIA driver is installed ({error})") from error


class BackendSelector:
    """Builds and keeps one runner per spec on the named back end, or for "auto" on the fastest that works."""

    def __init__(self, backend: str) -> None:
        self._candidates = [name for name in BACKENDS if name != "auto"] if backend == "auto" else [backend]
        self._runners: dict[EngineSpec, NetworkRunner] = {}
        self._consecutive_errors = Counter[EngineSpec]()
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._candidates[0]

    @property
    def supports_streams(self) -> bool:
        """Whether several threads may call one runner concurrently. A GPU runner has a single set of buffers."""
        return self.name not in GPU_BACKENDS

    def get_runner(self, spec: EngineSpec) -> NetworkRunner:
        """Return the runner for `spec`, building it on first use."""
        with self._lock:
            while spec not in self._runners:
                try:
                    self._runners[spec] = build_runner(self.name, spec)
                except (CheckpointError, CacheError):
                    raise  # another back end would not fix these
                except Exception as error:  # drivers and compilers raise arbitrary types
                    if len(self._candidates) == 1:
                        raise BackendError(f"back end '{self.name}' cannot run: {error}") from error
                    self._fall_back(error)
            return self._runners[spec]

    def run(self, spec: EngineSpec, canvases: ImageU8, epsilon: float) -> NetworkOutputs:
        """Run the graph for `spec`, and raise a BackendError if it fails or its outputs are not finite."""
        runner = self.get_runner(spec)
        backend = self.name
        try:
            outputs = runner(canvases, epsilon)
            # NaN scores would otherwise decode as a frame without defects.
            if not np.isfinite(outputs.scores.max() + outputs.boxes.max()):
                raise BackendError(f"scores or boxes of {spec} contain NaN or Inf")
        except Exception as error:
            self._handle_inference_error(spec, error)
            raise BackendError(f"back end '{backend}' failed: {error}") from error
        self._consecutive_errors[spec] = 0
        return outputs

    def _handle_inference_error(self, spec: EngineSpec, error: Exception) -> None:
        """Discard the runners so that they are reloaded; after _MAX_CONSECUTIVE_ERRORS, fall back if possible."""
        with self._lock:
            self._consecutive_errors[spec] += 1
            self._runners.clear()
            if self._consecutive_errors[spec] >= _MAX_CONSECUTIVE_ERRORS and len(self._candidates) > 1:
                self._fall_back(error)

    def _fall_back(self, error: Exception) -> None:
        is_unavailable = isinstance(error, ModuleNotFoundError | NoDeviceError)
        level = logging.DEBUG if is_unavailable else logging.WARNING
        _log.log(level, "Falling back from back end '%s' to '%s': %s", self.name, self._candidates[1], error)
        self._candidates.pop(0)
        self._runners.clear()
        self._consecutive_errors.clear()
