"""Turns a plane into a camera's view of it, and implements `Surface` for the plane that the user configured."""

from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.plane import Plane, PlaneEstimate
from crack_perception.geometry.plane_view import PlaneView
from crack_perception.geometry.surface import SurfaceView
from crack_perception.geometry.transforms import LocalizationError
from crack_perception.survey.config import SurveyConfig

_UP = 0.0, 0.0, 1.0
_CONFIGURED_DISTANCE_SIGMA_M = 0.02  # of the poses, along the plane's normal


class PlaneSurface:
    """The plane of `surface_point` and `surface_normal`."""

    def __init__(self, config: SurveyConfig) -> None:
        self._config = config
        plane = Plane.from_point(config.surface_point or (0, 0, 0), config.surface_normal or _UP)
        self._estimate = PlaneEstimate(plane, "configured", _CONFIGURED_DISTANCE_SIGMA_M)

    def compute_view(self, posed_camera: PosedCamera) -> SurfaceView:
        return build_view(posed_camera, self._estimate, self._config)


def build_view(posed_camera: PosedCamera, estimate: PlaneEstimate, config: SurveyConfig) -> SurfaceView:
    """Return the camera's view of the plane, or raise LocalizationError if it has none."""
    view = PlaneView(posed_camera, estimate, config.min_ray_angle_deg)
    if view.distance_m <= -config.min_distance_m:
        raise LocalizationError("the camera is behind the surface; check surface_point and surface_normal")
    if view.distance_m < config.min_distance_m:
        raise LocalizationError("the camera is within min_distance_m of the surface")
    if view.footprint.is_empty:
        raise LocalizationError("the camera does not face the surface; tf must give the image's optical frame")
    return view
