"""Converts defects to navigation inputs in the map frame: obstacle points and a cost grid."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from crack_perception.arrays import Float64Array
from crack_perception.geometry.map_shapes import project_geometry
from crack_perception.geometry.planar import xy_to_complex
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.records import Defect, Severity

# All are below 100, which Nav2's speed filter reads as no limit.
_SEVERITY_COSTS: dict[Severity, int] = {"ungraded": 20, "low": 20, "medium": 50, "high": 90}
_INFLATION_RADIUS_M = 0.5  # the speed filter samples only the cell under the robot, a few times per second
_ORIGIN_STEPS_PER_RANGE = 5  # the origin moves in steps, so that an unchanged grid need not be published again


class CostGrid(NamedTuple):
    origin_m: tuple[float, float]
    resolution_m: float
    costs: NDArray[np.uint8]  # (y, x)


def sample_hazard_points(defects: Sequence[Defect], config: SurveyConfig, center_m: Float64Array) -> Float64Array:
    """Return (N, 3) map points that cover what a wheel can drop into, within `hazard_range_m` of `center_m`."""
    samples = [np.zeros((0, 3))]
    for defect in filter(_is_drivable, defects):
        if defect.hazard_geometry:
            parts = shapely.get_parts(defect.hazard_geometry)
            parts = parts[shapely.dwithin(parts, shapely.Point(center_m[:2]), config.hazard_range_m)]
            samples += [_sample_geometry(part, defect, spacing_m=config.hazard_cell_m / 2) for part in parts]
    points = np.vstack(samples)
    return np.asarray(points[np.linalg.norm(points[:, :2] - center_m[:2], axis=1) <= config.hazard_range_m])


def build_cost_grid(defects: Sequence[Defect], config: SurveyConfig, center_m: Float64Array) -> CostGrid:
    """Rasterize the defects that affect driving on a square grid around the map point `center_m`."""
    resolution_m = config.hazard_cell_m
    radius_cells = max(1, round(config.hazard_range_m / resolution_m))
    step_cells = math.ceil(radius_cells / _ORIGIN_STEPS_PER_RANGE)
    origin_cells = np.round(center_m[:2] / resolution_m / step_cells) * step_cells - radius_cells
    costs = np.zeros((2 * radius_cells, 2 * radius_cells), np.uint8)
    thickness_cells = 2 * round(_INFLATION_RADIUS_M / resolution_m) + 1

    for cost, geometry in sorted(_list_costs(defects), key=lambda entry: entry[0]):  # higher costs overwrite
        for part in shapely.get_parts(geometry):
            vertices_m = shapely.get_coordinates(part.exterior if part.area else part)
            vertices = np.floor(vertices_m / resolution_m - origin_cells).astype(np.int32)
            cv2.polylines(costs, [vertices], isClosed=False, color=cost, thickness=thickness_cells)
            if part.area:
                cv2.fillPoly(costs, [vertices], cost)
    return CostGrid((origin_cells[0] * resolution_m, origin_cells[1] * resolution_m), resolution_m, costs)


def _is_drivable(defect: Defect) -> bool:
    """Test whether the defect can affect a vehicle, which one on a wall or a ceiling cannot."""
    return defect.can_be_hazard and defect.chart.surface_type == "ground"


def _list_costs(defects: Sequence[Defect]) -> Iterator[tuple[int, shapely.Geometry]]:
    """Yield costs with their geometries. A defect with hazardous stretches has the highest cost on those only."""
    for defect in filter(_is_drivable, defects):
        if defect.hazard_geometry:
            yield _SEVERITY_COSTS["medium"], defect.geometry
        yield _SEVERITY_COSTS[defect.severity], defect.hazard_geometry or defect.geometry


def _sample_geometry(geometry: shapely.Geometry, defect: Defect, spacing_m: float) -> Float64Array:
    """Return (N, 3) points along a line or an outline, and on a grid inside an outline."""
    boundary = geometry.exterior if geometry.area else geometry
    distances_m = np.linspace(0, boundary.length, math.ceil(boundary.length / spacing_m) + 1)
    boundary_points = shapely.get_coordinates(shapely.line_interpolate_point(boundary, distances_m), include_z=True)
    if not geometry.area:
        return np.asarray(boundary_points)
    outline = project_geometry(geometry, defect.chart.axes)
    min_u, min_v, max_u, max_v = outline.bounds
    grid_points = np.mgrid[min_u:max_u:spacing_m, min_v:max_v:spacing_m].reshape(2, -1).T
    interior_points = xy_to_complex(grid_points[shapely.contains_xy(outline, grid_points)])
    return np.vstack([boundary_points, defect.chart.lift_points(interior_points, defect.plane)])
