"""Measures the camera's motion between keyframes from the images: its rotation, and its translation up to scale."""

import math
from collections.abc import Iterator
from itertools import cycle, product
from typing import NamedTuple

import cv2
import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.camera import BODY_FROM_OPTICAL, Camera
from crack_perception.geometry.plane import Plane
from crack_perception.survey.estimation.patch_matching import (
    TrackingImage,
    match_patches,
    search_shift,
    transform_points,
)

# Frames are skipped to limit the cost, for the longer interval if the images will still overlap well.
_SHORT_INTERVAL_S, _LONG_INTERVAL_S = 0.08, 0.18
_MAX_KEYFRAME_AGE_S = 2.0
_MIN_KEYFRAME_FLOW_PX = 10  # this and the other pixel values are of the tracking image
_MAX_SKIPPED_FLOW_PX = 55
_MAX_RESIDUAL_PX = 0.8
_MAX_PREDICTION_ERROR_PX = 3.0  # a worse prediction biases the matches, so they are repeated
_MIN_INLIER_COUNT = 10
_MIN_RELIABLE_INLIER_COUNT = 24
_MIN_WHOLE_PLANE_FRACTION = 0.8  # of the patches; with fewer inliers, the image also shows something else
_MIN_PREDICTED_ROTATION_RAD = 0.025
_MIN_NADIR_COSINE = math.cos(math.radians(30))
_GUESSED_HEIGHTS_M = 1.0, 2.4, 0.6, 1.6, 4.0, 8.0  # above level ground
_GUESSED_MOUNTS = np.eye(4), BODY_FROM_OPTICAL
_MAX_RANSAC_ITERATIONS = 60


class ImageMotion(NamedTuple):
    """The motion between two frames, in the optical frame of the first. Times are image stamps."""

    start_s: float
    end_s: float
    rotation: Float64Array  # (3,), a rotation vector
    translation: Float64Array  # (3,), divided by the distance from the first camera to the plane
    normal: Float64Array  # (3,), of the plane, pointing to the camera; undefined without translation
    center_ray: Float64Array  # (3,), to the middle of the matched points
    support_rays: Float64Array | None  # (N, 3), to the matched points, if the plane fills only part of the image


class MotionFrame(NamedTuple):
    stamp_s: float
    image: TrackingImage
    camera: Camera
    # These only guide the search, and select among equivalent solutions:
    map_from_optical: Float64Array  # (4, 4)
    plane: Plane | None  # the surface, as far as it is known


class _Alignment(NamedTuple):
    pixel_homography: Float64Array
    ray_homography: Float64Array
    first_rays: Float64Array  # (N, 3), the inliers
    is_partial: bool
    flow_px: float
    prediction_error_px: float

    @property
    def is_reliable(self) -> bool:
        return len(self.first_rays) >= _MIN_RELIABLE_INLIER_COUNT


class MotionTracker:
    """Aligns each frame with the last keyframe. A frame becomes the keyframe once the image has moved enough."""

    def __init__(self) -> None:
        self._keyframe: MotionFrame | None = None
        self._last_stamp_s = -math.inf
        self._interval_s = _SHORT_INTERVAL_S
        self._last_motion: tuple[Float64Array, float] | None = None  # a pixel homography and its duration
        self._guesses = cycle(product(_GUESSED_HEIGHTS_M, _GUESSED_MOUNTS))

    def needs_frame(self, stamp_s: float) -> bool:
        return abs(stamp_s - self._last_stamp_s) >= self._interval_s

    def add_frame(self, frame: MotionFrame) -> ImageMotion | None:
        """Return the motion from the previous keyframe if `frame` is the next one."""
        if not self.needs_frame(frame.stamp_s):
            return None
        self._last_stamp_s = frame.stamp_s
        keyframe, alignment = self._keyframe, None
        if keyframe and keyframe.camera == frame.camera and frame.stamp_s > keyframe.stamp_s:
            alignment = self._align_frames(keyframe, frame)
        if keyframe is None or alignment is None:
            self._keyframe, self._last_motion, self._interval_s = frame, None, _SHORT_INTERVAL_S
            return None

        duration_s = frame.stamp_s - keyframe.stamp_s
        self._last_motion = alignment.pixel_homography, duration_s
        can_skip = alignment.flow_px * _LONG_INTERVAL_S / duration_s < _MAX_SKIPPED_FLOW_PX
        self._interval_s = _LONG_INTERVAL_S if can_skip and alignment.is_reliable else _SHORT_INTERVAL_S
        if alignment.flow_px < _MIN_KEYFRAME_FLOW_PX and duration_s < _MAX_KEYFRAME_AGE_S:
            return None
        self._keyframe = frame
        return _decompose_homography(alignment, keyframe, frame)

    def _align_frames(self, first: MotionFrame, second: MotionFrame) -> _Alignment | None:
        for prediction in self._generate_predictions(first, second):
            alignment = None if prediction is None else _refine_alignment(first, second, prediction)
            if alignment and alignment.prediction_error_px > _MAX_PREDICTION_ERROR_PX:
                alignment = _refine_alignment(first, second, alignment.pixel_homography)
            if alignment:
                return alignment
        return None

    def _generate_predictions(self, first: MotionFrame, second: MotionFrame) -> Iterator[Float64Array | None]:
        """Yield the previous motion, then searches for a shift with and without the motion that the poses give."""
        if self._last_motion:
            homography, duration_s = self._last_motion
            yield np.eye(3) + (homography - np.eye(3)) * (second.stamp_s - first.stamp_s) / duration_s
        if first.plane:
            yield search_shift(first.image, second.image, _predict_homography(first, second, first.plane))
        elif (prediction := self._guess_homography(first, second)) is not None:
            yield search_shift(first.image, second.image, prediction)
        yield search_shift(first.image, second.image, None)

    def _guess_homography(self, first: MotionFrame, second: MotionFrame) -> Float64Array | None:
        """Predict the motion of an oblique or rotating view, which is no mere shift, with a new guess in each call."""
        height_m, mount = next(self._guesses)
        first, second = (frame._replace(map_from_optical=frame.map_from_optical @ mount) for frame in (first, second))
        if first.map_from_optical[2, 2] > -_MIN_NADIR_COSINE:
            return _predict_homography(first, second, Plane((0, 0, 1), float(first.map_from_optical[2, 3]) - height_m))
        is_rotating = _compute_pose_angle_rad(first, second) > _MIN_PREDICTED_ROTATION_RAD
        return _predict_homography(first, second, None) if is_rotating else None


def compute_angle_rad(first: Float64Array, second: Float64Array) -> float:
    """Return the angle between two rotation matrices."""
    return math.acos(max(-1.0, min(1.0, (float(np.vdot(first, second)) - 1) / 2)))


def _compute_pose_angle_rad(first: MotionFrame, second: MotionFrame) -> float:
    return compute_angle_rad(first.map_from_optical[:3, :3], second.map_from_optical[:3, :3])


def _predict_homography(first: MotionFrame, second: MotionFrame, plane: Plane | None) -> Float64Array:
    """Return the homography between the tracking images that the poses give. Without `plane`, only their rotation."""
    second_from_first = np.linalg.solve(second.map_from_optical, first.map_from_optical)
    homography = second_from_first[:3, :3]
    if plane and (distance_m := plane.compute_distance_m(first.map_from_optical[:3, 3])) > 0:
        normal = plane.axes[2] @ first.map_from_optical[:3, :3]
        homography = homography - np.outer(second_from_first[:3, 3], normal) / distance_m
    intrinsics = np.linalg.solve(first.image.frame_from_image, first.camera.intrinsics)
    return np.asarray(intrinsics @ homography @ np.linalg.inv(intrinsics), np.float64)


def _refine_alignment(first: MotionFrame, second: MotionFrame, prediction: Float64Array) -> _Alignment | None:
    """Match patches around `prediction`, and fit the homography of the plane that most of them lie on."""
    first_points, second_points, patch_count = match_patches(first.image, second.image, prediction)
    if len(first_points) < _MIN_INLIER_COUNT:
        return None
    frame_from_image = first.image.frame_from_image
    pixels = transform_points(frame_from_image, np.vstack([first_points, second_points]))
    first_rays, second_rays = np.split(first.camera.unproject(pixels), 2)
    threshold = _MAX_RESIDUAL_PX * frame_from_image[0, 0] / first.camera.focal_px[0]
    ray_homography, inlier_mask = cv2.findHomography(
        first_rays[:, :2], second_rays[:, :2], cv2.RANSAC, threshold, maxIters=_MAX_RANSAC_ITERATIONS
    )
    if ray_homography is None or inlier_mask.sum() < _MIN_INLIER_COUNT:
        return None
    is_inlier = inlier_mask[:, 0] > 0
    first_points, second_points = first_points[is_inlier], second_points[is_inlier]
    pixel_homography, _ = cv2.findHomography(first_points, second_points)
    if pixel_homography is None:
        return None
    pixel_homography = np.asarray(pixel_homography, np.float64)
    prediction_errors = transform_points(prediction, first_points) - transform_points(pixel_homography, first_points)
    return _Alignment(
        pixel_homography,
        np.asarray(ray_homography, np.float64),
        first_rays[is_inlier],
        is_partial=len(first_points) < _MIN_WHOLE_PLANE_FRACTION * patch_count,
        flow_px=float(np.linalg.norm(second_points - first_points, axis=1).mean()),
        prediction_error_px=float(np.linalg.norm(prediction_errors, axis=1).mean()),
    )


def _decompose_homography(alignment: _Alignment, first: MotionFrame, second: MotionFrame) -> ImageMotion | None:
    """Return the solution that has the points in front of the camera.

    Of two such solutions, return the one whose rotation angle is nearer the poses', which no mount error changes.
    """
    pose_angle = _compute_pose_angle_rad(first, second)
    center_ray = alignment.first_rays.mean(axis=0)
    support_rays = alignment.first_rays if alignment.is_partial else None
    _, rotations, translations, normals = cv2.decomposeHomographyMat(alignment.ray_homography, np.eye(3))
    solutions = []
    for second_from_first, translation, normal in zip(rotations, translations, normals, strict=True):
        if np.isfinite(second_from_first).all() and (alignment.first_rays @ normal >= 0).all():
            first_from_second = np.asarray(second_from_first.T, np.float64)
            rotation = np.asarray(cv2.Rodrigues(first_from_second)[0][:, 0], np.float64)
            displacement = -first_from_second @ translation[:, 0]
            to_camera = np.asarray(-normal[:, 0], np.float64)
            solutions.append(
                ImageMotion(first.stamp_s, second.stamp_s, rotation, displacement, to_camera, center_ray, support_rays)
            )
    return min(solutions, key=lambda motion: float(abs(np.linalg.norm(motion.rotation) - pose_angle)), default=None)
