"""Export of a model's graph as ONNX or OpenVINO files."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Literal

import torch

from crack_perception.errors import BackendError
from crack_perception.files import atomic_write
from crack_perception.inference.backends import openvino
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.inference.backends.graph import InferenceGraph
from crack_perception.inference.config import DetectorConfig
from crack_perception.inference.preprocess import Letterbox
from crack_perception.models.architecture import PAD_VALUE
from crack_perception.models.checkpoint import Checkpoint, ModelCard

_INPUT_NAMES = "canvas", "epsilon"


def export_graph(
    config: DetectorConfig,
    frame_size: tuple[int, int],
    file_format: Literal["onnx", "openvino"],
    output_directory: Path,
    *,
    all_heads: bool = False,
) -> Path:
    """Write the graph for frames of `frame_size`, and a JSON file of its metadata. Return the graph's path."""
    checkpoint = Checkpoint.open(config.model)
    letterbox = Letterbox.from_size(*frame_size, config.input_size)
    abilities = checkpoint.card.network.abilities
    heads = Heads.from_flags(abilities.mask, abilities.restored_image) if all_heads else Heads.BOXES
    suffix, write_graph = (".onnx", _write_onnx) if file_format == "onnx" else (".xml", _write_openvino)
    width, height = letterbox.canvas_size
    filename = f"{checkpoint.path.stem}-{width}x{height}{suffix}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        graph_path = Path(temporary_directory, filename)
        write_graph(EngineSpec(checkpoint, letterbox.canvas_size, heads), graph_path)
        _write_metadata(checkpoint.card, letterbox, graph_path.with_suffix(".json"))
        for path in graph_path.parent.iterdir():
            with atomic_write(output_directory / path.name) as temporary_path:
                shutil.copyfile(path, temporary_path)
    return output_directory / filename


def _write_metadata(card: ModelCard, letterbox: Letterbox, path: Path) -> None:
    metadata = {
        "classes": card.class_names,
        "licence": card.licence,
        "confidence": card.confidence,
        "epsilon": card.epsilon,
        "content": letterbox.content_size,
        "pad_value": PAD_VALUE,
        "needs_suppression": not card.network.abilities.set_prediction,
    }
    path.write_text(json.dumps(metadata, indent=2))


def _write_onnx(spec: EngineSpec, path: Path) -> None:
    program = InferenceGraph(spec).export()
    try:
        torch.onnx.export(
            program,
            (),
            path,
            input_names=_INPUT_NAMES,
            output_names=spec.output_names,
            dynamo=True,
            external_data=False,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise BackendError(f"torch {torch.__version__} cannot export this model to ONNX; upgrade torch") from error


def _write_openvino(spec: EngineSpec, path: Path) -> None:
    model = openvino.convert_graph(spec)
    for port, name in zip([*model.inputs, *model.outputs], [*_INPUT_NAMES, *spec.output_names], strict=True):
        port.get_tensor().set_names({name})
    openvino.save_model(model, path)
