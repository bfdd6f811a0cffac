"""Projects an image observation onto the surface."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.survey.charts import ChartView
from crack_perception.survey.measurement.grid import compute_grid_resolution_m
from crack_perception.survey.measurement.observations import ImageObservation
from crack_perception.survey.measurement.relief import MAX_SHARP_EDGE_GSD_M
from crack_perception.survey.measurement.width import compute_normals

_MIN_POINT_COUNT = 3
_CENTRAL_FRACTION = 0.6  # of each side of the image
_BORDER_MARGIN_FRACTION = 0.01  # of the image's longer side


@dataclass(frozen=True, eq=False)
class SurfaceObservation:
    """An observation in chart coordinates. Each array has one element per point; an area's last four are empty."""

    image_observation: ImageObservation
    is_truncated: bool  # by the image border or by the horizon
    is_central: bool  # whether its center is away from the image border
    points: ComplexPoints
    grid_resolution_m: Float64Array
    tangents: ComplexPoints
    widths_m: Float64Array
    cross_gsd_m: Float64Array  # the GSD perpendicular to the line
    has_relief: NDArray[np.bool_]


def project_observation(observation: ImageObservation, view: ChartView) -> SurfaceObservation | None:
    """Project the points that intersect the surface. Return None if too few do."""
    pixels, project = observation.points_px, view.surface_view.project
    points = project(pixels)  # in the view's own plane, where sizes are true
    is_valid = np.isfinite(points)
    is_truncated = not is_valid.all() or _touches_border(pixels, view.image_size)

    tangents, widths_m, cross_gsd_m, has_relief = np.zeros(0, complex), np.zeros(0), np.zeros(0), np.zeros(0, bool)
    if line := observation.line:
        tangent_steps = project(pixels + line.tangents) - points
        normal_steps = project(pixels + compute_normals(line.tangents)) - points
        is_valid = np.isfinite(tangent_steps + normal_steps)
        tangent_steps, normal_steps = tangent_steps[is_valid], normal_steps[is_valid]
        # Perspective shears the image normal, so take only its component perpendicular to the projected tangent.
        cross_gsd_m = abs((normal_steps * tangent_steps.conj()).imag) / np.abs(tangent_steps)
        widths_m = line.widths_px[is_valid] * cross_gsd_m
        has_no_penumbra = line.has_sharp_edges[is_valid] & (cross_gsd_m <= MAX_SHARP_EDGE_GSD_M)
        has_relief = line.has_relief[is_valid] | has_no_penumbra
        tangents = view.convert_directions(tangent_steps)
        tangents /= abs(tangents)

    points = view.convert_points(points[is_valid])
    if len(points) < _MIN_POINT_COUNT:
        return None
    grid_resolution_m = compute_grid_resolution_m(view, points)
    is_central = bool((abs(pixels.mean(axis=0) / view.image_size - 0.5) < _CENTRAL_FRACTION / 2).all())
    return SurfaceObservation(
        observation, is_truncated, is_central, points, grid_resolution_m, tangents, widths_m, cross_gsd_m, has_relief
    )


def _touches_border(pixels: Float64Array, image_size: tuple[int, int]) -> bool:
    margin_px = _BORDER_MARGIN_FRACTION * max(image_size)
    return bool((pixels <= margin_px).any() or (pixels >= np.subtract(image_size, margin_px)).any())
