"""Tracks the centerline of a line defect."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.planar import (
    Bounds,
    contains_points,
    expand_bounds,
    translate_geometry,
)
from crack_perception.survey.charts import ChartView
from crack_perception.survey.measurement.grid import compute_grid_resolution_m, compute_grid_resolution_px
from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.tracking.line_measurements import SectionMeasurements, combine_sections, measure_section
from crack_perception.survey.tracking.line_nodes import (
    MATCH_TOLERANCE_CELLS,
    MIN_CONFIRMED_SUPPORT,
    MIN_CONFIRMED_VIEWS,
    LinePoints,
    Nodes,
    compute_match_tolerance_m,
    compute_vote_weights,
    count_interior_views,
    create_nodes,
    has_support,
    prune_nodes,
    update_nodes,
)
from crack_perception.survey.tracking.line_sections import LineSections
from crack_perception.survey.tracking.registration import Similarity2D, find_nearest, refine_icp, search_translation
from crack_perception.survey.tracking.track import DefectMeasurements, Match, Track

_REIDENTIFICATION_TOLERANCE_CELLS = 3
_MIN_INLIER_COUNT = 6
_SUFFICIENT_INLIER_COUNT = 15  # well above what two crossing lines have in common
_MIN_INLIER_FRACTION = 0.6
_SUFFICIENT_TRACK_FRACTION = 0.8  # of a short track's nodes
_CORRECTION_DECAY_CELLS = 300
_MAX_RECENT_VIEWS = 10
# Ratios to the camera's distance:
_UPDATE_MARGIN_RATIO = 1 / 10
_REGION_TOLERANCE_RATIO = 1 / 50


class LineTrack(Track):
    def __init__(self, track_id: int, association_group: str | None, view: ChartView) -> None:
        super().__init__(track_id, association_group, view)
        self._sections = LineSections()
        self._bounds: Bounds = (0, 0, 0, 0)
        self._recent_views: deque[tuple[ChartView, Similarity2D]] = deque(maxlen=_MAX_RECENT_VIEWS)
        self._grid_resolution_px = compute_grid_resolution_px(view.image_size)

    def __getstate__(self) -> dict[str, Any]:
        """A track is pickled when it has been idle for long, so it has no recent views."""
        return vars(self) | {"_recent_views": deque(maxlen=_MAX_RECENT_VIEWS)}

    @property
    def bounds(self) -> Bounds:
        return self._bounds

    def count_line_views(self, bounds: Bounds) -> int:
        view_counts = self._select_confirmed_nodes(self._sections.select_nodes(bounds))["view_count"]
        return int(view_counts.max()) if len(view_counts) >= _MIN_INLIER_COUNT else 0

    def associate(self, observations: Sequence[SurfaceObservation], view: ChartView) -> Match | None:
        return self._register_observations(observations, view, self.pose_correction)

    def reidentify(
        self,
        observations: Sequence[SurfaceObservation],
        view: ChartView,
        max_drift_m: float,
        lost_neighbors: Sequence[Track],
    ) -> Match | None:
        landmarks = self._get_landmarks(view, max_drift_m)
        observed = LinePoints.from_observations(observations)
        points = observed.points + self.pose_correction
        # Points outside the observed region would bias the search along the line.
        observed_region = self._sections.select_observed_region(self._compute_view_bounds(view, max_drift_m))
        points = points[contains_points(observed_region, points)]
        if not len(landmarks) or not len(points):
            return None
        # Searching with the neighbors' landmarks too disambiguates parallel cracks.
        neighbor_landmarks = [
            neighbor._get_landmarks(view, max_drift_m) - neighbor.pose_correction + self.pose_correction
            for neighbor in lost_neighbors
            if isinstance(neighbor, LineTrack)
        ]
        targets = np.hstack([landmarks, *neighbor_landmarks])
        drift = search_translation(targets, points, max_drift_m, float(np.median(observed.grid_resolution_m)))
        match = self._register_observations(observations, view, self.pose_correction + drift)
        return match if match and _covers_landmarks(match, landmarks, view) else None

    def compute_measurements(self, hazard_width_m: float) -> DefectMeasurements | None:
        def measure_confirmed_nodes(nodes: Nodes, section_index: int) -> SectionMeasurements | None:
            return measure_section(self._select_confirmed_nodes(nodes), section_index, hazard_width_m)

        sections = list(self._sections.iterate_measurements(measure_confirmed_nodes))
        return combine_sections(sections, self._grid_resolution_px)

    def _register_observations(
        self, observations: Sequence[SurfaceObservation], view: ChartView, initial_translation: complex
    ) -> Match | None:
        """Align the observations with the nodes, and match those that then overlap the track."""
        observed = LinePoints.from_observations(observations)
        grid_resolution_m = float(np.median(observed.grid_resolution_m))
        uncertainty_m = view.compute_position_uncertainty_m(observed.points.mean())
        radius_m = uncertainty_m + MATCH_TOLERANCE_CELLS * grid_resolution_m
        margin_m = radius_m + abs(initial_translation - self.pose_correction)
        nodes = self._sections.select_nodes(self._compute_view_bounds(view, margin_m))
        if not len(nodes):
            return None
        is_supported = has_support(nodes, MIN_CONFIRMED_SUPPORT)
        targets = nodes["point"][is_supported] if is_supported.any() else nodes["point"]
        transform = refine_icp(
            targets, observed.points, observed.tangents, initial_translation, radius_m, grid_resolution_m
        )
        matched = [observation for observation in observations if self._overlaps_nodes(observation, transform, nodes)]
        return Match(transform, matched) if matched else None

    def _overlaps_nodes(self, observation: SurfaceObservation, transform: Similarity2D, nodes: Nodes) -> bool:
        """Test for enough inliers: in absolute number, or relative to the observation, or relative to the track."""
        distances_m, _ = find_nearest(nodes["point"], transform.apply(observation.points))
        inlier_count = np.count_nonzero(distances_m <= compute_match_tolerance_m(observation))
        required_count = min(
            _SUFFICIENT_INLIER_COUNT,
            _MIN_INLIER_FRACTION * len(observation.points),
            max(_MIN_INLIER_COUNT, _SUFFICIENT_TRACK_FRACTION * self._sections.node_count),
        )
        return bool(inlier_count >= required_count)

    def _update_geometry(self, match: Match, view: ChartView) -> None:
        transform = match.track_from_view
        observed = LinePoints.from_observations(match.observations)
        tolerance_m = np.concatenate([compute_match_tolerance_m(observation) for observation in match.observations])
        bounds = self._compute_view_bounds(view, view.distance_m * _UPDATE_MARGIN_RATIO)
        nodes = self._sections.select_nodes(bounds)

        new_nodes = self._create_nodes(_select_new_points(observed, transform, tolerance_m, nodes), view)
        if len(nodes):
            weights = compute_vote_weights(view, transform.apply_inverse(nodes["point"]))
            registered = observed._replace(points=transform.apply(observed.points))
            update_nodes(nodes, weights, registered, tolerance_m, view)
        nodes = np.concatenate([prune_nodes(nodes), new_nodes])
        count_interior_views(nodes, view, transform)
        self._sections.replace_nodes(bounds, nodes)
        self._bounds = self._sections.compute_bounds()

        self._recent_views.append((view, transform))
        footprint = translate_geometry(view.footprint, self.pose_correction)
        self._sections.extend_observed_region(bounds, footprint, view.distance_m * _REGION_TOLERANCE_RATIO)

    def _create_nodes(self, new_points: LinePoints, view: ChartView) -> Nodes:
        """Create nodes, each with a vote against it from every recent view that covered it without detecting it."""
        nodes = create_nodes(new_points, view)
        if len(nodes):
            for recent_view, transform in self._recent_views:
                nodes["total_weight"] += compute_vote_weights(recent_view, transform.apply_inverse(nodes["point"]))
        return nodes

    def _merge_geometry(self, other: "LineTrack", translation: complex) -> None:
        self._sections.merge_sections(other._sections, translation)
        self._bounds = self._sections.compute_bounds()

    def _compute_view_bounds(self, view: ChartView, margin_m: float) -> Bounds:
        """Return the footprint's bounding box in track coordinates, expanded by `margin_m`."""
        min_u, min_v, max_u, max_v = expand_bounds(view.footprint.bounds, margin_m)
        u, v = self.pose_correction.real, self.pose_correction.imag
        return min_u + u, min_v + v, max_u + u, max_v + v

    def _get_landmarks(self, view: ChartView, margin_m: float) -> ComplexPoints:
        """Return the positions of the confirmed nodes in or near the view."""
        nodes = self._sections.select_nodes(self._compute_view_bounds(view, margin_m))
        return np.asarray(self._select_confirmed_nodes(nodes)["point"])

    def _select_confirmed_nodes(self, nodes: Nodes) -> Nodes:
        has_enough_views = nodes["view_count"] >= min(MIN_CONFIRMED_VIEWS, self.view_count)
        is_confirmed = has_enough_views & has_support(nodes, MIN_CONFIRMED_SUPPORT)
        return np.asarray(nodes[is_confirmed | nodes["is_locked"]])


def _covers_landmarks(match: Match, landmarks: ComplexPoints, view: ChartView) -> bool:
    """Test that the match includes most landmarks in the footprint: a short line alone fits anywhere on a long one."""
    expected_points = match.track_from_view.apply_inverse(landmarks)
    expected_points = expected_points[contains_points(view.footprint, expected_points)]
    distances_m, _ = find_nearest(LinePoints.from_observations(match.observations).points, expected_points)
    tolerance_m = _REIDENTIFICATION_TOLERANCE_CELLS * compute_grid_resolution_m(view, expected_points)
    required_count = max(
        _MIN_INLIER_COUNT,
        _MIN_INLIER_FRACTION * len(expected_points),
        min(2 * _SUFFICIENT_INLIER_COUNT, _MIN_INLIER_FRACTION * len(landmarks)),
    )
    return bool(np.count_nonzero(distances_m <= tolerance_m) >= required_count)


def _select_new_points(
    observed: LinePoints, transform: Similarity2D, tolerance_m: Float64Array, nodes: Nodes
) -> LinePoints:
    """Return the observed points that match no node, in track coordinates.

    The pose correction decays with the distance from the nearest node. Otherwise registration errors would accumulate
    along a long crack and move it away from where the poses locate it.
    """
    registered_points = transform.apply(observed.points)
    if not len(nodes):
        return observed._replace(points=registered_points)
    distances_m, indices = find_nearest(nodes["point"], registered_points)
    anchors = nodes["point"][indices]
    corrections = anchors - transform.apply_inverse(anchors)
    decay = np.exp(-distances_m / (_CORRECTION_DECAY_CELLS * observed.grid_resolution_m))
    return observed._replace(points=observed.points + corrections * decay).select_points(distances_m > tolerance_m)
