"""The interfaces between the geometry of the inspected surface and the rest of the survey."""

from typing import Protocol

import shapely

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.plane import Plane


class SurfaceView(Protocol):
    """The mapping from one frame's pixels to the surface. Measurement, tracking and coverage use no other geometry.

    Points are surface coordinates in metres, as u + iv. All views of one surface share these coordinates.
    """

    @property
    def stamp_s(self) -> float: ...

    @property
    def image_size(self) -> tuple[int, int]:
        """Width and height in pixels."""

    @property
    def plane(self) -> Plane:
        """The local plane, which converts this view's surface coordinates to the map frame."""

    @property
    def footprint(self) -> shapely.Geometry:
        """The region of the surface that the frame shows."""

    @property
    def nadir_point(self) -> complex:
        """The surface point nearest to the camera."""

    @property
    def distance_m(self) -> float:
        """The camera's distance from the surface. Polygon simplification tolerances are proportional to it."""

    @property
    def noise_scale(self) -> float:
        """Multiplier, at least 1, on the GSD in observation weights."""

    @property
    def scale_source(self) -> str:
        """The evidence for the plane, such as "range" or "parallax"."""

    @property
    def scale_sigma(self) -> float:
        """The relative standard deviation of `distance_m` that consecutive views share."""

    @property
    def timing_sigma_m(self) -> float:
        """The standard deviation of the camera's position that consecutive views share, as from a time offset."""

    def project(self, pixels: Float64Array) -> ComplexPoints:
        """Project (N, 2) pixel coordinates onto the surface. A ray without a usable intersection gives NaN."""

    def compute_gsd_m(self, points: ComplexPoints) -> Float64Array:
        """Return the ground sample distance at each point: the square root of the area that one pixel covers."""

    def compute_position_uncertainty_m(self, point: complex) -> float:
        """Return how far pose noise can displace `point` between consecutive frames."""


class Surface(Protocol):
    """A model of the inspected surface."""

    @property
    def reference_plane(self) -> Plane:
        """The plane in which the survey's coverage is stored and its map is drawn."""

    def compute_view(self, posed_camera: PosedCamera) -> SurfaceView:
        """Return the camera's view of the surface, or raise LocalizationError with the reason."""
