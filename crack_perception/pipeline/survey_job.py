"""Turns one recording into one survey directory."""

import logging
import time
from array import array
from collections import deque
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from crack_perception.errors import BagError
from crack_perception.imaging.weather import Weather
from crack_perception.inference.config import OFFLINE_DEFAULTS, DetectorConfig
from crack_perception.inference.detector import Detections, Detector
from crack_perception.messages.topics import TOPIC_AUTO
from crack_perception.pipeline.processor import FrameProcessor, FrameResult, MalformedFrame, RequestedOutputs
from crack_perception.reporting.exports import export_survey
from crack_perception.sources.bag.reader import BagReader
from crack_perception.sources.bag.source import BagSource
from crack_perception.sources.bag.writer import DetectionBagWriter
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.frame_header import FrameHeader
from crack_perception.survey.mapper import SAVE_INTERVAL_S, SurveyMapper
from crack_perception.survey.records import SurveyMetadata
from crack_perception.survey.store import DETECTIONS_BAG_NAME, SurveyStore, require_no_survey

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SurveyJob:
    """The complete input of `run_survey`. Picklable, so that another process can run it."""

    recording_path: Path
    output_directory: Path
    detector_config: DetectorConfig = OFFLINE_DEFAULTS
    survey_config: SurveyConfig = field(default_factory=SurveyConfig)
    image_topic: str = TOPIC_AUTO
    weather: Weather = "clear"  # synthetic weather to add to each frame


@dataclass
class FrameStatistics:
    processed_count: int = 0
    malformed_count: int = 0
    elapsed_s: float = 0.0
    latencies_ms: dict[str, "array[float]"] = field(default_factory=dict)  # by stage


@dataclass(frozen=True)
class SurveyResult:
    """The picklable summary of a survey that has been written to `directory`."""

    directory: Path
    metadata: SurveyMetadata
    defect_count: int
    has_coverage: bool
    statistics: FrameStatistics


class SurveyObserver:
    """Optional callbacks of `run_survey`. Override those needed."""

    def on_start(self, detector: Detector, frame_count: int) -> None:
        """Called once the inputs are validated, before anything is written."""

    def on_detections(self, result: FrameResult) -> None:
        """Called for each decoded frame on a detector thread, in any order."""

    def on_frame_finished(self) -> None:
        """Called after each frame, in order."""

    def should_stop(self) -> bool:
        """Return True to skip the remaining frames. The survey so far is still written."""
        return False


def run_survey(job: SurveyJob, observer: SurveyObserver | None = None) -> SurveyResult:
    """Survey `job.recording_path`, and write the database, report, exports and detections bag."""
    observer = observer or SurveyObserver()
    require_no_survey(job.output_directory)
    with BagReader(job.recording_path) as bag:
        source = BagSource(bag, job.survey_config, job.image_topic)
        _log.info("Reading %s", ", ".join([source.image_topic, *source.sensor_topics]))
        detector = Detector.from_config(job.detector_config, parallel=True)
        job.survey_config.check_classes(detector.defect_classes)
        observer.on_start(detector, source.frame_count)

        start_s = time.monotonic()
        store = SurveyStore.create(job.output_directory)
        with (
            closing(_create_mapper(job, source, detector, store)) as mapper,
            closing(_DetectionRecorder(store.directory / DETECTIONS_BAG_NAME)) as recorder,
        ):
            processor = FrameProcessor(detector, mapper, weather=job.weather, on_detections=observer.on_detections)
            try:
                statistics = _process_frames(processor, source, mapper, recorder, observer)
            finally:
                mapper.is_recording_truncated = bag.is_truncated
                mapper.save(is_final=True)
                survey = export_survey(store.directory)
    if not statistics.processed_count and not observer.should_stop():
        raise BagError(f"none of the {source.frame_count} frames on {source.image_topic} could be decoded")
    statistics.elapsed_s = time.monotonic() - start_s
    return SurveyResult(store.directory, mapper.metadata, len(mapper.defects), bool(survey.coverage), statistics)


def _create_mapper(job: SurveyJob, source: BagSource, detector: Detector, store: SurveyStore) -> SurveyMapper:
    notes = {
        "bag": job.recording_path.resolve().name,
        "synthetic_weather": "" if job.weather == "clear" else job.weather,
    }
    return SurveyMapper(
        source.config, detector, source.localizer, store, expected_frame_count=source.frame_count, notes=notes
    )


def _process_frames(
    processor: FrameProcessor,
    source: BagSource,
    mapper: SurveyMapper,
    recorder: "_DetectionRecorder",
    observer: SurveyObserver,
) -> FrameStatistics:
    statistics = FrameStatistics()
    last_save_s = time.monotonic()
    with closing(processor.process_source(source, RequestedOutputs(measurements=source.has_calibration))) as results:
        for result in results:
            if isinstance(result, MalformedFrame):
                statistics.malformed_count += 1
                if statistics.malformed_count == 1:
                    _log.warning("Skipping malformed frames; the first error: %s", result.error)
            else:
                recorder.add_result(result)
                statistics.processed_count += 1
                for stage, latency_ms in result.latencies_ms.items():
                    statistics.latencies_ms.setdefault(stage, array("f")).append(latency_ms)
            if time.monotonic() - last_save_s > SAVE_INTERVAL_S:
                mapper.save()
                last_save_s = time.monotonic()
            observer.on_frame_finished()
            if observer.should_stop():
                break
    return statistics


class _DetectionRecorder:
    """Writes each frame's detections to a bag, in order, as soon as the survey has assigned their defect ids."""

    def __init__(self, directory: Path) -> None:
        self._writer = DetectionBagWriter(directory)
        self._pending: deque[tuple[int, FrameHeader, Detections, Future[list[str]]]] = deque()

    def add_result(self, result: FrameResult) -> None:
        boxes_only = replace(result.detections, mask=None)  # pending frames must not retain images
        self._pending.append((result.frame.log_time_ns, result.frame.header, boxes_only, result.defect_ids))
        self._write_completed()

    def close(self) -> None:
        with closing(self._writer):
            self._write_completed()

    def _write_completed(self) -> None:
        while self._pending:
            log_time_ns, header, detections, defect_ids = self._pending[0]
            if not defect_ids.done():
                return
            self._pending.popleft()
            self._writer.write_detections(log_time_ns, header, detections, defect_ids.result())
