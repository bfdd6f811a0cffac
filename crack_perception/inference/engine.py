"""The interface between `Detector` and an implementation of inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.imaging.quality import Flaw


@dataclass(frozen=True)
class Detections:
    """The detections in one frame, sorted by decreasing score, in the frame's pixels."""

    boxes: Float32Array  # (N, 4): x0, y0, x1, y1
    scores: Float32Array  # (N,)
    labels: list[str]
    mask: ImageU8 | None = None  # (H, W): 255 on a crack, 0 elsewhere
    restored: ImageU8 | None = None  # (H, W, 3), BGR
    flaw: Flaw | None = None  # if set, the absence of detections is not evidence of an intact surface


@dataclass(frozen=True)
class DetectionRequest:
    """The parameters of a `detect` call."""

    source_size: tuple[int, int]  # width and height of the results; the images may be decoded smaller, unless tiled
    confidence: float
    epsilon: float
    tiled: bool = False
    mask: bool = False
    restored: bool = False


class Engine(Protocol):
    """Runs one model, with preprocessing and postprocessing included."""

    @property
    def backend(self) -> str:
        """The name of the back end in use."""

    @property
    def max_threads(self) -> int:
        """The number of threads that may call `detect` concurrently."""

    def prepare(self, request: DetectionRequest) -> None:
        """Build everything that `detect` needs for `request`. A head that the model lacks is ignored."""

    def detect(self, images: Sequence[ImageU8], request: DetectionRequest) -> list[Detections]:
        """Detect defects in each BGR image. The results remain valid after later calls."""
