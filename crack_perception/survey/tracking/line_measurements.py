"""Measures the length and the widths of a line track from its confirmed nodes, one section at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from crack_perception.arrays import Float64Array
from crack_perception.geometry.planar import complex_to_xy, xy_to_complex
from crack_perception.geometry.polylines import extract_paths
from crack_perception.survey.measurement.grid import MAX_GAP_CELLS, POINT_SPACING_CELLS
from crack_perception.survey.measurement.width import MIN_RESOLVED_WIDTH_PX
from crack_perception.survey.records import WidthStatus
from crack_perception.survey.tracking.line_nodes import MIN_CONFIRMED_VIEWS, Nodes
from crack_perception.survey.tracking.track import DefectMeasurements, LineMeasurements

CONTEXT_CELLS = 150  # the margin around a section that holds its neighbors' part of a stretch or a branch
MIN_HIGH_GRADE_WIDTH_PX = 4.0
_MIN_BRANCH_LENGTH_CELLS = 30  # a shorter spur is edge spalling
_SIMPLIFY_TOLERANCE_CELLS = 1.2
_MIN_PROFILED_FRACTION = 0.25  # of the centerline's nodes, for a width to be reported
_MIN_RESOLVED_FRACTION = 0.5  # of the nodes with a profile
_MAX_WIDTH_FILTER_SIZE = 5  # the median filter keeps one adjacent pit from setting the maximum width
_STRETCH_LENGTH_M = 0.5
_MIN_STRETCH_NODES, _MAX_STRETCH_NODES = 15, 61
_MIN_RELIEF_FRACTION = 0.6  # of a stretch's nodes


class SectionMeasurements(NamedTuple):
    """Lines are in chart coordinates with heights."""

    lines: list[shapely.LineString]
    hazard_lines: list[shapely.LineString]
    length_m: float
    is_truncated: bool
    node_count: int
    profiled_count: int  # of the nodes with an intensity profile
    resolved_count: int  # of those whose profile has a width
    grid_resolution_sum_m: float
    cross_gsd_sum_m: float  # over the profiled nodes
    width_sum_m: float
    max_width_m: float
    stretch_width_m: float
    supported_width_m: float


class _WidthProfile(NamedTuple):
    """Widths at each node of the centerline; 0 where there is none."""

    local_m: Float64Array  # the median over a few nodes
    stretch_m: Float64Array  # the median over the stretch around the node, if that is resolved
    supported_m: Float64Array  # the same, if the stretch has the evidence for a high grade


def measure_section(nodes: Nodes, section_index: int, hazard_width_m: float) -> SectionMeasurements | None:
    """Connect `nodes` into a centerline, and measure the part in one section. Return None if it has no part."""
    if len(nodes) < 2:
        return None
    widths_m = _compute_row_medians(nodes["widths_m"])
    cross_gsd_m = _compute_row_medians(np.where(np.isfinite(nodes["widths_m"]), nodes["cross_gsd_m"], np.nan))
    grid_resolution_m = float(np.median(nodes["grid_resolution_m"]))
    paths = _connect_points(complex_to_xy(nodes["point"]), widths_m, grid_resolution_m)
    # An edge between two sections belongs to the one with the lower index.
    owned_runs = [run for path in paths for run in _find_runs(path, _get_edge_sections(nodes, path) == section_index)]
    if not owned_runs:
        return None

    tolerance_m = _SIMPLIFY_TOLERANCE_CELLS * grid_resolution_m
    lines = [_make_line(nodes[run], tolerance_m) for run in owned_runs]
    profile = _compute_width_profile(nodes, paths, widths_m, cross_gsd_m)
    is_hazard = profile.supported_m >= hazard_width_m
    hazard_runs = [part for run in owned_runs for part in _find_runs(run, is_hazard[run[:-1]] & is_hazard[run[1:]])]
    indices = np.unique(np.concatenate(owned_runs))
    ends = _find_end_indices(paths)
    return SectionMeasurements(
        lines=lines,
        hazard_lines=[_make_line(nodes[run], tolerance_m) for run in hazard_runs],
        length_m=sum(_compute_length_m(line, nodes[run]) for line, run in zip(lines, owned_runs, strict=True)),
        is_truncated=_has_unseen_continuation(nodes[ends[nodes["section"][ends] == section_index]]),
        node_count=len(indices),
        profiled_count=int(np.isfinite(widths_m[indices]).sum()),
        resolved_count=int((widths_m[indices] > 0).sum()),
        grid_resolution_sum_m=grid_resolution_m * len(indices),
        cross_gsd_sum_m=float(np.nansum(cross_gsd_m[indices])),
        width_sum_m=float(np.nansum(widths_m[indices])),
        max_width_m=float(profile.local_m[indices].max()),
        stretch_width_m=float(profile.stretch_m[indices].max()),
        supported_width_m=float(profile.supported_m[indices].max()),
    )


def combine_sections(sections: Sequence[SectionMeasurements], grid_resolution_px: float) -> DefectMeasurements | None:
    """Return the measurements of the whole line, or None if it has no sections."""
    if not sections:
        return None
    columns = SectionMeasurements(*zip(*sections, strict=True))._asdict()
    node_count, profiled_count, resolved_count = (
        sum(columns[name]) for name in ("node_count", "profiled_count", "resolved_count")
    )
    grid_resolution_m = sum(columns["grid_resolution_sum_m"]) / node_count
    gsd_m = grid_resolution_m / grid_resolution_px
    mean_width_m = sum(columns["width_sum_m"]) / max(1, resolved_count)
    status: WidthStatus = "not measured"
    if profiled_count >= _MIN_PROFILED_FRACTION * node_count:
        gsd_m = sum(columns["cross_gsd_sum_m"]) / profiled_count
        has_contrast = resolved_count >= _MIN_RESOLVED_FRACTION * profiled_count
        status = "measured" if has_contrast and mean_width_m >= MIN_RESOLVED_WIDTH_PX * gsd_m else "unresolved"

    is_measured = status == "measured"
    stretch_width_m = max(*columns["stretch_width_m"], mean_width_m if is_measured else 0)
    hazard_lines = [line for lines in columns["hazard_lines"] for line in lines]
    line = LineMeasurements(
        length_m=sum(columns["length_m"]),
        grid_resolution_m=grid_resolution_m,
        width_status=status,
        mean_width_m=mean_width_m if is_measured else None,
        max_width_m=max(*columns["max_width_m"], stretch_width_m) if is_measured else None,
        stretch_width_m=stretch_width_m or None,
        supported_width_m=max(columns["supported_width_m"]),
        hazard_geometry=shapely.multilinestrings(hazard_lines) if hazard_lines else None,
    )
    centerline = shapely.multilinestrings([line for lines in columns["lines"] for line in lines])
    return DefectMeasurements(centerline, gsd_m, any(columns["is_truncated"]), line=line)


def _connect_points(points: Float64Array, widths_m: Float64Array, grid_resolution_m: float) -> list[NDArray[np.intp]]:
    """Return the paths through `points`. A wider crack has larger gaps and longer spurs in its skeleton."""
    median_width_m = float(np.nanmedian(widths_m)) if np.isfinite(widths_m).any() else 0
    max_gap_m = MAX_GAP_CELLS * grid_resolution_m + median_width_m
    min_branch_length_m = _MIN_BRANCH_LENGTH_CELLS * grid_resolution_m + 2 * median_width_m
    return [np.array(path) for path in extract_paths(points, max_gap_m, min_branch_length_m)]


def _get_edge_sections(nodes: Nodes, path: NDArray[np.intp]) -> NDArray[np.integer]:
    return np.asarray(np.minimum(nodes["section"][path[:-1]], nodes["section"][path[1:]]))


def _find_runs(path: NDArray[np.intp], edge_mask: NDArray[np.bool_]) -> Iterator[NDArray[np.intp]]:
    """Yield the node indices of each run of consecutive edges that `edge_mask` selects."""
    for start, end in np.flatnonzero(np.diff(edge_mask, prepend=False, append=False)).reshape(-1, 2):
        yield path[start : end + 1]


def _find_end_indices(paths: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    """Return the nodes at which a path ends without joining another."""
    path_counts = Counter(np.concatenate(paths).tolist())
    return np.array([index for path in paths for index in (path[0], path[-1]) if path_counts[index] == 1], np.intp)


def _has_unseen_continuation(end_nodes: Nodes) -> bool:
    """Test whether too few views showed the surface around an end to have confirmed a continuation there."""
    return bool((end_nodes["interior_count"] < np.minimum(MIN_CONFIRMED_VIEWS, end_nodes["view_count"])).any())


def _make_line(nodes: Nodes, tolerance_m: float) -> shapely.LineString:
    points = np.column_stack([complex_to_xy(nodes["point"]), nodes["height_m"]])
    return shapely.simplify(shapely.linestrings(points), tolerance_m, preserve_topology=False)


def _compute_length_m(line: shapely.LineString, nodes: Nodes) -> float:
    """Return the 3D length. The rise comes from the surface's gradient, since noisy heights would add length."""
    points = xy_to_complex(shapely.get_coordinates(line))
    gradients = nodes["gradient"][abs(points[:-1, None] - nodes["point"]).argmin(axis=1)]
    steps = np.diff(points)
    return float(np.hypot(abs(steps), (steps * gradients.conj()).real).sum())


def _compute_width_profile(
    nodes: Nodes, paths: list[NDArray[np.intp]], widths_m: Float64Array, cross_gsd_m: Float64Array
) -> _WidthProfile:
    node_spacing_m = POINT_SPACING_CELLS * np.median(nodes["grid_resolution_m"])
    stretch_size = int(np.clip(_STRETCH_LENGTH_M / node_spacing_m, _MIN_STRETCH_NODES, _MAX_STRETCH_NODES)) | 1
    relief_fractions = nodes["has_relief"].sum(axis=1) / np.isfinite(nodes["widths_m"]).sum(axis=1).clip(1)
    profile = _WidthProfile(*np.zeros((3, len(nodes))))
    for path in reversed(paths):  # a junction gets the value of the longer path
        indices = path[np.isfinite(widths_m[path])]
        profile.local_m[indices] = ndimage.median_filter(widths_m[indices], _MAX_WIDTH_FILTER_SIZE, mode="mirror")
        if len(indices) < _MIN_STRETCH_NODES:
            continue
        stretch_m = _filter_windows(np.median, widths_m[indices], stretch_size)
        stretch_px = stretch_m / _filter_windows(np.median, cross_gsd_m[indices], stretch_size)
        has_relief = _filter_windows(np.mean, relief_fractions[indices], stretch_size) >= _MIN_RELIEF_FRACTION
        profile.stretch_m[indices] = np.where(stretch_px >= MIN_RESOLVED_WIDTH_PX, stretch_m, 0)
        profile.supported_m[indices] = np.where(has_relief & (stretch_px >= MIN_HIGH_GRADE_WIDTH_PX), stretch_m, 0)
    return profile


def _filter_windows(reduce: Callable[..., Float64Array], values: Float64Array, size: int) -> Float64Array:
    """Reduce the window of `size` values around each value. Near an end, the nearest complete window is used."""
    size = min(size, len(values))
    reduced = reduce(sliding_window_view(values, size), axis=1)
    return np.pad(reduced, (size // 2, (size - 1) // 2), mode="edge")


def _compute_row_medians(values: Float64Array) -> Float64Array:
    """Return `np.nanmedian(values, axis=1)`, faster and without its warning for an all-NaN row."""
    last_indices = np.isfinite(values).sum(axis=1, keepdims=True) - 1  # NaN sorts last
    middle_indices = np.hstack([last_indices // 2, (last_indices + 1) // 2])
    return np.asarray(np.take_along_axis(np.sort(values), middle_indices, axis=1).mean(axis=1), float)
