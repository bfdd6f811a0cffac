"""Gives each frame its view of the surface, from the best evidence and the current calibration."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.camera import PosedCamera
from crack_perception.geometry.plane import Plane, PlaneEstimate
from crack_perception.geometry.surface import Surface, SurfaceView
from crack_perception.geometry.transforms import LocalizationError
from crack_perception.survey.config import SurveyConfig, is_topic_enabled
from crack_perception.survey.estimation.calibration import (
    MAX_OFFSET_S,
    MAX_SEGMENT_DURATION_S,
    Calibration,
    CalibrationEstimator,
)
from crack_perception.survey.estimation.depth import fit_depth_plane, select_visible_points
from crack_perception.survey.estimation.motion import MotionFrame, MotionTracker, compute_angle_rad
from crack_perception.survey.estimation.parallax import ParallaxModel
from crack_perception.survey.estimation.patch_matching import TrackingImage
from crack_perception.survey.estimation.ranging import estimate_range_plane, is_beam_on_surface
from crack_perception.survey.estimation.trajectory import SAMPLE_INTERVAL_S, Trajectory
from crack_perception.survey.frame_header import FrameHeader
from crack_perception.survey.localizer import DepthSample, Localizer, RangeHit, SurfaceSensors
from crack_perception.survey.surfaces import PlaneSurface, build_view

NO_EVIDENCE = (
    "nothing gives the surface's distance: no depth image, point cloud or range, and no parallax, which needs "
    "a textured surface and a moving camera; add such a sensor, or set surface_point"
)
_PLANE_WARNING = (
    "The sensors or the images contradict the plane of surface_point, so sizes and positions are probably wrong. "
    "Unset surface_point to measure the surface."
)
_MAX_BACKWARD_JUMP_S = 1.0  # a larger jump is a clock reset
_MAX_SAMPLING_GAP_S = 2.0
_SAMPLING_LEAD_S = 0.6
_MAX_REUSED_POSE_SHIFT_S = 0.002
_PLANE_CHECK_INTERVAL_FRAMES = 5
_MAX_PLANE_ERROR_RATIO = 0.1  # to the camera's distance
_MAX_REFERENCE_SIGMA_RATIO = 0.1  # to the distance, for a plane from parallax that can contradict a sensor
_MAX_SENSOR_DISTANCE_RATIO = 1.5  # between a sensor's distance and that from parallax, in either order
_MIN_PARALLEL_COSINE = math.cos(math.radians(20))


class FramePose(NamedTuple):
    """A frame's pose as the localizer reported it, for the time offset that was current then."""

    header: FrameHeader
    reported: PosedCamera
    speed_m_s: float
    angular_speed_rad_s: float


class SensorReadings(NamedTuple):
    depth_samples: list[DepthSample]
    range_hits: list[RangeHit]


class FrameLocator:
    """Until `release_history`, an earlier frame can be located again with later estimates. Not thread-safe."""

    def __init__(self, config: SurveyConfig, localizer: Localizer, surface: Surface | None = None) -> None:
        """`surface` replaces the configured plane and all evidence."""
        self.has_history = True
        self._config = config
        self._localizer = localizer
        self._has_named_range = is_topic_enabled(config.range_topic)
        has_plane = config.surface_point is not None and not self._has_named_range
        self._surface = surface or (PlaneSurface(config) if has_plane else None)
        self._checks_plane = surface is None and has_plane
        self._plane_check_counts: Counter[bool] = Counter()  # by whether the evidence contradicted the plane
        self._sensor_warnings: dict[str, str] = {}  # by source
        self._calibrator = CalibrationEstimator(config.time_offset_s)
        self._tracker = MotionTracker()
        self._trajectory = Trajectory()
        self._parallax = ParallaxModel()
        self._last_pose: PosedCamera | None = None
        self._image_count = 0

    @property
    def calibration(self) -> Calibration:
        return self._calibrator.calibration

    @property
    def parallax_sample_count(self) -> int:
        """The number of samples in the history that can affect a view."""
        return 0 if self._surface else len(self._parallax)

    def list_warnings(self) -> list[str]:
        contradiction = self.calibration.mount.contradiction
        warnings = [f"The poses were refused: {contradiction}."] if contradiction else []
        if self._plane_check_counts[True] > self._plane_check_counts[False]:
            warnings.append(_PLANE_WARNING)
        return warnings if self._surface else [*warnings, *self._sensor_warnings.values()]

    def read_pose(self, header: FrameHeader, image_size: tuple[int, int]) -> FramePose:
        """Look up the next frame's pose, or raise LocalizationError."""
        pose_header = header._replace(stamp_s=header.stamp_s - self.calibration.time_offset_s)
        reported = self._localizer.locate_camera(pose_header, image_size)
        last, self._last_pose = self._last_pose or reported, reported
        interval_s = max(SAMPLE_INTERVAL_S, abs(reported.stamp_s - last.stamp_s))
        distance_m = math.dist(reported.map_from_camera[:3, 3], last.map_from_camera[:3, 3])
        angle_rad = compute_angle_rad(reported.map_from_camera[:3, :3], last.map_from_camera[:3, :3])
        return FramePose(header, reported, distance_m / interval_s, angle_rad / interval_s)

    def read_sensors(self, pose: FramePose) -> SensorReadings:
        """Return the readings near the frame, each depth sample reduced to some of its points in the camera's view."""
        if not isinstance(self._localizer, SurfaceSensors):
            return SensorReadings([], [])
        posed_camera = self._correct_pose(pose)
        depth_samples = []
        for sample in self._localizer.find_depth_samples(pose.header, pose.header.stamp_s - pose.reported.stamp_s):
            indices = select_visible_points(self._convert_to_optical(sample, posed_camera), posed_camera.camera)
            depth_samples.append(sample._replace(points=sample.points[indices]))
        return SensorReadings(depth_samples, self._localizer.find_range_hits(pose.reported.stamp_s))

    def compute_view(self, pose: FramePose, readings: SensorReadings) -> SurfaceView:
        """Return the frame's view under the current estimates, or raise LocalizationError."""
        mount = self.calibration.mount
        # Without history every frame is new, even if a clock reset gave it an earlier stamp.
        if mount.contradiction and (pose.header.stamp_s > mount.contradiction_start_s or not self.has_history):
            raise LocalizationError(mount.contradiction)
        posed_camera = self._correct_pose(pose)
        if self._surface:
            return self._surface.compute_view(posed_camera)
        if estimate := next(self._generate_estimates(pose, posed_camera, readings), None):
            return build_view(posed_camera, estimate, self._config)
        raise LocalizationError(NO_EVIDENCE)

    def needs_image(self, header: FrameHeader) -> bool:
        """Test whether `add_image` would use the frame's pixels."""
        return self._tracker.needs_frame(header.stamp_s)

    def add_image(self, pose: FramePose, readings: SensorReadings, image: TrackingImage, plane: Plane | None) -> None:
        """Update the estimates with the next frame's image. `plane` is that of its view, if it has one."""
        self._sample_trajectory(pose)
        if not self.needs_image(pose.header):
            return
        map_from_optical = pose.reported.map_from_camera @ self.calibration.mount.transform
        frame = MotionFrame(pose.header.stamp_s, image, pose.reported.camera, map_from_optical, plane)
        if motion := self._tracker.add_frame(frame):
            self._calibrator.add_motion(motion)
            self._parallax.add_motion(motion, self._trajectory, self.calibration)
        self._calibrator.update_calibration(self._trajectory)
        self._image_count += 1
        if self._checks_plane and self._image_count % _PLANE_CHECK_INTERVAL_FRAMES == 0:
            self._check_plane(pose, readings)
        if not self.has_history:
            self._trajectory.discard_poses(before_s=pose.reported.stamp_s - MAX_SEGMENT_DURATION_S - 2 * MAX_OFFSET_S)
            self._parallax.discard_old_samples()

    def flush_motions(self) -> None:
        """Update the calibration with the motions that do not fill a segment."""
        self._calibrator.update_calibration(self._trajectory, is_final=True)

    def revise_history(self) -> None:
        """Apply the current calibration to the earlier evidence."""
        self._parallax.recompute_samples(self._trajectory, self.calibration)
        self._sensor_warnings.clear()

    def release_history(self) -> None:
        self.has_history = False

    def _correct_pose(self, pose: FramePose) -> PosedCamera:
        time_offset_s, time_sigma_s, mount, _ = self.calibration
        stamp_s = pose.header.stamp_s - time_offset_s
        map_from_camera = pose.reported.map_from_camera
        if abs(stamp_s - pose.reported.stamp_s) > _MAX_REUSED_POSE_SHIFT_S:
            map_from_camera = self._trajectory.lookup_pose(stamp_s)
        return replace(
            pose.reported,
            stamp_s=stamp_s,
            map_from_camera=map_from_camera @ mount.transform,
            position_sigma_m=pose.speed_m_s * time_sigma_s,
            orientation_sigma_rad=math.hypot(pose.angular_speed_rad_s * time_sigma_s, mount.sigma_rad),
        )

    def _convert_to_optical(self, sample: DepthSample, posed_camera: PosedCamera) -> Float64Array:
        """Return the sample's points in the camera's corrected optical frame."""
        if sample.is_part_of_camera:  # so its frame has the camera's mount error
            mount = self.calibration.mount.transform
            optical_from_sensor = mount.T @ sample.transform @ mount
        else:
            optical_from_sensor = np.linalg.inv(posed_camera.map_from_camera) @ sample.transform
        return np.asarray(sample.points @ optical_from_sensor[:3, :3].T + optical_from_sensor[:3, 3])

    def _generate_estimates(
        self, pose: FramePose, posed_camera: PosedCamera, readings: SensorReadings
    ) -> Iterator[PlaneEstimate]:
        """Yield the sensors' planes that parallax does not contradict, then the plane from parallax."""
        parallax = self._parallax.estimate_plane(pose.header.stamp_s, posed_camera.map_from_camera)
        for estimate in self._generate_sensor_estimates(posed_camera, readings, parallax):
            if parallax and (warning := _check_sensor_plane(estimate, parallax, posed_camera.map_from_camera[:3, 3])):
                self._sensor_warnings.setdefault(estimate.source, warning)
            else:
                yield estimate
        if parallax:
            yield parallax

    def _generate_sensor_estimates(
        self, posed_camera: PosedCamera, readings: SensorReadings, parallax: PlaneEstimate | None
    ) -> Iterator[PlaneEstimate]:
        """Yield the planes from depth, then from ranges."""
        map_from_camera = posed_camera.map_from_camera
        for sample in readings.depth_samples:
            points = self._convert_to_optical(sample, posed_camera)
            if estimate := fit_depth_plane(points, sample.source, map_from_camera):
                yield estimate
        optical_axis = map_from_camera[:3, 2]
        for hit in sorted(readings.range_hits, key=lambda hit: float(-hit.direction @ optical_axis)):
            if self._has_named_range or is_beam_on_surface(hit, optical_axis, parallax):
                yield estimate_range_plane(hit, self._config.surface_normal, parallax)

    def _check_plane(self, pose: FramePose, readings: SensorReadings) -> None:
        """Count whether the evidence contradicts the configured plane."""
        with suppress(LocalizationError):
            view = self.compute_view(pose, readings)
            estimate = next(self._generate_estimates(pose, self._correct_pose(pose), readings), None)
            if estimate and estimate.anchor is not None:
                tolerance_m = _MAX_PLANE_ERROR_RATIO * view.distance_m + 2 * estimate.distance_sigma_m
                self._plane_check_counts[abs(view.plane.compute_distance_m(estimate.anchor)) > tolerance_m] += 1

    def _sample_trajectory(self, pose: FramePose) -> None:
        """Extend the trajectory as far as the localizer has poses."""
        stamp_s = pose.reported.stamp_s
        if stamp_s < self._trajectory.end_s - _SAMPLING_LEAD_S - MAX_OFFSET_S - _MAX_BACKWARD_JUMP_S:
            self._trajectory, self._parallax, self.has_history = Trajectory(), ParallaxModel(), False
        start_s = max(self._trajectory.end_s + SAMPLE_INTERVAL_S, stamp_s - _MAX_SAMPLING_GAP_S)
        for sample_s in np.arange(start_s, stamp_s + _SAMPLING_LEAD_S, SAMPLE_INTERVAL_S).tolist():
            try:
                sample = self._localizer.locate_camera(
                    pose.header._replace(stamp_s=sample_s), pose.reported.camera.size
                )
            except LocalizationError:
                if sample_s > stamp_s:
                    return
            else:
                self._trajectory.add_pose(sample_s, sample.map_from_camera)


def _check_sensor_plane(sensor: PlaneEstimate, parallax: PlaneEstimate, camera_position: Float64Array) -> str | None:
    """Return a warning if `parallax` is precise and `sensor` gives a parallel plane at a very different distance."""
    sensor_m = sensor.plane.compute_distance_m(camera_position)
    parallax_m = parallax.plane.compute_distance_m(camera_position)
    is_precise = parallax.distance_sigma_m < _MAX_REFERENCE_SIGMA_RATIO * parallax_m
    is_parallel = sensor.plane.axes[2] @ parallax.plane.axes[2] > _MIN_PARALLEL_COSINE  # else it is another surface
    is_consistent = parallax_m / _MAX_SENSOR_DISTANCE_RATIO < sensor_m < parallax_m * _MAX_SENSOR_DISTANCE_RATIO
    if is_consistent or not (is_precise and is_parallel):
        return None
    return (
        f"The {sensor.source} sensor gave a surface distance of {sensor_m:.2f} m where parallax gave "
        f"{parallax_m:.2f} m, so it was ignored in such frames. Check its units and mount, and the poses' scale."
    )
