"""Collects detections as a COCO dataset."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crack_perception.files import atomic_write
from crack_perception.pipeline.processor import FrameResult


class CocoBuilder:
    def __init__(self, class_names: Sequence[str]) -> None:
        self._category_ids = {name: category_id for category_id, name in enumerate(class_names, 1)}
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add_result(self, result: FrameResult, name: str) -> None:
        """Add an image entry and its annotations. `name` is the stem of the frame's output images."""
        reference, detections = result.frame.header.reference, result.detections
        height, width = result.image.shape[:2]
        image_id = len(self.images) + 1
        entry = {"id": image_id, "file_name": reference.source, "width": width, "height": height, "name": name}
        if reference.index is not None:
            entry["frame"] = reference.index
        if detections.flaw:
            entry["flaw"] = detections.flaw
        self.images.append(entry)
        boxes, scores = detections.boxes.tolist(), detections.scores.tolist()
        for box_xyxy, score, label in zip(boxes, scores, detections.labels, strict=True):
            self._add_annotation(image_id, box_xyxy, score, label)

    def write_json(self, path: Path) -> None:
        categories = [{"id": category_id, "name": name} for name, category_id in self._category_ids.items()]
        dataset = {"images": self.images, "categories": categories, "annotations": self.annotations}
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(json.dumps(dataset))

    def _add_annotation(self, image_id: int, box_xyxy: Sequence[float], score: float, label: str) -> None:
        x0, y0, x1, y1 = box_xyxy
        width, height = x1 - x0, y1 - y0
        self.annotations.append(
            {
                "id": len(self.annotations) + 1,
                "image_id": image_id,
                "category_id": self._category_ids[label],
                "bbox": [round(value, 2) for value in (x0, y0, width, height)],
                "area": round(width * height, 2),
                "iscrowd": 0,
                "score": round(score, 6),
            }
        )
