"""Extracts centerline points in pixel coordinates, from a mask or from a box alone."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from crack_perception.arrays import Float32Array, Float64Array, ImageU8
from crack_perception.inference.tracing import compute_local_darkness, find_darkest_path
from crack_perception.survey.measurement.grid import POINT_SPACING_CELLS, compute_grid_resolution_px

_TANGENT_NEIGHBOR_COUNT = 7


def skeletonize_mask(mask: ImageU8, boxes_xyxy: Float32Array) -> tuple[Float64Array, Float64Array]:
    """Return (N, 2) skeleton points of the mask components that touch a box, and the mask's (N,) width at each."""
    image_size = mask.shape[::-1]
    resolution_px = compute_grid_resolution_px(image_size)
    grid_size = np.maximum(1, np.round(np.divide(image_size, resolution_px))).astype(int)
    downsampled = cv2.resize(mask, grid_size.tolist(), interpolation=cv2.INTER_AREA)
    # The threshold is one pixel per cell, so that a hairline crack stays connected.
    grid_mask = np.asarray(downsampled > min(127, 255 / resolution_px**2), np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(grid_mask)

    points, widths = [np.zeros((0, 2))], [np.zeros(0)]
    for label in _find_labels_in_boxes(np.asarray(labels), (boxes_xyxy / resolution_px).astype(int)):
        x, y, width, height, _ = stats[label]
        component_points, component_widths = _skeletonize_component(labels[y : y + height, x : x + width] == label)
        points.append(component_points + np.array([x, y]))
        widths.append(component_widths)
    return _scale_to_pixels(np.vstack(points), image_size / grid_size), np.hstack(widths) * resolution_px


def trace_centerline(gray_image: ImageU8, box_xyxy: Float32Array) -> Float64Array:
    """Return (N, 2) points on the darkest path along the longer side of a box."""
    x0, y0, x1, y1 = box_xyxy.round().astype(int)
    box_size = np.array([x1 - x0, y1 - y0])
    grid_size = np.round(box_size / compute_grid_resolution_px(gray_image.shape)).astype(int)
    if grid_size.min() < 1:
        return np.zeros((0, 2))
    crop = np.asarray(cv2.resize(gray_image[y0:y1, x0:x1], grid_size.tolist(), interpolation=cv2.INTER_AREA), np.uint8)
    is_horizontal = grid_size[0] > grid_size[1]
    columns = find_darkest_path(compute_local_darkness(np.ascontiguousarray(crop.T if is_horizontal else crop)))
    rows = np.arange(len(columns))
    path = np.column_stack([rows, columns] if is_horizontal else [columns, rows])
    crop_points = _scale_to_pixels(path[::POINT_SPACING_CELLS], box_size / grid_size)
    return np.asarray(crop_points + np.array([x0, y0]))


def estimate_tangents(points: Float64Array) -> Float64Array:
    """Return the (N, 2) unit principal axis of each point's nearest neighbors."""
    _, neighbor_indices = KDTree(points).query(points, min(_TANGENT_NEIGHBOR_COUNT, len(points)))
    neighbors = points[neighbor_indices]
    offsets = neighbors - neighbors.mean(axis=1, keepdims=True)
    # Squaring a complex offset doubles its angle, so opposite offsets add up.
    angles = np.angle(((offsets[..., 0] + 1j * offsets[..., 1]) ** 2).sum(axis=1)) / 2
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _find_labels_in_boxes(labels: NDArray[np.integer], boxes_xyxy: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the component labels, other than the background's 0, that occur in any box."""
    crops = [labels[y0 : y1 + 1, x0 : x1 + 1].ravel() for x0, y0, x1, y1 in boxes_xyxy]
    return np.flatnonzero(np.bincount(np.concatenate(crops))[1:]) + 1


def _skeletonize_component(component: NDArray[np.bool_]) -> tuple[NDArray[np.intp], Float64Array]:
    """Return evenly spaced (x, y) cells on the skeleton of `component`, and its width in cells at each."""
    skeleton_yx = np.argwhere(skeletonize(component))  # type: ignore[no-untyped-call]
    bin_indices = skeleton_yx // POINT_SPACING_CELLS @ (component.shape[1], 1)
    _, first_in_bin = np.unique(bin_indices, return_index=True)
    rows, columns = skeleton_yx[first_in_bin].T
    edge_distances = cv2.distanceTransform(np.pad(component, 1).view(np.uint8), cv2.DIST_L2, 3)[1:, 1:]
    return np.column_stack([columns, rows]), 2 * np.asarray(edge_distances[rows, columns], float) - 1


def _scale_to_pixels(grid_points: NDArray[np.number], scale: Float64Array) -> Float64Array:
    """Convert grid coordinates to pixel coordinates. In both, integers are cell centers."""
    return np.asarray((grid_points + 0.5) * scale - 0.5, np.float64)
