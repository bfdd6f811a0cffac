"""The per-frame steps that the node, `replay` and `detect` share: decode, detect, survey."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from numpy.random import default_rng

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError
from crack_perception.imaging.weather import Weather, apply_weather
from crack_perception.inference.detector import Detections, Detector
from crack_perception.limits import check_pixel_count
from crack_perception.prefetch import prefetch_map
from crack_perception.sources.frame import Frame, FrameSource, LocalizerUpdate
from crack_perception.survey.frame_header import FrameHeader


class FrameSink(Protocol):
    """The survey stage, as `SurveyMapper` implements it."""

    def add_frame(
        self, image: ImageU8 | None, detections: Detections, header: FrameHeader, on_ids: Callable[[list[str]], None], /
    ) -> None: ...


@dataclass(frozen=True)
class RequestedOutputs:
    """What the caller needs for a frame besides its boxes. Nothing else is computed."""

    mask: bool = False
    restored_image: bool = False
    full_resolution_image: bool = False
    measurements: bool = False  # implies the full-resolution image, and the mask if the model has one


@dataclass(frozen=True)
class FrameResult:
    frame: Frame
    image: ImageU8  # as passed to the detector; reduced only in live mode
    detections: Detections  # in full-resolution pixels
    latencies_ms: dict[str, float]  # by stage: "decode", "detect" and, with a survey, "survey"
    # One id for each box, "" if it has none. Completes once the survey has the frame's pose or has timed out on it.
    defect_ids: Future[list[str]] = field(default_factory=Future)


@dataclass(frozen=True)
class MalformedFrame:
    frame: Frame
    error: ImageError


class FrameProcessor:
    """Runs frames through `detector` and, if given, `survey`.

    `weather` adds synthetic weather to each image. `is_live` minimizes latency: JPEGs are decoded at a reduced size
    where the requested outputs allow it, and all output heads are compiled at once, so a new subscriber adds no delay.
    `on_detections` runs on the detecting thread, so it may call the detector.
    """

    def __init__(
        self,
        detector: Detector,
        survey: FrameSink | None = None,
        *,
        weather: Weather = "clear",
        is_live: bool = False,
        on_detections: Callable[[FrameResult], None] | None = None,
    ) -> None:
        self._detector = detector
        self._survey = survey
        self._weather: Weather = weather
        self._is_live = is_live
        self._on_detections = on_detections
        self.compiling_size: tuple[int, int] | None = None  # the (width, height) being compiled for, if any

    def process_frame(self, frame: Frame, outputs: RequestedOutputs) -> FrameResult | MalformedFrame:
        """Process one frame on the calling thread."""
        result = self._detect_frame(frame, outputs)
        self._survey_frame(result, outputs)
        return result

    def process_source(
        self, source: FrameSource, outputs: RequestedOutputs
    ) -> Generator[FrameResult | MalformedFrame, None, None]:
        """Process every frame of `source`: detect ahead on the detector's threads, then survey and yield in order."""

        def detect_item(item: Frame | LocalizerUpdate) -> FrameResult | MalformedFrame | LocalizerUpdate:
            return self._detect_frame(item, outputs) if isinstance(item, Frame) else item

        with closing(prefetch_map(detect_item, source.read_frames(), self._detector.threads)) as items:
            for item in items:
                if isinstance(item, FrameResult | MalformedFrame):
                    self._survey_frame(item, outputs)
                    yield item
                else:
                    item()

    def _detect_frame(self, frame: Frame, outputs: RequestedOutputs) -> FrameResult | MalformedFrame:
        """Run the steps that do not depend on frame order."""
        latencies_ms: dict[str, float] = {}
        try:
            with _record_latency(latencies_ms, "decode"):
                image, size = frame.decode_image(self._get_min_decoded_side(outputs))
            check_pixel_count(size[0] * size[1], "the frame")
        except ImageError as error:
            return MalformedFrame(frame, error)
        if self._weather != "clear":
            image = apply_weather(image, self._weather, default_rng(frame.log_time_ns))

        needs_mask = outputs.mask or (outputs.measurements and self._detector.abilities.mask)
        self._compile_engines(size, needs_mask, outputs.restored_image)
        with _record_latency(latencies_ms, "detect"):
            detections = self._detector(image, mask=needs_mask, restored=outputs.restored_image, size=size)

        result = FrameResult(frame, image, detections, latencies_ms)
        if self._on_detections:
            self._on_detections(result)
        return result

    def _survey_frame(self, result: FrameResult | MalformedFrame, outputs: RequestedOutputs) -> None:
        """Run the steps that must follow frame order."""
        if result.frame.update_localizer:
            result.frame.update_localizer()
        if isinstance(result, MalformedFrame):
            return
        if self._survey is None:
            result.defect_ids.set_result([""] * len(result.detections.labels))
            return
        image = result.image if outputs.measurements else None
        with _record_latency(result.latencies_ms, "survey"):
            self._survey.add_frame(image, result.detections, result.frame.header, result.defect_ids.set_result)

    def _get_min_decoded_side(self, outputs: RequestedOutputs) -> int | None:
        """Return the longer side in pixels that suffices for `outputs`, or None for full resolution."""
        may_tile = self._detector.config.tile is not False
        if not self._is_live or may_tile or outputs.full_resolution_image or outputs.measurements:
            return None
        return self._detector.config.input_size

    def _compile_engines(self, size: tuple[int, int], needs_mask: bool, needs_restored_image: bool) -> None:
        """Compile for frames of `size` unless already done, outside the measured latency."""
        self.compiling_size = size
        try:
            if self._is_live:
                self._detector.prepare(*size)
            else:
                self._detector.prepare(*size, mask=needs_mask, restored=needs_restored_image)
        finally:
            self.compiling_size = None


@contextmanager
def _record_latency(latencies_ms: dict[str, float], stage: str) -> Iterator[None]:
    start_s = time.perf_counter()
    yield
    latencies_ms[stage] = 1000 * (time.perf_counter() - start_s)
