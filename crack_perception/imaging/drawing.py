"""Drawing of detections on their image."""

from collections.abc import Sequence
from typing import Protocol

import cv2

from crack_perception.arrays import Float32Array, ImageU8

_CLASS_COLOURS_BGR = {
    "transverse": (255, 200, 60),
    "alligator": (255, 120, 255),
    "pothole": (90, 90, 255),
    "repair": (120, 230, 120),
}
_DEFAULT_COLOUR_BGR = (0, 200, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MIN_FONT_SCALE = 0.4
_UNIT_FONT_SCALE_SIDE_PX = 1400


class LabelledBoxes(Protocol):
    """The fields of `Detections` that are drawn."""

    @property
    def boxes(self) -> Float32Array: ...

    @property
    def scores(self) -> Float32Array: ...

    @property
    def labels(self) -> Sequence[str]: ...


def draw_detections(image: ImageU8, detections: LabelledBoxes) -> ImageU8:
    """Return a copy of the BGR `image` with each box, label and score drawn on it, the first detection on top."""
    annotated = image.copy()
    boxes = detections.boxes.round().astype(int).tolist()
    for box, score, label in reversed(list(zip(boxes, detections.scores, detections.labels, strict=True))):
        colour = _CLASS_COLOURS_BGR.get(label.casefold(), _DEFAULT_COLOUR_BGR)
        _draw_captioned_box(annotated, box, f"{label} {score:.2f}", colour)
    return annotated


def _draw_captioned_box(image: ImageU8, box: list[int], caption: str, colour: tuple[int, int, int]) -> None:
    font_scale = max(_MIN_FONT_SCALE, max(image.shape) / _UNIT_FONT_SCALE_SIDE_PX)
    thickness = max(1, round(2 * font_scale))
    (text_width, text_height), descent = cv2.getTextSize(caption, _FONT, font_scale, thickness)
    left = max(0, min(box[0], image.shape[1] - text_width))
    top = max(0, box[1] - text_height - descent)
    cv2.rectangle(image, box[:2], box[2:], colour, thickness + 1)
    cv2.rectangle(image, (left, top), (left + text_width, top + text_height + descent), colour, cv2.FILLED)
    cv2.putText(image, caption, (left, top + text_height), _FONT, font_scale, (0, 0, 0), thickness, cv2.LINE_AA)
