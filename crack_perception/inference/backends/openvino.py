"""OpenVINO on the CPU, in the lowest floating-point precision that the processor supports."""

import io
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.inference.backends.base import EngineSpec, NetworkOutputs, NetworkRunner
from crack_perception.inference.backends.cache import load_or_compile
from crack_perception.inference.backends.child import compile_in_child

# OpenVINO sends telemetry on import and on conversion, unless this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

# Pinned threads stall whenever the camera driver or DDS runs on their core.
_PROPERTIES = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
_FLOAT32_PREFIX = "float32/"  # marks the operations that are excluded from precision conversion


def build_runner(spec: EngineSpec) -> NetworkRunner:
    core = ov.Core()
    device = [core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    runtime_key = f"openvino {ov.get_version()} {device}"
    return load_or_compile(spec, runtime_key, partial(compile_in_child, compile_graph), partial(_OpenVinoRunner, core))


class _OpenVinoRunner:
    """Runs a compiled graph, with one inference request per calling thread."""

    def __init__(self, core: ov.Core, spec: EngineSpec, compiled_graph: bytes) -> None:
        properties = _PROPERTIES | {"NUM_STREAMS": spec.stream_count}
        self._model = core.import_model(io.BytesIO(compiled_graph), "CPU", properties)
        self._thread_state = threading.local()
        # OpenVINO's bindings initialise in their first call, and deadlock if two threads make it concurrently.
        self(np.zeros(spec.input_shape, np.uint8), 0)

    def __call__(self, canvases: ImageU8, epsilon: float) -> NetworkOutputs:
        state = self._thread_state
        if not hasattr(state, "request"):
            state.request = self._model.create_infer_request()
            state.canvases, state.epsilon = (tensor.data for tensor in state.request.input_tensors)
        state.canvases[:] = canvases  # a copy is cheaper than binding a new tensor
        state.epsilon[:] = epsilon
        return NetworkOutputs(*state.request.infer(share_outputs=True).to_tuple())


def compile_graph(spec: EngineSpec) -> bytes:
    """Compile the graph for this CPU in the calling process, verify it, and return it serialised."""
    from crack_perception.inference.backends.reference import verify_runner  # imports torch

    core = ov.Core()
    compiled_graph = bytes(core.compile_model(convert_graph(spec), "CPU", _PROPERTIES).export_model().getvalue())
    verify_runner(_OpenVinoRunner(core, spec, compiled_graph), spec)
    return compiled_graph


def convert_graph(spec: EngineSpec) -> ov.Model:
    """Convert the torch graph to an OpenVINO model with a uint8 canvas input."""
    from crack_perception.inference.backends.graph import InferenceGraph  # imports torch

    graph = InferenceGraph(spec)
    model = ov.convert_model(graph.export(), input=[list(tensor.shape) for tensor in graph.make_example_inputs()])
    preprocessor = ov.preprocess.PrePostProcessor(model)
    preprocessor.input(0).tensor().set_element_type(ov.Type.u8)
    model = preprocessor.build()
    _mark_topk_subgraphs(model)
    return _keep_marked_in_float32(model)


def save_model(model: ov.Model, path: Path) -> None:
    ov.save_model(model, path, compress_to_fp16=False)


def _mark_topk_subgraphs(model: ov.Model) -> None:
    """Mark each TopK, and each operation that feeds only marked ones: in 16 bits, patch distances would tie."""
    for node in reversed(model.get_ordered_ops()):
        consumers = [target.get_node() for output in node.outputs() for target in output.get_target_inputs()]
        feeds_only_marked = consumers and all(
            consumer.friendly_name.startswith(_FLOAT32_PREFIX) for consumer in consumers
        )
        if node.get_type_name() == "TopK" or feeds_only_marked:
            node.friendly_name = _FLOAT32_PREFIX + node.friendly_name


def _keep_marked_in_float32(model: ov.Model) -> ov.Model:
    """Disable precision conversion for the marked operations. Only the XML format can express this for bfloat16."""
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "model.xml")
        save_model(model, xml_path)
        root = ElementTree.parse(xml_path).getroot()
        weights = xml_path.with_suffix(".bin").read_bytes()
    for layer in root.iter("layer"):
        if layer.attrib["name"].startswith(_FLOAT32_PREFIX) and layer.attrib["type"] != "Const":
            attribute = {"name": "DisablePrecisionConversion", "version": "0", "value": "dynamic:bf16,f16"}
            ElementTree.SubElement(ElementTree.SubElement(layer, "rt_info"), "attribute", attribute)
    return ov.Core().read_model(ElementTree.tostring(root), weights)
