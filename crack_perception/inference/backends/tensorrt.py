"""TensorRT through torch-tensorrt, in float16, replayed as a CUDA graph."""

import io
import tempfile
from pathlib import Path

import torch_tensorrt  # imported first, so that its absence is detected without importing torch

# isort: split
import tensorrt
import torch

from crack_perception.inference.backends.base import EngineSpec, NetworkRunner
from crack_perception.inference.backends.cache import load_or_compile
from crack_perception.inference.backends.cuda import BUILD_LOCK, CudaGraphRunner, build_float16_graph, require_gpu
from crack_perception.inference.backends.reference import verify_runner


def build_runner(spec: EngineSpec) -> NetworkRunner:
    require_gpu()
    with BUILD_LOCK:
        versions = [library.__version__ for library in (torch, torch_tensorrt, tensorrt)]
        device = f"{torch.cuda.get_device_name()} {torch.cuda.get_device_capability()}"
        return load_or_compile(spec, f"tensorrt float16 {versions} {device}", _compile_graph, _load_graph)


def _load_graph(spec: EngineSpec, compiled_graph: bytes) -> NetworkRunner:
    # Importing torch_tensorrt has registered the engine's operator, which is all that torch.export.load needs.
    return CudaGraphRunner(torch.export.load(io.BytesIO(compiled_graph)).module(), spec)


def _compile_graph(spec: EngineSpec) -> bytes:
    graph = build_float16_graph(spec)
    inputs = graph.make_example_inputs()
    engine = torch_tensorrt.dynamo.compile(
        graph.export(),
        arg_inputs=inputs,
        min_block_size=1,
        # Later releases always follow the graph's dtypes; JetPack's 2.8 needs this option.
        use_explicit_typing=True,
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "engine.pt2")
        torch_tensorrt.save(engine, str(path), arg_inputs=inputs)
        compiled_graph = path.read_bytes()
    verify_runner(_load_graph(spec, compiled_graph), spec)
    return compiled_graph
