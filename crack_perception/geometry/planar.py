"""Conversions for 2D geometry. A 2D point is a complex number, so a similarity transform is a multiply and an add."""

from typing import TypeAlias

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import affinity

from crack_perception.arrays import ComplexPoints, Float64Array

Bounds: TypeAlias = tuple[float, float, float, float]  # min x, min y, max x, max y


def complex_to_xy(points: ComplexPoints) -> Float64Array:
    """Convert (N,) complex points to (N, 2) coordinates."""
    return np.column_stack([points.real, points.imag])


def xy_to_complex(coordinates: Float64Array) -> ComplexPoints:
    """Convert (..., 2 or 3) coordinates to (...) complex points, dropping z."""
    return np.asarray(coordinates[..., 0] + 1j * coordinates[..., 1])


def expand_bounds(bounds: Bounds, margin: float) -> Bounds:
    min_x, min_y, max_x, max_y = bounds
    return min_x - margin, min_y - margin, max_x + margin, max_y + margin


def compute_bounds(points: ComplexPoints) -> Bounds:
    return points.real.min(), points.imag.min(), points.real.max(), points.imag.max()


def make_polygon(vertices: ComplexPoints) -> shapely.Geometry:
    """Return a valid polygon, which is empty for fewer than three vertices."""
    polygon = shapely.polygons(complex_to_xy(vertices)) if len(vertices) > 2 else shapely.Polygon()
    return polygon if polygon.is_valid else polygon.buffer(0)


def translate_geometry(geometry: shapely.Geometry, translation: complex) -> shapely.Geometry:
    return affinity.translate(geometry, translation.real, translation.imag)


def contains_points(polygon: shapely.Geometry, points: ComplexPoints) -> NDArray[np.bool_]:
    return np.asarray(shapely.contains_xy(polygon, points.real, points.imag))


def get_outlines(geometry: shapely.Geometry) -> list[Float64Array]:
    """Return the (N, 2) vertices of each line or polygon ring in `geometry`."""
    parts = shapely.get_parts(geometry)
    lines = shapely.get_rings(parts) if geometry.area else parts
    return [shapely.get_coordinates(line) for line in lines]


def compute_principal_axis(geometry: shapely.Geometry) -> Float64Array:
    """Return the unit vector along which `geometry` has the largest variance."""
    samples = shapely.get_coordinates(geometry.segmentize(geometry.length / 100))
    _, eigenvectors = np.linalg.eigh(np.cov(samples.T))
    return np.asarray(eigenvectors[:, -1])
