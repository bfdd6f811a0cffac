"""The nodes of a line track: centerline points that each view votes for or against."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.planar import contains_points
from crack_perception.survey.charts import ChartView
from crack_perception.survey.measurement.grid import compute_grid_resolution_m
from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.tracking.registration import Similarity2D, find_nearest

Nodes: TypeAlias = NDArray[np.void]

MATCH_TOLERANCE_CELLS = 5  # a point this close to a node is an observation of that node
# A node's support is hit_weight / total_weight.
MIN_CONFIRMED_SUPPORT = 0.35
_MIN_LOCKED_SUPPORT = 2 * MIN_CONFIRMED_SUPPORT
_MIN_RETAINED_SUPPORT = MIN_CONFIRMED_SUPPORT / 4
MIN_CONFIRMED_VIEWS = 2
_MIN_LOCKED_VIEWS = 5
_INTERIOR_MARGIN_CELLS = 15
UNASSIGNED_SECTION = -1
_WIDTH_SAMPLE_COUNT = 7

NODE_DTYPE = np.dtype(
    [
        ("point", complex),
        ("height_m", float),  # along the chart's normal
        ("gradient", np.complex64),  # of the surface's height
        ("section", np.int32),
        ("grid_resolution_m", float),  # of its sharpest view
        ("view_count", np.int32),
        ("interior_count", np.int32),  # of the views that showed the surface around it
        ("hit_weight", float),  # the sum over the views that detected it
        ("total_weight", float),  # the sum over the views whose footprint contained it
        ("is_locked", bool),  # confirmed permanently, so that later occlusion by shadow or snow cannot remove it
        # The width samples with the lowest sigma_m:
        ("widths_m", np.float32, _WIDTH_SAMPLE_COUNT),
        ("cross_gsd_m", np.float32, _WIDTH_SAMPLE_COUNT),
        ("sigma_m", np.float32, _WIDTH_SAMPLE_COUNT),
        ("has_relief", bool, _WIDTH_SAMPLE_COUNT),
    ]
)


class LinePoints(NamedTuple):
    """The per-point arrays of one frame's line observations, concatenated."""

    points: ComplexPoints
    tangents: ComplexPoints
    grid_resolution_m: Float64Array
    widths_m: Float64Array
    cross_gsd_m: Float64Array
    has_relief: NDArray[np.bool_]

    @classmethod
    def from_observations(cls, observations: Sequence[SurfaceObservation]) -> "LinePoints":
        return cls._make(
            np.concatenate([getattr(observation, name) for observation in observations]) for name in cls._fields
        )

    def select_points(self, indices: NDArray[np.intp] | NDArray[np.bool_]) -> "LinePoints":
        return LinePoints(*(getattr(self, name)[indices] for name in self._fields))


def compute_match_tolerance_m(observation: SurfaceObservation) -> Float64Array:
    """Return the match tolerance at each point. It grows with the width, as the centerline's uncertainty does."""
    widths_m = observation.widths_m[np.isfinite(observation.widths_m)]
    median_width_m = np.median(widths_m) if len(widths_m) else 0
    return MATCH_TOLERANCE_CELLS * observation.grid_resolution_m + median_width_m / 3


def compute_vote_weights(view: ChartView, points: ComplexPoints) -> Float64Array:
    """Return the view's inverse-variance weight at each point, which is 0 outside its footprint."""
    weights = _compute_inverse_variance(compute_grid_resolution_m(view, points), view)
    return contains_points(view.footprint, points) * weights


def count_interior_views(nodes: Nodes, view: ChartView, track_from_view: Similarity2D) -> None:
    """Count the view for each node that is well inside its footprint."""
    margin_m = _INTERIOR_MARGIN_CELLS * float(np.median(nodes["grid_resolution_m"]))
    interior = view.footprint.buffer(-margin_m, quad_segs=1)
    nodes["interior_count"] += contains_points(interior, track_from_view.apply_inverse(nodes["point"]))


def has_support(nodes: Nodes, min_support: float) -> NDArray[np.bool_]:
    return np.asarray(nodes["hit_weight"] >= min_support * nodes["total_weight"])


def create_nodes(observed: LinePoints, view: ChartView) -> Nodes:
    """Return a node for each observed point, with one vote from `view`."""
    nodes = np.zeros(len(observed.points), NODE_DTYPE)
    nodes["point"] = observed.points
    nodes["height_m"] = view.chart.compute_heights_m(observed.points, view.plane)
    nodes["gradient"] = view.gradient
    nodes["section"] = UNASSIGNED_SECTION
    nodes["grid_resolution_m"] = observed.grid_resolution_m
    nodes["view_count"] = 1
    nodes["hit_weight"] = nodes["total_weight"] = _compute_inverse_variance(observed.grid_resolution_m, view)
    nodes["widths_m"] = np.nan
    nodes["sigma_m"] = np.inf
    _add_width_samples(nodes, np.arange(len(nodes)), observed, view)
    return nodes


def update_nodes(
    nodes: Nodes, weights: Float64Array, observed: LinePoints, tolerance_m: Float64Array, view: ChartView
) -> None:
    """Apply one view in place: a vote for each node within `tolerance_m` of an observed point, and against the rest."""
    distances_m, point_indices = find_nearest(observed.points, nodes["point"])
    hit_indices = np.flatnonzero((weights > 0) & (distances_m <= tolerance_m[point_indices]))
    matched = observed.select_points(point_indices[hit_indices])

    nodes["total_weight"] += weights
    nodes["hit_weight"][hit_indices] += weights[hit_indices]
    nodes["view_count"][hit_indices] += 1
    nodes["is_locked"] |= (nodes["view_count"] >= _MIN_LOCKED_VIEWS) & has_support(nodes, _MIN_LOCKED_SUPPORT)
    nodes["grid_resolution_m"][hit_indices] = np.minimum(
        nodes["grid_resolution_m"][hit_indices], matched.grid_resolution_m
    )
    _update_positions(nodes, hit_indices, matched, weights[hit_indices] / nodes["hit_weight"][hit_indices], view)
    _add_width_samples(nodes, hit_indices, matched, view)


def prune_nodes(nodes: Nodes) -> Nodes:
    """Remove the unlocked nodes with very low support, unless that would remove all of them."""
    is_retained = nodes["is_locked"] | (nodes["hit_weight"] > _MIN_RETAINED_SUPPORT * nodes["total_weight"])
    return nodes[is_retained] if is_retained.any() else nodes


def merge_nodes(nodes: Nodes, other_nodes: Nodes) -> Nodes:
    """Return the union of two node arrays. A node that is in both has the sum of their votes."""
    if not len(nodes):
        return other_nodes
    distances_m, indices = find_nearest(nodes["point"], other_nodes["point"])
    is_duplicate = distances_m <= MATCH_TOLERANCE_CELLS * other_nodes["grid_resolution_m"]
    merged = np.concatenate([nodes, other_nodes[~is_duplicate]])
    for name in ("hit_weight", "total_weight", "view_count", "interior_count"):
        merged[name][indices[is_duplicate]] += other_nodes[name][is_duplicate]
    return merged


def _compute_inverse_variance(grid_resolution_m: Float64Array, view: ChartView) -> Float64Array:
    return np.asarray((view.noise_scale * grid_resolution_m) ** -2.0)


def _update_positions(
    nodes: Nodes, indices: NDArray[np.intp], matched: LinePoints, gains: Float64Array, view: ChartView
) -> None:
    """Update each node's weighted mean position, but not along the line, which preserves the node spacing."""
    normals = 1j * matched.tangents
    residuals_m = ((matched.points - nodes["point"][indices]) * normals.conj()).real
    nodes["point"][indices] += gains * normals * residuals_m
    heights_m = view.chart.compute_heights_m(nodes["point"][indices], view.plane)
    nodes["height_m"][indices] += gains * (heights_m - nodes["height_m"][indices])
    nodes["gradient"][indices] += gains * (view.gradient - nodes["gradient"][indices])


def _add_width_samples(nodes: Nodes, indices: NDArray[np.intp], matched: LinePoints, view: ChartView) -> None:
    """Replace each node's least precise width sample, if the matched point has a more precise one."""
    sigma_m = matched.cross_gsd_m * view.noise_scale
    worst_slots = nodes["sigma_m"][indices].argmax(axis=1)
    is_better = np.isfinite(matched.widths_m) & (sigma_m < nodes["sigma_m"][indices, worst_slots])
    replaced = indices[is_better], worst_slots[is_better]
    nodes["widths_m"][replaced] = matched.widths_m[is_better]
    nodes["cross_gsd_m"][replaced] = matched.cross_gsd_m[is_better]
    nodes["has_relief"][replaced] = matched.has_relief[is_better]
    nodes["sigma_m"][replaced] = sigma_m[is_better]
