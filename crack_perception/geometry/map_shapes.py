"""Converts shapely geometries between 2D surface coordinates and 3D map coordinates."""

from collections.abc import Callable

import numpy as np
import shapely

from crack_perception.arrays import Float64Array

_INITIAL_TOLERANCE_M = 0.002


def lift_geometry(geometry: shapely.Geometry, to_map: Callable[[Float64Array], Float64Array]) -> shapely.Geometry:
    """Convert a 2D geometry to 3D. `to_map` converts (N, 2) points to (N, 3)."""
    return shapely.transform(shapely.force_3d(geometry), lambda points: to_map(points[:, :2]), include_z=True)


def rotate_geometry(geometry: shapely.Geometry, axes: Float64Array) -> shapely.Geometry:
    """Convert a 3D geometry to its coordinates along the rows of the (3, 3) `axes`."""
    return shapely.transform(geometry, lambda points: points @ axes.T, include_z=True)


def project_geometry(geometry: shapely.Geometry, axes: Float64Array) -> shapely.Geometry:
    """Convert a 3D geometry to its 2D coordinates along the first two rows of the (3, 3) `axes`."""
    return shapely.force_2d(rotate_geometry(geometry, axes))


def get_map_outlines(geometry: shapely.Geometry) -> list[Float64Array]:
    """Return the (N, 3) vertices of each line or polygon ring of a 3D geometry."""
    parts = shapely.get_parts(geometry)
    lines = shapely.get_rings(parts) if shapely.get_dimensions(geometry) == 2 else parts
    return [shapely.get_coordinates(line, include_z=True) for line in lines]


def limit_vertex_count(geometry: shapely.Geometry, axes: Float64Array, max_count: int) -> shapely.Geometry:
    """Simplify a 3D geometry to `max_count` vertices, in the plane of the first two rows of the (3, 3) `axes`.

    If it has too many parts for that, the shortest ones are omitted.
    """
    if shapely.get_num_coordinates(geometry) <= max_count:
        return geometry
    original = rotate_geometry(geometry, axes)
    is_line = shapely.get_dimensions(geometry) == 1
    parts = shapely.get_parts(shapely.line_merge(original) if is_line else original)
    parts = parts[np.argsort(-shapely.length(parts))][: max_count // (2 if is_line else 8)]
    simplified, tolerance_m = parts, _INITIAL_TOLERANCE_M
    while shapely.get_num_coordinates(simplified).sum() > max_count:
        simplified, tolerance_m = shapely.simplify(parts, tolerance_m, preserve_topology=False), 1.5 * tolerance_m
    combine_parts = shapely.multilinestrings if is_line else shapely.multipolygons
    return rotate_geometry(combine_parts(simplified), axes.T)
