import json

import numpy as np
import pytest
import torch
from onnxruntime import InferenceSession
from support import run_cli

from crack_perception import Detector
from crack_perception.inference.backends import openvino, reference
from crack_perception.inference.backends.base import EngineSpec, Heads, NetworkOutputs
from crack_perception.models.checkpoint import Checkpoint

CACHE_OPTIONS = "--format", "cache", "--model", "road-fast", "--backend", "openvino", "--input-size", 224


def run_onnx(stem, inputs):
    inputs = inputs | {"canvas": np.float32(inputs["canvas"])}
    return InferenceSession(f"{stem}.onnx").run(NetworkOutputs._fields, inputs)


def run_openvino(stem, inputs):
    outputs = openvino.ov.compile_model(f"{stem}.xml", "CPU")(inputs)
    return [outputs[name] for name in NetworkOutputs._fields]


@pytest.mark.parametrize(("export_format", "run_file"), [("onnx", run_onnx), ("openvino", run_openvino)])
def test_exported_file_matches_reference(tmp_path, export_format, run_file):
    if export_format == "onnx" and torch.__version__ < "2.6":
        pytest.skip("this torch cannot export batch norm to ONNX")
    result = run_cli("export", "--format", export_format, "--frame", "200x100", "--pictures", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    metadata = json.loads((tmp_path / "road-256x128.json").read_text())
    assert metadata["content"] == [200, 100]
    assert (metadata["classes"][0], metadata["needs_suppression"]) == ("longitudinal", True)

    def run_graph(canvases, epsilon):
        inputs = {"canvas": canvases, "epsilon": np.float32([epsilon])}
        return NetworkOutputs(*run_file(tmp_path / "road-256x128", inputs))

    deviations = reference.measure_deviations(
        run_graph, EngineSpec(Checkpoint.open("road"), (256, 128), Heads.RESTORED)
    )
    assert {name for name, (error, tolerance) in deviations.items() if error <= tolerance} == {*NetworkOutputs._fields}


def test_cache_export_fills_an_empty_cache_for_the_frame_size_and_1080p(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result = run_cli("export", *CACHE_OPTIONS, "--frame", "128x64")
    assert result.returncode == 0, result.stderr
    monkeypatch.setattr(openvino, "compile_in_child", lambda _, spec: pytest.fail(f"{spec} is not cached"))
    detector = Detector("road-fast", input_size=224, backend="openvino")
    detector.prepare(128, 64)
    detector.prepare(1920, 1080)
    assert len(list(tmp_path.glob("crack_perception/*"))) == 2 * len(Heads)


def test_cache_export_fails_if_the_cache_is_not_writable(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "crack_perception").write_text("a file, not a directory")
    result = run_cli("export", *CACHE_OPTIONS)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Error: the compiled graph cannot be cached" in result.stderr


def test_invalid_frame_size_is_rejected():
    result = run_cli("export", "--frame", "HD")
    assert result.returncode == 1
    assert "1920x1080, got 'HD'" in result.stderr
