"""Average precision, precision and recall, all from the matches of the COCO evaluator."""

import logging
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.datasets.annotations import BoxAnnotation
from crack_perception.datasets.dataset import AnnotatedImage
from crack_perception.errors import LabelError
from crack_perception.imaging.codecs import read_image
from crack_perception.imaging.weather import Weather, apply_weather
from crack_perception.inference.engine import Detections
from crack_perception.models.defect_classes import DefectClass

_log = logging.getLogger(__name__)
MEAN_AP_KEY = "mean of cracks"
MIN_CONFIDENCE = 0.001  # AP integrates the whole precision-recall curve
_ANY_CRACK_CLASS = "crack"
_MATCH_IOU = 0.5
_ALL_AREAS: dict[str, object] = {"areaRng": [[0, 1e10]], "areaRngLbl": ["all"]}
_MAX_DETECTIONS_FOR_AP = 100  # per image and class, as in COCO


class ImageResult(NamedTuple):
    """The ground truth and the detections of one image."""

    annotations: Sequence[BoxAnnotation]
    boxes: Float32Array  # of `annotations`, in pixels
    detections: Detections


class AveragePrecision(NamedTuple):
    """COCO average precision, in percent."""

    ap50: float
    ap50_95: float


class OperatingPoint(NamedTuple):
    """Precision and recall at one confidence threshold, over all scored classes, at an IoU of 0.5."""

    confidence: float
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0

    def __str__(self) -> str:
        return f"{self.confidence:g}: precision {self.precision:.2f}, recall {self.recall:.2f}, F1 {self.f1:.3f}"


def detect_images(
    detect: Callable[[ImageU8], Detections], images: Iterable[AnnotatedImage], weather: Weather = "clear"
) -> list[ImageResult]:
    """Run `detect` on each image, under synthetic `weather` that is seeded by the file's stem."""
    results = []
    for image in images:
        rng = np.random.default_rng(zlib.crc32(image.path.stem.encode()))
        frame = apply_weather(read_image(image.path), weather, rng)
        results.append(ImageResult(image.boxes or (), image.scale_boxes(*frame.shape[:2]), detect(frame)))
    return results


def map_scored_classes(annotations: Iterable[BoxAnnotation], classes: Sequence[DefectClass]) -> dict[str, str]:
    """Map the name of each model class that can be scored to the labelled class that it is scored as.

    If the only labelled class is "crack", every crack class of the model is scored as that.
    """
    labelled_names = sorted({annotation.class_name for annotation in annotations if not annotation.is_ignored})
    if not labelled_names:
        raise LabelError("there are no labelled boxes to score against")
    merges_cracks = labelled_names == [_ANY_CRACK_CLASS]
    scored_names = {}
    for defect_class in classes:
        scored_name = _ANY_CRACK_CLASS if merges_cracks and defect_class.is_crack else defect_class.name
        if scored_name in labelled_names:
            scored_names[defect_class.name] = scored_name
    if not scored_names:
        model_names = [defect_class.name for defect_class in classes]
        raise LabelError(f"the labels have the classes {labelled_names}, and the model has none of them: {model_names}")
    if unscored_names := set(labelled_names) - set(scored_names.values()):
        _log.warning("Not scored, because the model has no such class: %s", ", ".join(sorted(unscored_names)))
    return scored_names


def compute_average_precision(
    results: Sequence[ImageResult], classes: Sequence[DefectClass]
) -> dict[str, AveragePrecision]:
    """Return the AP of each labelled class that the model has, then the mean of the crack classes as MEAN_AP_KEY."""
    evaluation = _CocoEvaluation(results, classes)
    precisions = evaluation.compute_precision_curves()
    table = {
        name: AveragePrecision(float(100 * precisions[0, :, index].mean()), float(100 * precisions[..., index].mean()))
        for index, name in enumerate(evaluation.class_names)
    }
    non_crack_names = {defect_class.name for defect_class in classes if not defect_class.is_crack}
    crack_rows = [row for name, row in table.items() if name not in non_crack_names] or list(table.values())
    return table | {MEAN_AP_KEY: AveragePrecision(*np.mean(crack_rows, 0).tolist())}


def compute_operating_points(
    results: Sequence[ImageResult], classes: Sequence[DefectClass], confidences: Iterable[float]
) -> list[OperatingPoint]:
    """Return the precision and recall at each of `confidences`."""
    evaluation = _CocoEvaluation(results, classes)
    true_positive_scores, false_positive_scores = evaluation.match_detections()
    points = []
    for confidence in confidences:
        true_positive_count = sum(score >= confidence for score in true_positive_scores)
        false_positive_count = sum(score >= confidence for score in false_positive_scores)
        precision = true_positive_count / max(1, true_positive_count + false_positive_count)
        points.append(OperatingPoint(confidence, precision, true_positive_count / evaluation.positive_count))
    return points


class _CocoEvaluation:
    """The scored classes of `results` as COCO annotations, and the evaluator that matches them."""

    def __init__(self, results: Sequence[ImageResult], classes: Sequence[DefectClass]) -> None:
        scored_names = map_scored_classes((box for result in results for box in result.annotations), classes)
        self.class_names = sorted(set(scored_names.values()))
        self._image_count = len(results)
        self._ground_truth: list[dict[str, Any]] = []
        self._detections: list[dict[str, Any]] = []
        for image_id, (annotations, boxes, detections) in enumerate(results):
            for annotation, box in zip(annotations, boxes, strict=True):
                if annotation.class_name in self.class_names:
                    entry = self._make_entry(image_id, annotation.class_name, box)
                    self._ground_truth.append(entry | {"iscrowd": int(annotation.is_ignored)})
            for label, box, score in zip(detections.labels, detections.boxes, detections.scores, strict=True):
                if label in scored_names:
                    entry = self._make_entry(image_id, scored_names[label], box)
                    self._detections.append(entry | {"iscrowd": 0, "score": float(score)})
        self.positive_count = sum(not entry["iscrowd"] for entry in self._ground_truth)

    def compute_precision_curves(self) -> Any:
        """Return the interpolated precision by IoU threshold (0.5 to 0.95), recall and class."""
        return self._run_evaluator(maxDets=[_MAX_DETECTIONS_FOR_AP])["precision"][..., 0, 0]

    def match_detections(self) -> tuple[list[float], list[float]]:
        """Return the scores of the true and of the false positives. A detection in an ignored box is neither."""
        evaluation = self._run_evaluator(iouThrs=[_MATCH_IOU], maxDets=[max(1, len(self._detections))])
        # Each key is "<detection id>_<ground truth id>".
        id_pairs = (key.split("_") for key in evaluation["matched"])
        matched_ids = {int(detection_id): int(ground_truth_id) for detection_id, ground_truth_id in id_pairs}
        true_positive_scores, false_positive_scores = [], []
        for detection_id, detection in enumerate(self._detections, 1):
            if detection_id not in matched_ids:
                false_positive_scores.append(detection["score"])
            elif not self._ground_truth[matched_ids[detection_id] - 1]["iscrowd"]:
                true_positive_scores.append(detection["score"])
        return true_positive_scores, false_positive_scores

    def _make_entry(self, image_id: int, class_name: str, box_xyxy: Float32Array) -> dict[str, Any]:
        x0, y0, x1, y1 = box_xyxy.tolist()
        return {
            "image_id": image_id,
            "category_id": self.class_names.index(class_name),
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": (x1 - x0) * (y1 - y0),
        }

    def _make_coco(self, entries: list[dict[str, Any]]) -> COCO:
        return COCO(
            {
                "images": [{"id": image_id} for image_id in range(self._image_count)],
                "categories": [{"id": class_id, "name": name} for class_id, name in enumerate(self.class_names)],
                "annotations": [{"id": entry_id, **entry} for entry_id, entry in enumerate(entries, 1)],
            }
        )

    def _run_evaluator(self, **parameters: object) -> Any:
        """Evaluate boxes of all areas, with `parameters` overriding COCO's."""
        ground_truth, detections = self._make_coco(self._ground_truth), self._make_coco(self._detections)
        evaluator = COCOeval_faster(ground_truth, detections, "bbox", print_function=lambda *_: None)
        for name, value in (_ALL_AREAS | parameters).items():
            setattr(evaluator.params, name, value)
        evaluator.evaluate()
        evaluator.accumulate()
        return evaluator.eval
