"""The measurement grid: the frame, downsampled to at most 640 cells along its longer side.

Centerlines are extracted on this grid and tracking tolerances count its cells, so neither depends on the image size.
"""

from collections.abc import Sequence

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.survey.charts import ChartView

POINT_SPACING_CELLS = 3  # between the points of a centerline
MAX_GAP_CELLS = 28  # a longer gap splits a centerline
_GRID_SIZE = 640


def compute_grid_resolution_px(image_size: Sequence[int]) -> float:
    """Return the side of a grid cell in pixels."""
    return max(1, max(image_size) / _GRID_SIZE)


def compute_grid_resolution_m(view: ChartView, points: ComplexPoints) -> Float64Array:
    """Return the side of a grid cell on the surface, at each of `points`."""
    return view.compute_gsd_m(points) * compute_grid_resolution_px(view.image_size)
