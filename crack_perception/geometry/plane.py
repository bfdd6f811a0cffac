"""A plane in the map frame, and its 2D surface coordinates (u, v)."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from crack_perception.arrays import Float64Array

Vector3: TypeAlias = tuple[float, float, float]

_MIN_HORIZONTAL_NORMAL_Z = 0.7  # of the unit normal: a slope of about 45 degrees


@dataclass(frozen=True)
class Plane:
    """An oriented plane. Parallel planes share their u and v axes.

    survey.db stores these fields, so changing one needs a migration.
    """

    normal: Vector3  # points to the camera's side; any nonzero length
    offset_m: float  # signed distance from the map's origin, along the normal

    @classmethod
    def from_point(cls, point: Vector3 | Float64Array, normal: Vector3 | Float64Array) -> "Plane":
        x, y, z = map(float, normal)
        return cls((x, y, z), float(_compute_axes((x, y, z))[2] @ point))

    @property
    def axes(self) -> Float64Array:
        """(3, 3): the unit vectors u, v and normal, as rows. On the ground u and v are x and y; on a wall v is up."""
        return _compute_axes(self.normal)

    @property
    def is_horizontal(self) -> bool:
        """Whether the plane is a floor or a ceiling, as opposed to a wall."""
        return _is_horizontal(self.normal)

    def compute_distance_m(self, point: Float64Array) -> float:
        """Return the distance of a map point from the plane, which is negative behind it."""
        return float(self.axes[2] @ point - self.offset_m)

    def to_map(self, points_uv: Float64Array) -> Float64Array:
        """Convert (..., 2) surface coordinates to (..., 3) map coordinates."""
        return np.asarray(self.rotate_to_map(points_uv) + self.offset_m * self.axes[2])

    def rotate_to_map(self, directions_uv: Float64Array) -> Float64Array:
        """Convert (..., 2) directions in the plane to (..., 3) directions in the map frame."""
        return np.asarray(directions_uv @ self.axes[:2])


class PlaneEstimate(NamedTuple):
    """A plane, the evidence for it and its standard deviations."""

    plane: Plane
    source: str
    distance_sigma_m: float = 0.0  # along the normal, at `anchor`
    tilt_sigma_rad: float = 0.0
    anchor: Float64Array | None = None  # (3,): the map point at which the plane was measured
    support: Float64Array | None = None  # (N, 3) map points; the plane is known only around their convex hull
    support_margin_ratio: float = 0.0  # how far around it, as a fraction of the camera's distance


def _is_horizontal(normal: Vector3) -> bool:
    return abs(normal[2]) > _MIN_HORIZONTAL_NORMAL_Z * math.hypot(*normal)


@lru_cache
def _compute_axes(normal: Vector3) -> Float64Array:
    x, y, z = np.divide(normal, math.hypot(*normal)).tolist()
    ux, uy, uz = (z, 0, -x) if _is_horizontal(normal) else (-y, x, 0)  # the y or the z axis, cross the normal
    axes = np.array([(ux, uy, uz), (y * uz - z * uy, z * ux - x * uz, x * uy - y * ux), (x, y, z)])
    axes[:2] /= math.hypot(ux, uy, uz)
    axes.flags.writeable = False  # the cache shares it between callers
    return axes
