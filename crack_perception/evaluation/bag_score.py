"""Scoring of a bag's frames against labels that identify them by stamp."""

import json
import re
from copy import copy
from dataclasses import replace
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.datasets.annotations import BoxAnnotation, scale_annotations, wrap_parse_errors
from crack_perception.datasets.label_formats import read_coco
from crack_perception.errors import LabelError
from crack_perception.evaluation.metrics import (
    MIN_CONFIDENCE,
    ImageResult,
    compute_average_precision,
    compute_operating_points,
    map_scored_classes,
)
from crack_perception.inference.detector import Detections, Detector

_STAMP_TOLERANCE_NS = 1_000_000
_MIN_STAMP_NS = 10**10  # a smaller integer is in seconds; as seconds, this value is in the year 2286
# Seconds or nanoseconds, then optionally nine digits of nanoseconds or a decimal fraction.
_STAMP_PATTERN = re.compile(r"(\d+)(?:[._-](\d{9})|\.(\d+))?$")


class BagScore:
    """Collects the results of the labelled frames of a replay."""

    def __init__(self, labels_path: Path, detector: Detector) -> None:
        self._labels_path, self._detector = labels_path, detector
        self._low_confidence_detector = copy(detector)  # shares the compiled graphs
        self._low_confidence_detector.confidence = MIN_CONFIDENCE
        self._labels = read_stamped_labels(labels_path)
        map_scored_classes((box for boxes in self._labels.values() for box in boxes), detector.card.classes)
        self._stamps_ns = np.array(list(self._labels))
        # By stamp: the result at the detector's confidence, and that at MIN_CONFIDENCE.
        self._results: dict[int, tuple[ImageResult, ImageResult]] = {}

    def add_frame(self, stamp_ns: int, image: ImageU8, detections: Detections) -> None:
        """Record the frame's results if it is labelled."""
        nearest_ns = int(self._stamps_ns[abs(self._stamps_ns - stamp_ns).argmin()])
        if abs(nearest_ns - stamp_ns) > _STAMP_TOLERANCE_NS:
            return
        annotations = self._labels[nearest_ns]
        height, width = image.shape[:2]
        boxes = scale_annotations(annotations, height, width, f"the frame at {stamp_ns} ns in {self._labels_path}")
        self._results[nearest_ns] = (
            ImageResult(annotations, boxes, replace(detections, mask=None)),
            ImageResult(annotations, boxes, self._low_confidence_detector(image)),
        )

    def format_summary(self) -> list[str]:
        """Return the lines that report the AP of each class, and the precision and recall."""
        if not self._results:
            raise LabelError(
                f"no frame is within a millisecond of a stamp in {self._labels_path}, such as {self._stamps_ns[0]} ns"
            )
        published_results, low_confidence_results = zip(*self._results.values(), strict=True)
        classes = self._detector.card.classes
        table = compute_average_precision(low_confidence_results, classes)
        [point] = compute_operating_points(published_results, classes, [self._detector.confidence])
        return [
            f"Scored {len(self._results)} of {len(self._labels)} labelled frames",
            *(f"{name}: AP50 {row.ap50:.1f}, AP50:95 {row.ap50_95:.1f}" for name, row in table.items()),
            f"At confidence {point}",
        ]


def read_stamped_labels(path: Path) -> dict[int, list[BoxAnnotation]]:
    """Read a COCO file's boxes by stamp in nanoseconds, from each image's `stamp` or else its file's stem."""
    with wrap_parse_errors(path):
        return read_coco(json.loads(path.read_bytes()), _parse_stamp_ns)


def _parse_stamp_ns(image: dict[str, Any]) -> int:
    if "stamp" not in image:
        text = re.sub(r"\.[A-Za-z]\w*$", "", PureWindowsPath(image["file_name"]).name)
    elif isinstance(image["stamp"], float):
        text = f"{Decimal(str(image['stamp'])):f}"  # str() gives nanoseconds an exponent
    else:
        text = str(image["stamp"])
    match = _STAMP_PATTERN.search(text)
    if not match:
        raise LabelError(f"image {image['id']} has no `stamp`, and '{text}' does not end in one")
    integer_part, fraction_digits = int(match[1]), match[2] or match[3] or ""
    if integer_part >= _MIN_STAMP_NS:
        return integer_part
    return integer_part * 10**9 + int(fraction_digits[:9].ljust(9, "0"))
