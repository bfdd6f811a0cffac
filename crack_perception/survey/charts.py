"""Groups the local planes of the views into surfaces, so that one survey can hold the ground and several walls.

Each surface has a chart: 2D coordinates from an orthographic projection along a fixed normal, and a height along that
normal. Tracking and coverage work in the chart, and sizes are measured in 3D, so a slope does not shorten them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import shapely

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.planar import complex_to_xy, xy_to_complex
from crack_perception.geometry.plane import Plane, Vector3
from crack_perception.geometry.surface import SurfaceView
from crack_perception.survey.blocks import BlockIndex, get_block

_MAX_TILT_RAD = math.radians(30)  # between a view's plane and its chart
# Parallel planes in one block are separate surfaces, such as a deck and the ground below it, beyond both of these:
_MIN_SEPARATION_M = 1.0
_MIN_SEPARATION_RATIO = 0.3  # to the camera's distance


@dataclass(frozen=True)
class Chart:
    surface_id: int
    normal: Vector3  # of unit length

    @property
    def axes(self) -> Float64Array:
        """(3, 3): the unit vectors u, v and normal, as rows."""
        return Plane(self.normal, 0).axes

    @property
    def surface_type(self) -> Literal["ground", "wall", "ceiling"]:
        if not Plane(self.normal, 0).is_horizontal:
            return "wall"
        return "ground" if self.normal[2] > 0 else "ceiling"

    def project_points(self, map_points: Float64Array) -> ComplexPoints:
        """Convert (..., 3) map points or directions to (...) chart points."""
        return xy_to_complex(map_points @ self.axes.T)

    def compute_cosine(self, plane: Plane) -> float:
        """Return the cosine of the angle to `plane`: the ratio of an area in the chart to its area on that plane."""
        return float(plane.axes[2] @ self.normal)

    def compute_heights_m(self, points: ComplexPoints, plane: Plane) -> Float64Array:
        """Return the height of `plane` at each chart point."""
        normal = self.axes @ plane.axes[2]
        return np.asarray((plane.offset_m - complex_to_xy(points) @ normal[:2]) / normal[2])

    def lift_points(self, points: ComplexPoints, plane: Plane) -> Float64Array:
        """Convert (N,) chart points to (N, 3) map points on `plane`."""
        return np.asarray(np.column_stack([complex_to_xy(points), self.compute_heights_m(points, plane)]) @ self.axes)


class ChartView:
    """A `SurfaceView`, converted from the coordinates of its own plane to those of a chart."""

    def __init__(self, surface_view: SurfaceView, chart: Chart) -> None:
        self.surface_view = surface_view
        self.chart = chart
        self.stamp_s = surface_view.stamp_s
        self.image_size = surface_view.image_size
        self.distance_m = surface_view.distance_m
        self.noise_scale = surface_view.noise_scale
        self.plane = surface_view.plane
        self._origin, self._u_step, self._v_step = chart.project_points(
            np.array([self.plane.to_map(np.zeros(2)), *self.plane.axes[:2]])
        )
        self.nadir_point = complex(self.convert_points(np.array([surface_view.nadir_point]))[0])

    @cached_property
    def footprint(self) -> shapely.Geometry:
        footprint = shapely.transform(
            self.surface_view.footprint, lambda points: complex_to_xy(self.convert_points(xy_to_complex(points)))
        )
        shapely.prepare(footprint)
        return footprint

    @cached_property
    def gradient(self) -> complex:
        """The change of the plane's height per metre along u, plus i times that along v."""
        normal = self.chart.axes @ self.plane.axes[2]
        return complex(-normal[0], -normal[1]) / float(normal[2])

    def convert_directions(self, directions: ComplexPoints) -> ComplexPoints:
        """Convert vectors from the view's plane to the chart."""
        return np.asarray(directions.real * self._u_step + directions.imag * self._v_step)

    def convert_points(self, points: ComplexPoints) -> ComplexPoints:
        """Convert points from the view's plane to the chart."""
        return np.asarray(self._origin + self.convert_directions(points))

    def compute_gsd_m(self, points: ComplexPoints) -> Float64Array:
        return self.surface_view.compute_gsd_m(self._convert_to_plane(points))

    def compute_position_uncertainty_m(self, point: complex) -> float:
        return self.surface_view.compute_position_uncertainty_m(complex(self._convert_to_plane(np.array(point))))

    def _convert_to_plane(self, points: ComplexPoints) -> ComplexPoints:
        offsets = points - self._origin
        determinant = (self._u_step.conjugate() * self._v_step).imag
        u = (offsets.conj() * self._v_step).imag / determinant
        v = (offsets * self._u_step.conjugate()).imag / determinant
        return np.asarray(u + 1j * v)


class Atlas:
    """Assigns each view to the oldest chart that fits its plane, or to a new one."""

    def __init__(self) -> None:
        self._charts: list[Chart] = []
        self._last_planes: dict[tuple[Chart, BlockIndex], Plane] = {}  # by the block of the footprint's centroid

    def assign_view(self, view: SurfaceView) -> ChartView:
        center = view.plane.to_map(shapely.get_coordinates(view.footprint.centroid)[0])
        chart = next((chart for chart in self._charts if self._fits_chart(view, center, chart)), None)
        if chart is None:
            chart = Chart(len(self._charts) + 1, _choose_chart_normal(view.plane))
            self._charts.append(chart)
        self._last_planes[chart, get_block(complex(chart.project_points(center)))] = view.plane
        return ChartView(view, chart)

    def _fits_chart(self, view: SurfaceView, center: Float64Array, chart: Chart) -> bool:
        if chart.compute_cosine(view.plane) < math.cos(_MAX_TILT_RAD):
            return False
        last_plane = self._last_planes.get((chart, get_block(complex(chart.project_points(center)))), view.plane)
        separation_m = abs(last_plane.axes[2] @ center - last_plane.offset_m)
        return bool(separation_m <= max(_MIN_SEPARATION_M, _MIN_SEPARATION_RATIO * view.distance_m))


def _choose_chart_normal(plane: Plane) -> Vector3:
    """Return the plane's normal, made exactly vertical or horizontal if it is nearly so."""
    x, y, z = plane.axes[2].tolist()
    if abs(z) >= math.cos(_MAX_TILT_RAD):
        return 0.0, 0.0, math.copysign(1, z)
    if abs(z) <= math.sin(_MAX_TILT_RAD / 2):
        return x / math.hypot(x, y), y / math.hypot(x, y), 0.0
    return x, y, z
