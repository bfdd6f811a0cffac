"""Stores a line track's nodes in sections of bounded size, so that an update's cost does not grow with its length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import shapely
from numpy.typing import NDArray

from crack_perception.geometry.planar import Bounds, compute_bounds, expand_bounds, translate_geometry
from crack_perception.survey.spill import SpillDict
from crack_perception.survey.tracking.line_measurements import CONTEXT_CELLS, SectionMeasurements
from crack_perception.survey.tracking.line_nodes import (
    MATCH_TOLERANCE_CELLS,
    NODE_DTYPE,
    UNASSIGNED_SECTION,
    Nodes,
    merge_nodes,
)
from crack_perception.survey.tracking.registration import find_nearest

_MAX_SECTION_NODES = 800
_MAX_IDLE_UPDATES = 50
_EMPTY_BOUNDS = np.inf, np.inf, -np.inf, -np.inf


@dataclass
class _Section:
    nodes: Nodes = field(default_factory=lambda: np.zeros(0, NODE_DTYPE))
    observed_region: shapely.Geometry = field(default_factory=shapely.Polygon)  # the union of its views' footprints


class LineSections:
    def __init__(self) -> None:
        self.node_count = 0
        self._sections = SpillDict[int, _Section](_MAX_IDLE_UPDATES)
        self._bounds = np.zeros((0, 4))  # by section index
        self._measurements: dict[int, SectionMeasurements | None] = {}
        self._stale_indices: set[int] = set()

    def compute_bounds(self) -> Bounds:
        return (*self._bounds[:, :2].min(axis=0), *self._bounds[:, 2:].max(axis=0))

    def select_nodes(self, bounds: Bounds) -> Nodes:
        """Return a copy of the nodes within `bounds`."""
        sections = [self._sections[index] for index in self._find_sections(bounds)]
        nodes = np.concatenate([section.nodes for section in sections]) if sections else np.zeros(0, NODE_DTYPE)
        return np.asarray(nodes[_are_within(nodes, bounds)])

    def replace_nodes(self, bounds: Bounds, nodes: Nodes) -> None:
        """Replace the nodes within `bounds`. An unassigned node joins the section of its nearest neighbor."""
        self._assign_sections(nodes)
        for index in sorted({*self._find_sections(bounds), *np.unique(nodes["section"]).tolist()}):
            old_nodes = self._sections[index].nodes
            retained_nodes = old_nodes[~_are_within(old_nodes, bounds)]
            self._set_nodes(index, np.concatenate([retained_nodes, nodes[nodes["section"] == index]]))
        self._sections.end_cycle()

    def select_observed_region(self, bounds: Bounds) -> shapely.Geometry:
        """Return the region that the views of the sections within `bounds` showed."""
        return shapely.union_all([self._sections[index].observed_region for index in self._find_sections(bounds)])

    def extend_observed_region(self, bounds: Bounds, region: shapely.Geometry, tolerance_m: float = 0) -> None:
        for index in self._find_sections(bounds):
            section = self._sections[index]
            section.observed_region = (section.observed_region | region).simplify(tolerance_m).buffer(0)

    def merge_sections(self, other: "LineSections", translation: complex) -> None:
        for section in other._sections.values():
            if not len(section.nodes):
                continue
            other_nodes = section.nodes.copy()
            other_nodes["point"] += translation
            other_nodes["section"] = UNASSIGNED_SECTION
            bounds = _compute_padded_bounds(other_nodes, MATCH_TOLERANCE_CELLS)
            self.replace_nodes(bounds, merge_nodes(self.select_nodes(bounds), other_nodes))
            self.extend_observed_region(bounds, translate_geometry(section.observed_region, translation))

    def iterate_measurements(
        self, measure_section: Callable[[Nodes, int], SectionMeasurements | None]
    ) -> Iterator[SectionMeasurements]:
        """Measure the sections that have changed, each with the nodes around it, and yield the results of all."""
        for index in sorted(self._stale_indices):
            nodes = self._sections[index].nodes
            context = self.select_nodes(_compute_padded_bounds(nodes, CONTEXT_CELLS)) if len(nodes) else nodes
            self._measurements[index] = measure_section(context, index)
        self._stale_indices.clear()
        return filter(None, self._measurements.values())

    def _find_sections(self, bounds: Bounds) -> list[int]:
        overlaps = (self._bounds[:, :2] <= bounds[2:]) & (self._bounds[:, 2:] >= bounds[:2])
        return [int(index) for index in np.flatnonzero(overlaps.all(axis=1))]

    def _assign_sections(self, nodes: Nodes) -> None:
        is_new = nodes["section"] == UNASSIGNED_SECTION
        if is_new.all() and len(nodes):
            nodes["section"] = self._add_section(_Section())
        elif is_new.any():
            _, nearest_indices = find_nearest(nodes["point"][~is_new], nodes["point"][is_new])
            nodes["section"][is_new] = nodes["section"][~is_new][nearest_indices]

    def _add_section(self, section: _Section) -> int:
        index = len(self._bounds)
        self._bounds = np.vstack([self._bounds, _EMPTY_BOUNDS])
        self._sections[index] = section
        return index

    def _set_nodes(self, index: int, nodes: Nodes) -> None:
        """Set a section's nodes. Too many are halved across the longer side of their bounds."""
        section = self._sections[index]
        if len(nodes) > _MAX_SECTION_NODES:
            u, v = nodes["point"].real, nodes["point"].imag
            first_half, second_half = np.array_split(np.argsort(u if np.ptp(u) > np.ptp(v) else v), 2)
            self._set_nodes(index, nodes[first_half])
            self._set_nodes(self._add_section(_Section(observed_region=section.observed_region)), nodes[second_half])
            return
        nodes["section"] = index
        self.node_count += len(nodes) - len(section.nodes)
        section.nodes = nodes
        self._bounds[index] = compute_bounds(nodes["point"]) if len(nodes) else _EMPTY_BOUNDS
        self._stale_indices.add(index)


def _are_within(nodes: Nodes, bounds: Bounds) -> NDArray[np.bool_]:
    min_u, min_v, max_u, max_v = bounds
    u, v = nodes["point"].real, nodes["point"].imag
    return np.asarray((u >= min_u) & (u <= max_u) & (v >= min_v) & (v <= max_v))


def _compute_padded_bounds(nodes: Nodes, margin_cells: float) -> Bounds:
    return expand_bounds(compute_bounds(nodes["point"]), margin_cells * float(nodes["grid_resolution_m"].max()))
