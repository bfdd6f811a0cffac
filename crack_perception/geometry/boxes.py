"""Box operations on NumPy arrays. Boxes are (N, 4): x0, y0, x1, y1 in pixels."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array

_MAX_GAP_FRACTION = 0.04  # of the mask's longer side; a smaller gap does not split a component


class MaskComponents(NamedTuple):
    """The connected components of a mask."""

    boxes: Float32Array  # (N, 4)
    mean_values: Float32Array  # (N,): the mask's mean over each component's foreground pixels


def box_area(boxes: Float32Array) -> Float32Array:
    """Return the areas (N,)."""
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def box_size(boxes: Float32Array) -> Float32Array:
    """Return the widths and heights (N, 2)."""
    return np.asarray(boxes[:, 2:] - boxes[:, :2])


def box_intersection_area(boxes1: Float32Array, boxes2: Float32Array) -> Float32Array:
    """Return the intersection areas (N, M) of each pair from `boxes1` (N, 4) and `boxes2` (M, 4)."""
    width = np.minimum(boxes1[:, None, 2], boxes2[:, 2]) - np.maximum(boxes1[:, None, 0], boxes2[:, 0])
    height = np.minimum(boxes1[:, None, 3], boxes2[:, 3]) - np.maximum(boxes1[:, None, 1], boxes2[:, 1])
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def box_iou(boxes1: Float32Array, boxes2: Float32Array) -> Float32Array:
    """Return the IoU (N, M) of each pair from `boxes1` (N, 4) and `boxes2` (M, 4)."""
    intersection = box_intersection_area(boxes1, boxes2)
    return np.asarray(intersection / (box_area(boxes1)[:, None] + box_area(boxes2) - intersection))


def clip_boxes_to_image(boxes: Float32Array, size: tuple[int, int]) -> Float32Array:
    """Clip `boxes` to an image of `size` (width, height)."""
    return np.asarray(np.minimum(np.maximum(boxes, 0), (*size, *size)), np.float32)


def mask_to_boxes(mask: NDArray[np.uint8] | Float32Array, threshold: float = 0, cell_px: int = 1) -> MaskComponents:
    """Find the bounding box of each component of `mask > threshold`, bridging gaps below _MAX_GAP_FRACTION.

    With `cell_px` above 1, gaps are measured on a grid of that resolution, which is faster. Boxes stay pixel-exact.
    """
    rows, columns = np.divmod(np.flatnonzero(mask > threshold), mask.shape[1])
    cells = np.zeros([math.ceil(side / cell_px) for side in mask.shape], np.uint8)
    cells[rows // cell_px, columns // cell_px] = 1
    label_count, labels = cv2.connectedComponents(_bridge_gaps(cells, is_exact=cell_px == 1))
    component_count = label_count - 1  # label 0 is the background
    components = labels[rows // cell_px, columns // cell_px] - 1

    top_left = np.full((2, component_count), max(mask.shape))
    bottom_right = np.zeros((2, component_count), int)
    for axis, coordinates in enumerate((columns, rows)):
        np.minimum.at(top_left[axis], components, coordinates)
        np.maximum.at(bottom_right[axis], components, coordinates + 1)
    pixel_counts = np.bincount(components, minlength=component_count)
    mean_values = np.bincount(components, mask[rows, columns], component_count) / pixel_counts
    return MaskComponents(np.vstack([top_left, bottom_right]).T.astype(np.float32), mean_values.astype(np.float32))


def _bridge_gaps(cells: NDArray[np.uint8], is_exact: bool) -> NDArray[np.uint8]:
    """Dilate the binary image `cells` by a disc whose diameter is the maximum gap."""
    diameter = _MAX_GAP_FRACTION * max(cells.shape)
    if is_exact:  # the cost of a distance transform does not grow with the diameter
        distances = cv2.distanceTransform(1 - cells, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return np.asarray(distances <= diameter / 2, np.uint8)
    kernel_size = max(1, round(diameter))
    return np.asarray(cv2.dilate(cells, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))))
