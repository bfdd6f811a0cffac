"""Camera intrinsics and lens distortion."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.transforms import LocalizationError, transform_from_xyz_rpy

BODY_FROM_OPTICAL = transform_from_xyz_rpy((0, 0, 0, -90, 0, -90))  # REP 103
_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial")
_FISHEYE_MODELS = ("equidistant", "fisheye")
_COEFFICIENT_COUNTS = dict.fromkeys(_PINHOLE_MODELS, (4, 5, 8, 12, 14)) | dict.fromkeys(_FISHEYE_MODELS, (4,))
_GRID_SIZE = 33
# OpenCV's default of five iterations leaves errors of many pixels in the corners of a wide lens.
_UNDISTORT_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 0.01
# OpenCV 5 merges undistortPointsIter into undistortPoints.
_undistort_points = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


@dataclass(frozen=True)
class Camera:
    """A camera's calibration, as in sensor_msgs/CameraInfo."""

    size: tuple[int, int]  # width, height
    focal_px: tuple[float, float]
    principal_point_px: tuple[float, float]
    distortion_model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()

    def validate_calibration(self, image_size: tuple[int, int]) -> None:
        """Raise LocalizationError unless the calibration is usable for an image of `image_size`."""
        is_finite = np.isfinite([*self.focal_px, *self.principal_point_px, *self.distortion]).all()
        if not is_finite or min(self.focal_px) <= 0:
            raise LocalizationError("CameraInfo is uncalibrated: it needs finite values and focal lengths above 0")
        if image_size != self.size:
            raise LocalizationError("CameraInfo is for {}x{}, and the image is {}x{}".format(*self.size, *image_size))
        if any(self.distortion) and len(self.distortion) not in _COEFFICIENT_COUNTS.get(self.distortion_model, ()):
            raise LocalizationError(
                f"distortion_model '{self.distortion_model}' with {len(self.distortion)} coefficients is not supported"
            )

    @property
    def intrinsics(self) -> Float64Array:
        """The 3x3 camera matrix."""
        (fx, fy), (cx, cy) = self.focal_px, self.principal_point_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)

    def unproject(self, pixels: Float64Array) -> Float64Array:
        """Convert (N, 2) pixel coordinates to (N, 3) rays in the optical frame, with z = 1."""
        intrinsics = self.intrinsics
        coefficients = np.array(self.distortion) if any(self.distortion) else np.zeros(4)
        points = pixels.astype(float)[:, None]
        if self.distortion_model in _FISHEYE_MODELS:
            normalized = cv2.fisheye.undistortPoints(points, intrinsics, coefficients)
        else:
            normalized = _undistort_points(
                points, intrinsics, coefficients, R=np.eye(3), P=np.eye(3), criteria=_UNDISTORT_CRITERIA
            )
        return np.column_stack([normalized.reshape(-1, 2), np.ones(len(pixels))])

    @cached_property
    def grid_rays(self) -> Float64Array:
        """(rows, columns, 3): the rays of a regular pixel grid that includes the image border."""
        xs, ys = (np.linspace(0, length - 1, _GRID_SIZE) for length in self.size)
        pixels = np.stack(np.meshgrid(xs, ys), axis=2).reshape(-1, 2)
        return self.unproject(pixels).reshape(_GRID_SIZE, _GRID_SIZE, 3)

    @cached_property
    def ray_bounds(self) -> tuple[Float64Array, Float64Array]:
        """The minimum and the maximum (x, y) of the image's rays."""
        return self.grid_rays[..., :2].min(axis=(0, 1)), self.grid_rays[..., :2].max(axis=(0, 1))


@dataclass(frozen=True)
class PosedCamera:
    """A camera and its pose at one frame's stamp."""

    stamp_s: float
    camera: Camera
    map_from_camera: Float64Array  # (4, 4), from the optical frame
    attitude_uncertainty_rad: float  # between consecutive frames
    # The errors that consecutive frames share, as from a time offset:
    position_sigma_m: float = 0.0
    orientation_sigma_rad: float = 0.0
