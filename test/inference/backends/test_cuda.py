"""The GPU back ends. These tests import neither ROS nor OpenVINO; most need an NVIDIA GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_backend_matches_reference, make_pavement

from crack_perception import Detector
from crack_perception.geometry.boxes import box_iou
from crack_perception.inference.backends import cuda, reference
from crack_perception.inference.backends.base import EngineSpec, Heads, NetworkOutputs
from crack_perception.inference.backends.graph import InferenceGraph
from crack_perception.models.checkpoint import Checkpoint

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires an NVIDIA GPU")
TIMEOUT_S = 120


@pytest.fixture(params=["road", "road-fast", "surface", "pcdetr"])
def model(request):
    if request.param == "pcdetr":
        request.getfixturevalue("pcdetr_backbones")
    return request.param


@pytest.fixture(params=["cuda", "tensorrt"])
def gpu_backend(request):
    if request.param == "tensorrt":
        pytest.importorskip("torch_tensorrt")
    return request.param


def make_spec(model, canvas_size=(256, 128), batch_size=1):
    checkpoint = Checkpoint.open(model)
    abilities = checkpoint.card.network.abilities
    return EngineSpec(checkpoint, canvas_size, Heads.from_flags(abilities.mask, abilities.restored_image), batch_size)


def test_batch_norm_folding_preserves_outputs(model):
    graph = InferenceGraph(make_spec(model, (160, 128)))
    inputs = torch.from_numpy(make_pavement(160, 128))[None].float(), torch.tensor([10_000.0])
    expected = graph(*inputs)
    cuda.fold_batch_norms(graph)
    assert not [module for module in graph.modules() if isinstance(module, torch.nn.BatchNorm2d) and module.affine]
    torch.testing.assert_close(graph(*inputs), expected, atol=0.02, rtol=0)


def test_float16_graph_on_cpu_is_within_tolerance(model):
    spec = make_spec(model)
    graph = InferenceGraph(spec)
    cuda.fold_batch_norms(graph)
    graph.half()

    def run_graph(canvases, epsilon):
        outputs = graph(torch.from_numpy(canvases).half(), torch.tensor([epsilon]).half())
        return NetworkOutputs(*(output.numpy() for output in outputs))

    deviations = reference.measure_deviations(run_graph, spec)
    assert tuple(sorted(deviations)) == tuple(sorted(spec.output_names))
    assert {name for name, (error, tolerance) in deviations.items() if not 0 < error <= tolerance} == set()


def test_exported_graph_has_only_operators_that_tensorrt_converts():
    program = InferenceGraph(make_spec("road")).half().export().run_decompositions()
    assert program.graph_signature.user_inputs == ("canvas", "epsilon")
    assert not program.range_constraints
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    unsupported_names = "scatter", "index_put", "index_add", "col2im", "fold", "fft", "nms", "nonzero", "wrap_"
    assert not [node.target for node in calls if any(name in str(node.target) for name in unsupported_names)]
    [topk] = [node for node in calls if "topk" in str(node.target)]
    assert topk.args[0].meta["val"].dtype == torch.float32
    assert {node.meta["val"].dtype for node in calls if "convolution" in str(node.target)} == {torch.half}


class Affine:
    """A minimal network for `CudaGraphRunner`. Its matrix product uses the cuBLAS workspace."""

    def __init__(self, gain, during_capture=lambda: None):
        self.weights = gain * torch.eye(192, dtype=torch.half, device="cuda")
        self.during_capture = during_capture

    def __call__(self, canvases, epsilon):
        if torch.cuda.is_current_stream_capturing():
            self.during_capture()
        outputs = (canvases.flatten(2) @ self.weights + epsilon).float()
        return outputs, outputs.transpose(1, 2)


def build_affine_runner(gain, **options):
    return cuda.CudaGraphRunner(Affine(gain, **options), EngineSpec(Checkpoint.open("road"), (64, 32), Heads.BOXES))


def assert_computes_affine(runner, gain):
    for seed in range(3):
        canvases = np.random.default_rng(seed).integers(0, 256, (1, 32, 64, 3), np.uint8)
        outputs = runner(canvases, float(seed))
        expected = gain * canvases.reshape(1, 32, 192).astype(np.float32) + seed
        np.testing.assert_array_equal(outputs.boxes, expected)
        np.testing.assert_array_equal(outputs.scores, expected.transpose(0, 2, 1))


@requires_gpu
class TestGraphCapture:
    def test_runner_built_in_inference_mode_replays_in_another_thread(self):
        with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
            runner = build_affine_runner(3)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(assert_computes_affine, runner, 3).result(TIMEOUT_S)

    def test_another_thread_can_allocate_and_copy_during_capture(self):
        def sum_on_gpu():
            with torch.cuda.stream(torch.cuda.Stream()):
                return torch.ones(2**24, pin_memory=True).to("cuda", non_blocking=True).sum().item()

        sums = []
        with ThreadPoolExecutor(1) as pool:
            runner = build_affine_runner(
                2, during_capture=lambda: sums.append(pool.submit(sum_on_gpu).result(TIMEOUT_S))
            )
        assert sums == [2**24]
        assert_computes_affine(runner, 2)

    def test_garbage_collection_is_paused_only_during_capture(self):
        gc_states = []
        build_affine_runner(2, during_capture=lambda: gc_states.append(gc.isenabled()))
        assert (gc_states, gc.isenabled()) == ([False], True)

    def test_another_thread_can_free_a_graph_during_capture(self):
        old_runners = [build_affine_runner(1)]
        with ThreadPoolExecutor(1) as pool:
            runner = build_affine_runner(2, during_capture=lambda: pool.submit(old_runners.clear).result(TIMEOUT_S))
        assert not old_runners
        assert_computes_affine(runner, 2)

    def test_runner_survives_more_short_lived_runners_than_pooled_streams(self):
        runner = build_affine_runner(2)
        for _ in range(34):
            assert build_affine_runner(1).stream != runner.stream
        assert_computes_affine(runner, 2)

    def test_replays_continue_while_other_threads_capture(self):
        runner, is_done = build_affine_runner(2), threading.Event()

        def replay_until_done():
            while not is_done.is_set():
                assert_computes_affine(runner, 2)

        with ThreadPoolExecutor(3) as pool:
            replays = pool.submit(replay_until_done)
            try:
                new_runners = list(pool.map(build_affine_runner, range(1, 7), timeout=TIMEOUT_S))
            finally:
                is_done.set()
            replays.result(TIMEOUT_S)
        for gain, new_runner in enumerate(new_runners, 1):
            assert_computes_affine(new_runner, gain)

    def test_capture_succeeds_after_an_exception_during_capture(self):
        stream = torch.cuda.current_stream()
        with pytest.raises(ZeroDivisionError):
            build_affine_runner(1, during_capture=lambda: 1 / 0)
        assert (torch.cuda.current_stream(), gc.isenabled()) == (stream, True)
        assert_computes_affine(build_affine_runner(2), 2)


@requires_gpu
def test_gpu_backend_matches_reference_and_follows_epsilon(gpu_backend, cracked_frame, monkeypatch):
    assert_backend_matches_reference(gpu_backend, cracked_frame, monkeypatch)


@requires_gpu
@pytest.mark.parametrize("tile", [False, True])
def test_bundled_model_on_gpu_matches_reference(gpu_backend, model, tile, cracked_frame):
    detector = Detector(model, backend=gpu_backend, tile=tile)
    detector.prepare(*cracked_frame.shape[1::-1])  # verifies the graph of each set of heads
    detector.confidence *= 0.8  # keeps a box whose score is at the threshold
    expected = Detector(model, backend="torch", tile=tile)(cracked_frame)
    assert box_iou(expected.boxes[:1], detector(cracked_frame).boxes).max() > 0.8


@requires_gpu
def test_auto_selects_a_gpu_backend_with_one_thread():
    detector = Detector(parallel=True)
    assert (detector.backend in ("tensorrt", "cuda"), detector.threads) == (True, 1)
