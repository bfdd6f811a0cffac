"""On an NVIDIA GPU: check each back end as `crack-perception check` does, then time it against Ultralytics."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.calls import time_calls
from benchmarks.frames import FULL_HD, generate_mosaics
from benchmarks.results import print_table, select_fastest
from benchmarks.subjects import OUTPUT_DIRECTORY, YOLO_MODELS, CrackSubject, DetectFunction, Subject, YoloSubject
from crack_perception.arrays import ImageU8
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.inference.backends.graph import InferenceGraph
from crack_perception.inference.config import DetectorConfig
from crack_perception.inference.detector import Detections
from crack_perception.inference.postprocess import decode_dense_predictions
from crack_perception.inference.preprocess import Letterbox
from crack_perception.models.checkpoint import Checkpoint, list_bundled_models
from crack_perception.models.registry import build_network
from crack_perception.preflight.backends import check_backends
from crack_perception.preflight.cases import InferenceCase
from crack_perception.preflight.results import Status
from crack_perception.preflight.worker import WorkerProcess
from crack_perception.training.config import load_config

PAPER_CONFIG = Path(__file__).parents[1] / "config/training/paper.yaml"


@dataclass(frozen=True)
class EagerSubject:
    """Eager torch in float32, as a paper's own code would run."""

    model: str
    device: str

    def __str__(self) -> str:
        return "eager float32"

    def load_detector(self, frame: ImageU8) -> DetectFunction:
        checkpoint, letterbox = Checkpoint.open(self.model), Letterbox.from_size(*FULL_HD, DetectorConfig.input_size)
        graph = InferenceGraph(EngineSpec(checkpoint, letterbox.canvas_size, Heads.BOXES)).to(self.device)
        epsilon = graph.make_example_inputs()[1] + checkpoint.card.epsilon

        def detect_frame(frame: ImageU8) -> Detections:
            outputs = graph(epsilon.new_tensor(letterbox.make_canvas(frame)[None]), epsilon)
            boxes, scores = (output[0].cpu().numpy() for output in outputs)
            decoded = decode_dense_predictions(boxes, scores, checkpoint.card.confidence, letterbox.content_size)
            return Detections(decoded.boxes, decoded.scores, ["crack"] * len(decoded.scores))

        return detect_frame


def find_working_backends(model: str, backends: Sequence[str], frames: Sequence[ImageU8]) -> list[str]:
    """Print each back end's check, and return those that build and agree with the reference."""
    with closing(WorkerProcess()) as worker:
        results = list(check_backends(worker, InferenceCase(DetectorConfig(model)), backends, frames))
    print(*results, sep="\n")
    # If the reference itself fails, that failure is the only result.
    return [backend for backend, result in zip(backends, results, strict=False) if result.status is not Status.FAIL]


def select_yolo_baseline(runtimes: Sequence[str], frames: Sequence[ImageU8], round_count: int) -> list[Subject]:
    """Time each YOLO model that exports to one of `runtimes`. Return a list with the fastest, or an empty one."""
    candidates = []
    for candidate in (YoloSubject(model, runtime) for runtime in runtimes for model in YOLO_MODELS):
        try:
            candidate.export_model()
            candidates.append(candidate)
        except RuntimeError as error:
            print(error)
    if not candidates:
        return []
    results = time_calls(candidates, frames, round_count)
    baseline = select_fastest(candidates, results)
    print_table("Ultralytics", results, baseline)
    return [baseline]


def save_untrained_paper_model() -> str:
    """Save a checkpoint of the paper's configuration with random weights, and return its path."""
    card = load_config(PAPER_CONFIG).model
    network = build_network(card.network, len(card.class_names))
    return str(Checkpoint.save(OUTPUT_DIRECTORY / "paper.safetensors", card, network).path)


def main(
    image_directory: Annotated[Path, typer.Argument(help="Road photographs.", exists=True, file_okay=False)],
    backends: Annotated[list[str] | None, typer.Option("--backend", show_default="cuda and tensorrt")] = None,
    models: Annotated[list[str] | None, typer.Option("--model", show_default="all bundled models")] = None,
    yolo_runtimes: Annotated[
        list[str] | None, typer.Option("--yolo-runtime", show_default="PyTorch and TensorRT")
    ] = None,
    eager_device: str = "cuda",
    frame_count: Annotated[int, typer.Option("--frames")] = 8,
    round_count: Annotated[int, typer.Option("--rounds")] = 20,
) -> None:
    """Print a table for each model. The exit status is 1 if a back end fails or differs from the reference."""
    backends = backends or ["cuda", "tensorrt"]
    frames = list(generate_mosaics(image_directory, FULL_HD, frame_count))
    yolo_runtimes = yolo_runtimes or (["PyTorch", "TensorRT"] if find_spec("ultralytics") else [])
    yolo_baseline = select_yolo_baseline(yolo_runtimes, frames, round_count)
    baselines_by_model = dict.fromkeys(models or list_bundled_models(), yolo_baseline)
    paper_model = save_untrained_paper_model()
    baselines_by_model[paper_model] = [EagerSubject(paper_model, eager_device)]

    has_failure = False
    for model, baselines in baselines_by_model.items():  # one model at a time, to fit a small GPU's memory
        working_backends = find_working_backends(model, backends, frames)
        has_failure |= working_backends != backends
        if working_backends:
            subjects = [*(CrackSubject(model, backend=backend) for backend in working_backends), *baselines]
            print_table(Path(model).stem, time_calls(subjects, frames, round_count), subjects[-1])
    raise typer.Exit(int(has_failure))


if __name__ == "__main__":
    typer.run(main)
