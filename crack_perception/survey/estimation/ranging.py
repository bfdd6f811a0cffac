"""Places the local plane through the point that a rangefinder measured."""

import math

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.plane import Plane, PlaneEstimate, Vector3
from crack_perception.survey.localizer import RangeHit

_RANGE_SIGMA_M = 0.01
_RANGE_SIGMA_RATIO = 0.005
_CONFIGURED_TILT_SIGMA_RAD = 0.01
_GROUND_TILT_SIGMA_RAD = 0.07  # of ground that is assumed to be level
_WALL_TILT_SIGMA_RAD = 0.2  # of a wall that is assumed to face the beam
_MIN_VERTICAL_BEAM_Z = 0.5
_MAX_HORIZONTAL_BEAM_Z = math.sin(math.radians(10))
_MIN_INCIDENCE_COSINE = math.cos(math.radians(75))
_MIN_AXIS_COSINE = math.cos(math.radians(50))  # between the beam and the optical axis, without parallax
_MIN_WALL_AXIS_COSINE = math.cos(math.radians(15))  # the same, for a horizontal beam
_MIN_TRUSTED_AXIS_COSINE = math.cos(math.radians(30))
_MAX_PARALLAX_DIFFERENCE = 0.2  # as a fraction of the range


def is_beam_on_surface(hit: RangeHit, optical_axis: Float64Array, parallax: PlaneEstimate | None) -> bool:
    """Test whether a rangefinder that the user did not name measures the surface that the camera sees."""
    axis_cosine = hit.direction @ optical_axis
    if parallax is None:
        beam_z = abs(hit.direction[2])
        if beam_z < _MAX_HORIZONTAL_BEAM_Z:
            return bool(axis_cosine > _MIN_WALL_AXIS_COSINE)
        # A shallow beam could end on the ground or on a wall, and only parallax can tell which.
        return bool(beam_z > _MIN_VERTICAL_BEAM_Z and axis_cosine > _MIN_AXIS_COSINE)
    if -hit.direction @ parallax.plane.axes[2] < _MIN_INCIDENCE_COSINE:
        return False
    if hit.has_mount and axis_cosine > _MIN_TRUSTED_AXIS_COSINE:
        return True
    return abs(parallax.plane.compute_distance_m(hit.point)) < _MAX_PARALLAX_DIFFERENCE * hit.range_m


def estimate_range_plane(hit: RangeHit, normal: Vector3 | None, parallax: PlaneEstimate | None) -> PlaneEstimate:
    """Return the plane through `hit`, oriented by `normal`, else by `parallax`, else as level ground or a wall."""
    x, y, z = hit.direction.tolist()
    if normal:
        tilt_sigma_rad = _CONFIGURED_TILT_SIGMA_RAD
    elif parallax:
        normal, tilt_sigma_rad = parallax.plane.normal, parallax.tilt_sigma_rad
    elif abs(z) > _MAX_HORIZONTAL_BEAM_Z:
        normal, tilt_sigma_rad = (0.0, 0.0, -float(np.sign(z))), _GROUND_TILT_SIGMA_RAD
    else:
        normal, tilt_sigma_rad = (-x, -y, 0.0), _WALL_TILT_SIGMA_RAD
    sigma_m = math.hypot(_RANGE_SIGMA_M, _RANGE_SIGMA_RATIO * hit.range_m)
    return PlaneEstimate(Plane.from_point(hit.point, normal), "range", sigma_m, tilt_sigma_rad, anchor=hit.point)
