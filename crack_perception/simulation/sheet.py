"""Lays out captioned images in a grid."""

import cv2
import numpy as np

from crack_perception.arrays import ImageU8

_IMAGE_WIDTH_PX = 600


def make_contact_sheet(rows: list[dict[str, ImageU8]]) -> ImageU8:
    """Return one image from rows of images, each keyed by its caption."""
    return np.vstack([np.hstack([_render_cell(caption, image) for caption, image in row.items()]) for row in rows])


def _render_cell(caption: str, image: ImageU8) -> ImageU8:
    size = _IMAGE_WIDTH_PX, image.shape[0] * _IMAGE_WIDTH_PX // image.shape[1]
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    cell = cv2.copyMakeBorder(resized, 30, 4, 4, 4, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    return np.asarray(cv2.putText(cell, caption, (4, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (30, 30, 30), 1, cv2.LINE_AA))
