"""Turns images and videos into a COCO file and, on request, restored and annotated images."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from crack_perception.errors import ImageError
from crack_perception.imaging.codecs import write_image
from crack_perception.imaging.drawing import draw_detections
from crack_perception.inference.config import OFFLINE_DEFAULTS, DetectorConfig
from crack_perception.inference.detector import Detector
from crack_perception.pipeline.coco import CocoBuilder
from crack_perception.pipeline.processor import FrameProcessor, FrameResult, MalformedFrame, RequestedOutputs
from crack_perception.sources.files import MediaFilesSource, find_media_files
from crack_perception.survey.frame_header import FrameReference

_log = logging.getLogger(__name__)

_RESTORED_DIRECTORY = "restored"
_ANNOTATED_DIRECTORY = "annotated"


@dataclass(frozen=True)
class DetectionJob:
    input_paths: tuple[Path, ...]  # images, videos and directories
    output_directory: Path
    detector_config: DetectorConfig = OFFLINE_DEFAULTS
    write_restored: bool = False
    write_annotated: bool = False


@dataclass(frozen=True)
class DetectionResult:
    coco_path: Path  # not written if frame_count is 0
    file_count: int
    unreadable_file_count: int
    frame_count: int
    detection_count: int
    frame_counts_by_flaw: dict[str, int]


def run_detection(
    job: DetectionJob,
    track_files: Callable[[Sequence[Path]], Iterable[Path]] = iter,
    on_frame_finished: Callable[[int], None] = lambda _: None,
) -> DetectionResult:
    """Detect in every frame of `job.input_paths`. Unreadable files are logged and skipped.

    For progress display, `track_files` wraps the iteration over files and `on_frame_finished` gets the frame count.
    """
    image_directories = [job.output_directory / name for name in (_RESTORED_DIRECTORY, _ANNOTATED_DIRECTORY)]
    paths = find_media_files(job.input_paths, image_directories)
    job.output_directory.mkdir(parents=True, exist_ok=True)
    detector = Detector.from_config(job.detector_config, parallel=True)
    coco, coco_path = CocoBuilder(detector.classes), job.output_directory / "detections.json"
    used_names: set[str] = set()
    unreadable_file_count = 0

    def skip_file(error: ImageError) -> None:
        nonlocal unreadable_file_count
        unreadable_file_count += 1
        _log.error("Skipped: %s", error)

    source = MediaFilesSource(track_files(paths), on_error=skip_file)
    outputs = RequestedOutputs(restored_image=job.write_restored)
    try:
        with closing(FrameProcessor(detector).process_source(source, outputs)) as results:
            for result in results:
                if isinstance(result, MalformedFrame):
                    skip_file(result.error)
                    continue
                name = _allocate_name(result.frame.header.reference, used_names)
                coco.add_result(result, name)
                _write_images(job, result, name)
                on_frame_finished(len(coco.images))
    finally:
        if coco.images:  # keeps partial results after Ctrl-C, but never replaces an earlier file with an empty one
            coco.write_json(coco_path)
    return DetectionResult(
        coco_path=coco_path,
        file_count=len(paths),
        unreadable_file_count=unreadable_file_count,
        frame_count=len(coco.images),
        detection_count=len(coco.annotations),
        frame_counts_by_flaw=Counter(entry["flaw"] for entry in coco.images if "flaw" in entry),
    )


def _allocate_name(reference: FrameReference, used_names: set[str]) -> str:
    """Return an output file stem that is unique even on a case-insensitive file system, and add it to `used_names`."""
    stem = Path(reference.source).stem
    if reference.index is not None:
        stem = f"{stem}_{reference.index:06d}"
    name, duplicate_count = stem, 1
    while name.casefold() in used_names:
        duplicate_count += 1
        name = f"{stem}-{duplicate_count}"
    used_names.add(name.casefold())
    return name


def _write_images(job: DetectionJob, result: FrameResult, name: str) -> None:
    if result.detections.restored is not None:
        write_image(job.output_directory / _RESTORED_DIRECTORY / f"{name}.png", result.detections.restored)
    if job.write_annotated:
        annotated_image = draw_detections(result.image, result.detections)
        write_image(job.output_directory / _ANNOTATED_DIRECTORY / f"{name}.jpg", annotated_image)
