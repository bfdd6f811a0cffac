"""A perspective camera's view of a plane."""

import math
from functools import cached_property

import cv2
import numpy as np
import shapely

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.planar import complex_to_xy, contains_points, make_polygon, xy_to_complex
from crack_perception.geometry.plane import PlaneEstimate

_NOISE_REFERENCE_DISTANCE_M = 1.0
_MIN_DEPTH_M = 1e-3
_FOOTPRINT_TOLERANCE_RATIO = 1 / 400  # of the camera's distance


class PlaneView:
    """Implements `SurfaceView`. Rays below `min_ray_angle_deg` or outside the plane's support are dropped."""

    def __init__(self, posed_camera: PosedCamera, estimate: PlaneEstimate, min_ray_angle_deg: float) -> None:
        self.stamp_s = posed_camera.stamp_s
        self.image_size = posed_camera.camera.size
        self.plane = plane = estimate.plane
        self.scale_source = estimate.source
        self._estimate = estimate
        self._posed_camera = posed_camera
        self._camera = posed_camera.camera
        self._min_ray_sine = np.sin(np.radians(min_ray_angle_deg))

        surface_from_camera = plane.axes @ posed_camera.map_from_camera[:3]
        self._rotation = surface_from_camera[:, :3]
        self.nadir_point = complex(*surface_from_camera[:2, 3])
        self.distance_m = float(surface_from_camera[2, 3] - plane.offset_m)  # negative behind the plane

    @property
    def noise_scale(self) -> float:
        """Multiplier on the GSD in observation weights: 1 + (1 m / distance_m) ** 2.

        The relative scale error is the distance error / distance_m, so views from under 1 m get less weight.
        """
        return 1 + (_NOISE_REFERENCE_DISTANCE_M / self.distance_m) ** 2

    @cached_property
    def scale_sigma(self) -> float:
        """The plane's error at its anchor, and that of its tilt over the footprint, divided by `distance_m`."""
        estimate = self._estimate
        tilt_error_m = 0.0
        if estimate.anchor is not None:
            anchor_distance_m = math.dist(self.plane.axes[:2] @ estimate.anchor, self._footprint_center)
            tilt_error_m = estimate.tilt_sigma_rad * math.sqrt(anchor_distance_m**2 + self.footprint.area / 12)
        return math.hypot(estimate.distance_sigma_m, tilt_error_m) / self.distance_m

    @cached_property
    def timing_sigma_m(self) -> float:
        displacement_m_per_rad = self._compute_displacement_m_per_rad(complex(*self._footprint_center))
        posed_camera = self._posed_camera
        return math.hypot(posed_camera.position_sigma_m, posed_camera.orientation_sigma_rad * displacement_m_per_rad)

    @cached_property
    def footprint(self) -> shapely.Geometry:
        grid_points = self._intersect_rays(self._camera.grid_rays)
        valid_mask = np.isfinite(grid_points).astype(np.uint8)
        contours, _ = cv2.findContours(valid_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        if not contours:
            return shapely.Polygon()
        contour = max(contours, key=len)[:, 0].astype(int)
        columns, rows = np.vstack([contour, contour[:1]]).T
        outline = shapely.linestrings(complex_to_xy(grid_points[rows, columns]))
        outline = shapely.simplify(outline, self.distance_m * _FOOTPRINT_TOLERANCE_RATIO, preserve_topology=False)
        footprint = make_polygon(xy_to_complex(shapely.get_coordinates(outline)[:-1]))
        if self._support is not None and not self._support.contains(footprint):
            footprint = (footprint & self._support).buffer(0)
        shapely.prepare(footprint)
        return footprint

    def project(self, pixels: Float64Array) -> ComplexPoints:
        points = self._intersect_rays(self._camera.unproject(pixels))
        return points if self._support is None else np.where(contains_points(self._support, points), points, np.nan)

    def compute_gsd_m(self, points: ComplexPoints) -> Float64Array:
        optical_axis = self._rotation[:, 2]
        depth_m = complex_to_xy(points - self.nadir_point) @ optical_axis[:2] - self.distance_m * optical_axis[2]
        pixel_area_m2 = depth_m.clip(_MIN_DEPTH_M) ** 3 / (np.prod(self._camera.focal_px) * self.distance_m)
        return np.asarray(np.sqrt(pixel_area_m2))

    def compute_position_uncertainty_m(self, point: complex) -> float:
        return self._posed_camera.attitude_uncertainty_rad * self._compute_displacement_m_per_rad(point)

    @cached_property
    def _footprint_center(self) -> Float64Array:
        return np.asarray(shapely.get_coordinates(self.footprint.centroid)[0])

    @cached_property
    def _support(self) -> shapely.Geometry | None:
        if self._estimate.support is None:
            return None
        hull = shapely.linestrings(self._estimate.support @ self.plane.axes[:2].T).convex_hull
        support = hull.buffer(self._estimate.support_margin_ratio * self.distance_m, quad_segs=2)
        shapely.prepare(support)
        return support

    def _compute_displacement_m_per_rad(self, point: complex) -> float:
        return float(self.distance_m + abs(point - self.nadir_point) ** 2 / self.distance_m)

    def _intersect_rays(self, rays: Float64Array) -> ComplexPoints:
        """Intersect (..., 3) rays in the optical frame with the plane."""
        directions = rays @ self._rotation.T
        toward_plane = -directions[..., 2]
        is_steep_enough = toward_plane >= self._min_ray_sine * np.linalg.norm(rays, axis=-1)
        ray_scale = self.distance_m / np.where(is_steep_enough, toward_plane, np.nan)
        return np.asarray(self.nadir_point + xy_to_complex(directions) * ray_scale)
