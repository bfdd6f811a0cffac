"""Tracks the outline of an area defect, such as a pothole, a repair or alligator cracking."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import shapely

from crack_perception.arrays import Float64Array
from crack_perception.geometry.map_shapes import lift_geometry
from crack_perception.geometry.planar import Bounds, make_polygon, translate_geometry, xy_to_complex
from crack_perception.survey.charts import ChartView
from crack_perception.survey.measurement.grid import compute_grid_resolution_px
from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.tracking.registration import Similarity2D
from crack_perception.survey.tracking.track import AreaMeasurements, DefectMeasurements, Match, Track

_MIN_ASSOCIATION_OVERLAP = 0.3  # intersection over the smaller area
_MIN_REIDENTIFICATION_IOU = 0.5
_MAX_STORED_OUTLINES = 15


def _compute_centroid(polygon: shapely.Geometry) -> complex:
    return complex(polygon.centroid.x, polygon.centroid.y) if polygon.area else 0j


def _are_overlapping(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    return bool((first & second).area > _MIN_ASSOCIATION_OVERLAP * min(first.area, second.area))


def _has_same_shape(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    return bool((first & second).area > _MIN_REIDENTIFICATION_IOU * (first | second).area)


class AreaTrack(Track):
    """An area that fits in a frame has its median outline. A larger one is the union of consecutive views' overlaps."""

    def __init__(self, track_id: int, association_group: str | None, view: ChartView) -> None:
        super().__init__(track_id, association_group, view)
        self._complete_outlines: deque[shapely.Geometry] = deque(maxlen=_MAX_STORED_OUTLINES)
        self._last_outline = shapely.Polygon()
        self._overlap_union = shapely.Polygon()
        self._min_gsd_m = np.inf
        self._relief_balance = 0.0  # the views with relief minus those without, weighted by resolution

    @property
    def bounds(self) -> Bounds:
        return tuple(shapely.total_bounds([self._select_outline(), self._last_outline]))

    @property
    def is_truncated(self) -> bool:
        return not self._complete_outlines

    def associate(self, observations: Sequence[SurfaceObservation], view: ChartView) -> Match | None:
        region = self._select_outline() | self._last_outline
        overlapping = [
            observation
            for observation in observations
            if _are_overlapping(make_polygon(observation.points + self.pose_correction), region)
        ]
        uncertainty_m = view.compute_position_uncertainty_m(_compute_centroid(region))
        shape_match = self._match_by_shape(overlapping or observations, uncertainty_m)
        if not overlapping:
            return shape_match
        transform = shape_match.track_from_view if shape_match else Similarity2D(1, self.pose_correction)
        return Match(transform, overlapping)

    def reidentify(
        self,
        observations: Sequence[SurfaceObservation],
        view: ChartView,
        max_drift_m: float,
        lost_neighbors: Sequence[Track],
    ) -> Match | None:
        return self._match_by_shape(observations, max_drift_m)

    def compute_measurements(self, hazard_width_m: float) -> DefectMeasurements | None:
        outline, plane = self._select_outline(), self.statistics.mean_plane
        if not outline.area:
            return None

        def add_heights(points: Float64Array) -> Float64Array:
            return np.column_stack([points, self.chart.compute_heights_m(xy_to_complex(points), plane)])

        area = AreaMeasurements(
            area_m2=outline.area / self.chart.compute_cosine(plane),
            area_std_m2=float(np.std([complete.area for complete in self._complete_outlines] or 0)),
            perimeter_m=outline.length,
            has_relief=self._relief_balance > 0,
        )
        is_truncated = all(outline is not complete for complete in self._complete_outlines)
        return DefectMeasurements(lift_geometry(outline, add_heights), self._min_gsd_m, is_truncated, area=area)

    def _select_outline(self) -> shapely.Geometry:
        if self._complete_outlines:
            by_area = sorted(self._complete_outlines, key=shapely.area)
            median_outline = by_area[(len(by_area) - 1) // 2]
            # A box that does not touch the image border can still cover only part of a large area.
            if median_outline.area > self._overlap_union.area / 2:
                return median_outline
        return self._overlap_union if self._overlap_union.area else self._last_outline

    def _match_by_shape(self, observations: Sequence[SurfaceObservation], search_radius_m: float) -> Match | None:
        """Match the nearest untruncated observation that has the track's shape once their centroids are aligned."""
        outline = self._select_outline()
        matches = []
        for observation in observations:
            translation = _compute_centroid(outline) - _compute_centroid(make_polygon(observation.points))
            if observation.is_truncated or abs(translation - self.pose_correction) > search_radius_m:
                continue
            if _has_same_shape(make_polygon(observation.points + translation), outline):
                matches.append(Match(Similarity2D(1, translation), [observation]))
        return min(
            matches, key=lambda match: abs(match.track_from_view.translation - self.pose_correction), default=None
        )

    def _update_geometry(self, match: Match, view: ChartView) -> None:
        transform, observations = match
        outline = shapely.union_all([make_polygon(transform.apply(observation.points)) for observation in observations])
        grid_resolution_m = float(min(np.median(observation.grid_resolution_m) for observation in observations))
        if not any(observation.is_truncated for observation in observations):
            self._complete_outlines.append(outline)
        overlap = outline & self._last_outline
        self._overlap_union = (self._overlap_union | overlap).buffer(0).simplify(grid_resolution_m)
        self._last_outline = outline
        self._min_gsd_m = min(self._min_gsd_m, grid_resolution_m / compute_grid_resolution_px(view.image_size))
        has_relief = any(observation.image_observation.has_relief for observation in observations)
        self._relief_balance += (1 if has_relief else -1) / grid_resolution_m**2

    def _merge_geometry(self, other: "AreaTrack", translation: complex) -> None:
        self._min_gsd_m = min(self._min_gsd_m, other._min_gsd_m)
        self._relief_balance += other._relief_balance
        self._overlap_union |= translate_geometry(other._overlap_union, translation)
        self._complete_outlines.extend(translate_geometry(outline, translation) for outline in other._complete_outlines)
