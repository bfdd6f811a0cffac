"""The box annotation that all label formats are read into, and its validation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from ruamel.yaml.error import YAMLError

from crack_perception.arrays import Float32Array
from crack_perception.errors import LabelError

NORMALIZED_SIZE = (1.0, 1.0)  # the image size of coordinates that are fractions of the width and height
_MAX_ASPECT_RATIO_ERROR = 0.02


class BoxAnnotation(NamedTuple):
    class_name: str
    box_xyxy: Sequence[float]
    is_ignored: bool = False  # COCO's `iscrowd` or VOC's `difficult`: neither a true positive nor a miss
    image_size: tuple[float, float] | None = None  # width and height in the box's units, if the file states them


def make_annotation(
    class_name: str, box_xyxy: Sequence[float], is_ignored: bool = False, image_size: Sequence[float] = ()
) -> BoxAnnotation:
    """Validate a box. An `image_size` that is empty or contains 0 counts as not stated."""
    x0, y0, x1, y1 = box_xyxy
    if not (np.isfinite(box_xyxy).all() and x0 <= x1 and y0 <= y1):
        raise LabelError(f"a '{class_name}' box must be finite with x0 <= x1 and y0 <= y1, got {list(box_xyxy)}")
    stated_size = (image_size[0], image_size[1]) if image_size and all(image_size) else None
    return BoxAnnotation(class_name.strip(), box_xyxy, is_ignored, stated_size)


def scale_annotations(annotations: Sequence[BoxAnnotation], height: int, width: int, image_name: str) -> Float32Array:
    """Return the boxes (N, 4) in the pixels of an image of this size, clipped to it. `image_name` is for errors."""
    limits = np.array([width, height] * 2)
    boxes = []
    for annotation in annotations:
        scale = limits / np.tile(annotation.image_size or (width, height), 2)
        if annotation.image_size != NORMALIZED_SIZE and abs(scale[0] / scale[1] - 1) > _MAX_ASPECT_RATIO_ERROR:
            raise LabelError(
                f"{image_name} is {width}x{height}, but its labels are for the size {annotation.image_size}, "
                "which has another aspect ratio; check whether the image was rotated"
            )
        boxes.append((annotation.box_xyxy * scale).clip(0, limits))
    return np.array(boxes, np.float32).reshape(-1, 4)


def compute_bounding_box(coordinates: Sequence[float]) -> list[float]:
    """Return the xyxy box around a polygon given as x, y, x, y, ..."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def check_axis_aligned(rotation_deg: Any) -> None:
    if float(rotation_deg or 0) % 360:
        raise LabelError(f"a box is rotated by {rotation_deg} degrees; draw it axis-aligned, or as a polygon")


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[None]:
    """Convert the errors that malformed content raises in the block to a LabelError that names `path`."""
    try:
        yield
    except KeyError as error:
        raise LabelError(f"{path}: the key {error} is missing") from error
    except (LabelError, ValueError, TypeError, IndexError, AttributeError, ElementTree.ParseError, YAMLError) as error:
        raise LabelError(f"{path}: {error}") from error
