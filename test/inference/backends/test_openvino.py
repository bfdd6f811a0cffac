import os
import subprocess
import sys

import numpy as np
from support import assert_backend_matches_reference

from crack_perception import Detector
from crack_perception.inference.backends import openvino
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.prefetch import prefetch_map


def test_openvino_matches_reference_and_follows_epsilon(cracked_frame, monkeypatch):
    assert_backend_matches_reference("openvino", cracked_frame, monkeypatch)


def test_parallel_detector_returns_each_threads_own_results(cracked_frame):
    shared_detector, serial_detector = (Detector(backend="openvino", parallel=parallel) for parallel in (True, False))
    frames = [np.roll(cracked_frame, 40 * index, axis=1) for index in range(8)]
    results = prefetch_map(lambda frame: shared_detector(frame, mask=True), frames, shared_detector.threads)
    for detections, frame in zip(results, frames, strict=True):
        expected = serial_detector(frame, mask=True)
        np.testing.assert_allclose(detections.boxes, expected.boxes, atol=1)
        assert (detections.mask != expected.mask).mean() < 1e-3


def test_patch_distances_and_boxes_stay_in_float32():
    spec = EngineSpec(Checkpoint.open("road"), (256, 128), Heads.BOXES)
    compiled_model = openvino.ov.Core().compile_model(openvino.convert_graph(spec), "CPU")
    operations = compiled_model.get_runtime_model().get_ops()
    [topk] = [node for node in operations if node.get_rt_info()["layerType"].astype(str) == "TopK"]
    assert topk.get_input_element_type(0).get_type_name() == "f32"
    boxes = compiled_model([np.full(spec.input_shape, 150, np.uint8), np.float32([50])])[0]
    assert (boxes[boxes > 128] % 1 != 0).mean() > 0.5  # bfloat16 represents only integers above 128


def test_compilation_does_not_import_torch_in_the_calling_process(tmp_path):
    script = """
import sys
from crack_perception import Detector
Detector("road-fast", input_size=128, backend="openvino")
print("torch" in sys.modules)
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "False\n"
    assert len(list(tmp_path.glob("crack_perception/*"))) == 1
