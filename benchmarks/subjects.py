"""The detectors under test, as functions from a BGR frame to detections.

Ultralytics is imported locally, so that it adds nothing to the other subjects' memory or start-up time.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.inference.config import DetectorConfig
from crack_perception.inference.detector import Detections, Detector

DetectFunction: TypeAlias = Callable[[ImageU8], Detections]
OUTPUT_DIRECTORY = Path("runs/benchmark").resolve()
CALIBRATION_CONFIG = OUTPUT_DIRECTORY / "calibration.yaml"
YOLO_MODELS = "yolo11n", "yolo26n"
YOLO_CLASS_COUNT = 5
YOLO_COMMAND = str(Path(sys.executable).with_name("yolo"))
_EXPORT_ARGUMENTS_AND_SUFFIXES = {
    "OpenVINO": (["format=openvino"], "_openvino_model"),
    "OpenVINO int8": (["format=openvino", "quantize=8", f"data={CALIBRATION_CONFIG}"], "_int8_openvino_model"),
    "TensorRT": (["format=engine", "quantize=16", "device=0"], ".engine"),
}


class Subject(Protocol):
    """A picklable description of a detector. Its `str` names its row in a table."""

    def load_detector(self, frame: ImageU8) -> DetectFunction:
        """Return a detector for frames of the same size as `frame`."""


@dataclass(frozen=True)
class CrackSubject:
    """One of this package's models."""

    model: str
    image_outputs: bool = False  # also compute the mask and the restored image
    tile: bool = False
    box_count: int = 0  # if set, lower the confidence until the first frame has this many boxes
    backend: str = "auto"

    def __str__(self) -> str:
        name = Path(self.model).stem
        if self.backend != "auto":
            name += f" on {self.backend}"
        return f"{name}, mask and restored image" if self.image_outputs else name

    def load_detector(self, frame: ImageU8) -> DetectFunction:
        detector = Detector(self.model, tile=self.tile, backend=self.backend)
        if self.box_count:
            detector.confidence = 0
            detector.confidence = float(detector(frame).scores[: self.box_count][-1])
        return lambda frame: detector(frame, mask=self.image_outputs, restored=self.image_outputs)


@dataclass(frozen=True)
class YoloSubject:
    """The Ultralytics baseline. It is untrained, so it has no boxes to post-process, which is its fastest case."""

    model: str
    runtime: str = "OpenVINO"
    canvas_size: tuple[int, int] = (640, 384)  # width, height
    tile: bool = False

    def __str__(self) -> str:
        name = f"{self.model} on {self.runtime}"
        return f"{name} under SAHI" if self.tile else name

    @property
    def size_argument(self) -> str:
        width, height = self.canvas_size
        return f"imgsz={height},{width}"

    def export_model(self) -> Path:
        """Return the model's path for this runtime. On first use, subprocesses create it."""
        width, height = self.canvas_size
        weights_path = OUTPUT_DIRECTORY / f"{width}x{height}" / f"{self.model}.pt"
        if not weights_path.exists():
            weights_path.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([sys.executable, "-m", __name__, weights_path], check=True, stdout=subprocess.DEVNULL)
        if self.runtime == "PyTorch":
            return weights_path
        arguments, suffix = _EXPORT_ARGUMENTS_AND_SUFFIXES[self.runtime]
        exported_path = weights_path.with_name(self.model + suffix)
        if not exported_path.exists():
            command = [YOLO_COMMAND, "export", f"model={weights_path}", self.size_argument, *arguments]
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode:
                raise RuntimeError(f"{self} cannot be exported: {process.stdout[-1000:]}{process.stderr[-1000:]}")
        return exported_path

    def load_detector(self, frame: ImageU8) -> DetectFunction:
        model_path = self.export_model()
        return _load_sahi_detector(model_path) if self.tile else load_yolo_detector(model_path, self.canvas_size)


@dataclass(frozen=True)
class NullSubject:
    """Returns no detections immediately, which measures the transport alone."""

    def __str__(self) -> str:
        return "no detector"

    def load_detector(self, frame: ImageU8) -> DetectFunction:
        return lambda _: Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), [])


def load_yolo_detector(path: Path, canvas_size: tuple[int, int], **options: float) -> DetectFunction:
    """Load an Ultralytics model for inputs of (width, height). `options` go to its `predict`."""
    from ultralytics import YOLO

    yolo = YOLO(path, task="detect")

    def detect_frame(frame: ImageU8) -> Detections:
        result = yolo(frame, imgsz=canvas_size[::-1], verbose=False, **options)[0]
        rows = result.boxes.data.cpu().numpy()
        return Detections(rows[:, :4], rows[:, 4], [result.names[int(index)] for index in rows[:, 5]])

    return detect_frame


def _load_sahi_detector(path: Path) -> DetectFunction:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained("ultralytics", str(path), task="detect")
    tile_size = {f"slice_{side}": DetectorConfig.input_size for side in ("width", "height")}
    tile_overlap = {f"overlap_{side}_ratio": 0.1 for side in ("width", "height")}

    def detect_frame(frame: ImageU8) -> Detections:
        # SAHI expects RGB. The conversion is omitted, in the baseline's favour.
        predictions = get_sliced_prediction(frame, model, verbose=0, **tile_size, **tile_overlap).object_prediction_list
        boxes = np.array([prediction.bbox.to_xyxy() for prediction in predictions])
        scores = np.array([prediction.score.value for prediction in predictions])
        return Detections(boxes, scores, [prediction.category.name for prediction in predictions])

    return detect_frame


def _write_untrained_weights(path: Path) -> None:
    import torch
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(f"{path.stem}.yaml", nc=YOLO_CLASS_COUNT)
    torch.save({"model": model, "train_args": {"task": "detect"}}, path)


if __name__ == "__main__":
    _write_untrained_weights(Path(sys.argv[1]))
