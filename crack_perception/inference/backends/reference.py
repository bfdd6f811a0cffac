"""Eager torch in float32 on the CPU, and the verification of other back ends against it."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from crack_perception.arrays import ImageU8
from crack_perception.errors import BackendError
from crack_perception.geometry.boxes import box_iou, box_size
from crack_perception.inference.backends.base import EngineSpec, NetworkOutputs, NetworkRunner
from crack_perception.inference.backends.graph import InferenceGraph

_COMPARED_ANCHOR_COUNT = 20
_MASK_SMOOTHING_PX = 100  # keeps the relative error finite for an empty mask


class Deviation(NamedTuple):
    """The error of one output against the reference, and the tolerance for 16-bit arithmetic."""

    error: float
    tolerance: float


def build_runner(spec: EngineSpec) -> NetworkRunner:
    graph = InferenceGraph(spec)

    @torch.inference_mode()
    def run_graph(canvases: ImageU8, epsilon: float) -> NetworkOutputs:
        outputs = graph(torch.from_numpy(canvases).float(), torch.tensor([epsilon]))
        return NetworkOutputs(*(output.numpy() for output in outputs))

    return run_graph


def verify_runner(runner: NetworkRunner, spec: EngineSpec) -> None:
    """Raise a BackendError if an output of `runner` deviates from the reference by more than its tolerance."""
    for name, (error, tolerance) in measure_deviations(runner, spec).items():
        if not error <= tolerance:  # also true for NaN
            raise BackendError(
                f"output '{name}' of {spec} differs from the reference by {error:.3g} (tolerance {tolerance})"
            )


def measure_deviations(runner: NetworkRunner, spec: EngineSpec) -> dict[str, Deviation]:
    """Compare `runner` with the reference on a synthetic crack, and return each output's deviation by name."""
    card = spec.checkpoint.card
    canvases = np.stack([_render_test_image(*spec.canvas_size)] * spec.batch_size)
    expected, actual = build_runner(spec)(canvases, card.epsilon), runner(canvases, card.epsilon)
    compare = _compare_set_predictions if card.network.abilities.set_prediction else _compare_dense_predictions
    deviations = compare(expected, actual)
    if expected.mask is not None and actual.mask is not None:
        relative_error = abs(actual.mask - expected.mask).sum() / (expected.mask.sum() + _MASK_SMOOTHING_PX)
        deviations["mask"] = Deviation(float(relative_error), tolerance=0.25)
    if expected.restored is not None and actual.restored is not None:
        deviations["restored"] = Deviation(float(abs(actual.restored - expected.restored).mean()), tolerance=3)
    return deviations


def _render_test_image(width: int, height: int) -> ImageU8:
    """Render noisy pavement with one crack, so that the outputs are not all near zero."""
    rng = np.random.default_rng(0)
    grey = rng.normal(140, 16, (height, width)).clip(0, 255).astype(np.uint8)
    crack_xy = np.stack([np.linspace(0, width, 40), height / 2 + rng.normal(0, 3, 40).cumsum()], 1)
    cv2.polylines(grey, [crack_xy.astype(np.int32)], False, 50, 2, cv2.LINE_AA)
    return np.asarray(cv2.cvtColor(cv2.GaussianBlur(grey, (0, 0), 0.7), cv2.COLOR_GRAY2BGR))


def _compare_dense_predictions(expected: NetworkOutputs, actual: NetworkOutputs) -> dict[str, Deviation]:
    """Compare all scores, and the boxes of the top-scoring anchors relative to their sizes."""
    anchors = np.argsort(expected.scores[0].max(1))[-_COMPARED_ANCHOR_COUNT:]
    sizes = np.tile(box_size(expected.boxes[0, anchors]), 2)
    return {
        "scores": Deviation(float(abs(actual.scores - expected.scores).max()), tolerance=0.15),
        "boxes": Deviation(float((abs(actual.boxes - expected.boxes)[:, anchors] / sizes).mean()), tolerance=0.05),
    }


def _compare_set_predictions(expected: NetworkOutputs, actual: NetworkOutputs) -> dict[str, Deviation]:
    """Compare independently of order: rounding can permute queries, and move a score between near-duplicates."""
    expected_totals, actual_totals = expected.scores[0].sum(0), actual.scores[0].sum(0)
    score_error = abs(actual_totals - expected_totals).max() / (1 + expected_totals.max())
    best_ious = box_iou(expected.boxes[0], actual.boxes[0]).max(1)
    box_error = np.average(1 - best_ious, weights=expected.scores[0].max(1) + 1e-9)
    return {
        "scores": Deviation(float(score_error), tolerance=0.15),
        "boxes": Deviation(float(box_error), tolerance=0.15),
    }
