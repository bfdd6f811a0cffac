"""Converts one frame's detections to observations in pixel coordinates: centerlines with widths, or outlines."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from crack_perception.arrays import Float32Array, Float64Array, ImageU8
from crack_perception.geometry.polylines import find_connected_components
from crack_perception.inference.engine import Detections
from crack_perception.models.defect_classes import DefectClass
from crack_perception.survey.frame_header import FrameReference
from crack_perception.survey.measurement.centerline import estimate_tangents, skeletonize_mask, trace_centerline
from crack_perception.survey.measurement.grid import MAX_GAP_CELLS, compute_grid_resolution_px
from crack_perception.survey.measurement.relief import detect_area_relief
from crack_perception.survey.measurement.width import LineProfiles, measure_profiles
from crack_perception.survey.severity import is_graded_by_diameter

_MIN_CENTERLINE_POINTS = 4
_BOX_MARGIN_CELLS = 4
_MAX_THUMBNAIL_SIZE_PX = 360
_OUTLINE_POINT_COUNT = 32


@dataclass(frozen=True)
class ImageObservation:
    """One defect, or one connected part of it, in one frame."""

    frame: FrameReference
    detection_indices: list[int]  # the detections that show it; the first supplies the next three fields
    defect_class: DefectClass
    score: float
    box_xyxy: Float32Array
    points_px: Float64Array  # (N, 2): unordered on a centerline, or ordered around an outline
    thumbnail: ImageU8
    line: LineProfiles | None = None
    has_relief: bool = False  # whether an area differs from a shadow and from intact surface


def extract_observations(
    image: ImageU8, detections: Detections, defect_classes: Mapping[str, DefectClass], frame: FrameReference
) -> list[ImageObservation]:
    """Return the area observations, then the lines from the mask, then the lines traced in the remaining boxes."""
    extractor = _ObservationExtractor(image, detections, defect_classes, frame)
    masked_lines = list(extractor.extract_masked_lines())
    masked_indices = {index for observation in masked_lines for index in observation.detection_indices}
    return [*extractor.extract_areas(), *masked_lines, *extractor.trace_lines(excluded_indices=masked_indices)]


class _ObservationExtractor:
    def __init__(
        self, image: ImageU8, detections: Detections, defect_classes: Mapping[str, DefectClass], frame: FrameReference
    ) -> None:
        self._image, self._detections, self._frame = image, detections, frame
        self._classes = [defect_classes[label] for label in detections.labels]
        is_area = np.array([defect_class.geometry == "area" for defect_class in self._classes], bool)
        self._area_indices, self._line_indices = np.flatnonzero(is_area), np.flatnonzero(~is_area)

    @cached_property
    def _gray_image(self) -> ImageU8:
        return np.asarray(cv2.cvtColor(self._image, cv2.COLOR_BGR2GRAY), np.uint8)

    def extract_areas(self) -> Iterator[ImageObservation]:
        for index in self._area_indices.tolist():
            box_xyxy, is_hole = self._detections.boxes[index], is_graded_by_diameter(self._classes[index])
            has_relief = not self._detections.flaw and detect_area_relief(self._image, box_xyxy, is_hole)
            yield self._make_observation([index], _make_outline(box_xyxy, is_ellipse=is_hole), has_relief=has_relief)

    def extract_masked_lines(self) -> Iterator[ImageObservation]:
        points, mask_widths_px = self._skeletonize_lines()
        if len(points) < _MIN_CENTERLINE_POINTS:
            return
        resolution_px = compute_grid_resolution_px(self._gray_image.shape)
        boxes_xyxy = self._detections.boxes[self._line_indices]
        tangents = estimate_tangents(points)
        is_in_box = _find_points_in_boxes(points, boxes_xyxy, _BOX_MARGIN_CELLS * resolution_px)
        if not is_in_box.any():
            return
        box_indices = _assign_points_to_boxes(points, tangents, boxes_xyxy, is_in_box)
        for box_index, component in _split_into_components(points, box_indices, MAX_GAP_CELLS * resolution_px):
            # The component also accounts for every box that has at least half of its skeleton points in it.
            is_accounted_for = is_in_box[:, component].sum(axis=1) >= np.maximum(1, is_in_box.sum(axis=1) / 2)
            indices = [int(self._line_indices[box_index]), *self._line_indices[is_accounted_for].tolist()]
            line = self._measure_profiles(points[component], tangents[component], mask_widths_px[component])
            yield self._make_observation(indices, points[component], line)

    def trace_lines(self, excluded_indices: set[int]) -> Iterator[ImageObservation]:
        for index in sorted(set(self._line_indices.tolist()) - excluded_indices):
            points = trace_centerline(self._gray_image, self._detections.boxes[index])
            if len(points) >= _MIN_CENTERLINE_POINTS:
                yield self._make_observation([index], points, LineProfiles.from_tangents(estimate_tangents(points)))

    def _skeletonize_lines(self) -> tuple[Float64Array, Float64Array]:
        """Return the skeleton points that belong to line detections, and the mask's width at each."""
        mask, boxes_xyxy = self._detections.mask, self._detections.boxes
        if mask is None or not len(self._line_indices):
            return np.zeros((0, 2)), np.zeros(0)
        points, mask_widths_px = skeletonize_mask(mask, boxes_xyxy[self._line_indices])
        # Exclude points that are only in area boxes: alligator cracking is not a branch of the line that meets it.
        is_in_box = _find_points_in_boxes(points, boxes_xyxy)
        is_line_point = is_in_box[self._line_indices].any(axis=0) | ~is_in_box[self._area_indices].any(axis=0)
        return points[is_line_point], mask_widths_px[is_line_point]

    def _measure_profiles(
        self, points: Float64Array, tangents: Float64Array, mask_widths_px: Float64Array
    ) -> LineProfiles:
        if self._detections.flaw:  # blur overstates a width, and overexposure understates it
            return LineProfiles.from_tangents(tangents)
        return measure_profiles(self._image, self._gray_image, points, tangents, mask_widths_px)

    def _make_observation(
        self,
        detection_indices: list[int],
        points: Float64Array,
        line: LineProfiles | None = None,
        has_relief: bool = False,
    ) -> ImageObservation:
        index = detection_indices[0]
        return ImageObservation(
            frame=self._frame,
            detection_indices=detection_indices,
            defect_class=self._classes[index],
            score=float(self._detections.scores[index]),
            box_xyxy=self._detections.boxes[index],
            points_px=points,
            thumbnail=_crop_thumbnail(self._image, points),
            line=line,
            has_relief=has_relief,
        )


def _find_points_in_boxes(points: Float64Array, boxes_xyxy: Float32Array, margin_px: float = 0) -> NDArray[np.bool_]:
    """Return a (boxes, points) containment matrix."""
    top_left, bottom_right = boxes_xyxy[:, None, :2] - margin_px, boxes_xyxy[:, None, 2:] + margin_px
    return np.asarray(((points >= top_left) & (points <= bottom_right)).all(axis=2))


def _assign_points_to_boxes(
    points: Float64Array, tangents: Float64Array, boxes_xyxy: Float32Array, is_in_box: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return a box index for each point.

    A point in several boxes, as at a crossing, goes to the box that is longest along its tangent. A point outside all
    boxes goes to the box of the nearest point inside one.
    """
    extents_along_tangent = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) @ abs(tangents).T
    box_indices = np.where(is_in_box, extents_along_tangent, -1).argmax(axis=0)
    is_in_any_box = is_in_box.any(axis=0)
    _, nearest_indices = KDTree(points[is_in_any_box]).query(points)
    return np.asarray(box_indices[is_in_any_box][nearest_indices])


def _split_into_components(
    points: Float64Array, box_indices: NDArray[np.intp], max_gap_px: float
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield the box index and the point indices of each connected component of each box's points."""
    for box_index in np.unique(box_indices):
        point_indices = np.flatnonzero(box_indices == box_index)
        for component in find_connected_components(points[point_indices], max_gap_px):
            if len(component) >= _MIN_CENTERLINE_POINTS:
                yield int(box_index), point_indices[component]


def _make_outline(box_xyxy: Float32Array, is_ellipse: bool) -> Float64Array:
    """Return points around the box, or around its inscribed ellipse."""
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINT_COUNT, endpoint=False)
    unit_outline = np.column_stack([np.cos(angles), np.sin(angles)])
    if not is_ellipse:
        unit_outline /= abs(unit_outline).max(axis=1, keepdims=True)
    center = (box_xyxy[:2] + box_xyxy[2:]) / 2 - 0.5  # box coordinates are pixel edges; points are pixel centers
    return np.asarray(center + unit_outline * (box_xyxy[2:] - box_xyxy[:2]) / 2)


def _crop_thumbnail(image: ImageU8, points: Float64Array) -> ImageU8:
    margin_px = 20 + 0.1 * np.ptp(points, axis=0).max()
    x0, y0 = (points.min(axis=0) - margin_px).clip(0).astype(int)
    x1, y1 = (points.max(axis=0) + margin_px).astype(int)
    crop = image[y0:y1, x0:x1]
    # INTER_AREA is several times faster for an integer factor.
    scale = 1 / math.ceil(max(crop.shape) / _MAX_THUMBNAIL_SIZE_PX)
    return np.asarray(cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
