"""Locates frames from ROS sensor data: tf or a pose topic, CameraInfo, NavSatFix, Range and depth."""

import threading
from collections import defaultdict, deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.camera import BODY_FROM_OPTICAL, Camera, PosedCamera
from crack_perception.geometry.georeference import Fix, Georeference, GeoreferenceEstimator
from crack_perception.geometry.gimbal import (
    FRD_FROM_FLU,
    Gimbal,
    GimbalAttitude,
    compute_level_frame,
    find_mavros_gimbal_link,
)
from crack_perception.geometry.transforms import LocalizationError, Pose, TransformBuffer, transform_from_xyz_rpy
from crack_perception.survey.config import SurveyConfig, is_topic_enabled
from crack_perception.survey.frame_header import FrameHeader
from crack_perception.survey.localizer import DepthSample, RangeHit

_ATTITUDE_UNCERTAINTY_RAD = 0.035
_MAX_QUEUE_LENGTH = 500
_MAX_DEPTH_SCANS = 40
_MIN_ALIGNED_AXIS_COSINE = 0.98  # a depth sensor whose z axis is this near the camera's is part of the camera
_RANGE_MEDIAN_SIZE = 3  # rejects a single return from a post or a vehicle
_NO_CAMERA_INFO = "no CameraInfo; check camera_info_topic"


class RangeReading(NamedTuple):
    stamp_s: float
    frame_id: str
    range_m: float


class DepthScan(NamedTuple):
    stamp_s: float
    frame_id: str
    points: Float64Array  # (N, 3), finite, in frame_id
    source: str  # "depth" or "point cloud"


class TfLocalizer:
    """Implements `Localizer` and `SurfaceSensors`. One thread may add messages while another queries."""

    def __init__(self, config: SurveyConfig) -> None:
        self.map_frame = config.map_frame
        self._config = config
        self._base_frame = config.base_frame
        self._uses_pose_topic = is_topic_enabled(config.pose_topic)
        self._base_from_camera = (
            transform_from_xyz_rpy(config.camera_mount) @ BODY_FROM_OPTICAL if config.camera_mount else None
        )
        self._condition = threading.Condition()  # guards the fields below; notified for each new pose
        self._tf_buffer = TransformBuffer(config.max_pose_gap_s)
        self._pose_buffer = TransformBuffer(config.max_pose_gap_s)  # from pose_topic
        self._gimbal = Gimbal(config.max_pose_gap_s)
        self._odometry_child_frame = ""
        self._camera: Camera | None = None
        self._camera_frame = ""
        # By the sensor's frame:
        self._range_readings = defaultdict[str, deque[RangeReading]](lambda: deque(maxlen=_MAX_QUEUE_LENGTH))
        self._depth_scans = defaultdict[str, deque[DepthScan]](lambda: deque(maxlen=_MAX_DEPTH_SCANS))
        self._pending_fixes: deque[Fix] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._georeference_estimator = GeoreferenceEstimator()

    def add_transform(self, parent: str, child: str, pose: Pose, is_static: bool) -> None:
        with self._condition:
            self._tf_buffer.add_transform(parent, child, pose, is_static)
            self._condition.notify()

    def add_pose(self, frame_id: str, pose: Pose, child_frame_id: str = "") -> None:
        """Add a pose from `pose_topic`. `frame_id` becomes the map frame; only Odometry has a `child_frame_id`."""
        with self._condition:
            self._odometry_child_frame = child_frame_id if child_frame_id != frame_id else ""
            self.map_frame = frame_id or self.map_frame
            self._pose_buffer.add_transform(self.map_frame, self._base_frame, pose)
            self._condition.notify()

    def add_gimbal_attitude(self, attitude: GimbalAttitude) -> None:
        with self._condition:
            self._gimbal.add_attitude(attitude)
            self._condition.notify()

    def has_mount(self, frame_id: str) -> bool:
        """Test whether tf gives the pose of the rangefinder `frame_id` on the vehicle."""
        with self._condition:
            return frame_id != self._base_frame and self._tf_buffer.are_connected(self._base_frame, frame_id)

    def is_frame_linked(self, frame_id: str) -> bool:
        """Test whether tf connects a depth sensor's frame to the camera, the vehicle or the map."""
        with self._condition:
            parents = self._camera_frame, self._base_frame, self.map_frame
            return not frame_id or any(self._tf_buffer.are_connected(parent, frame_id) for parent in parents)

    def add_camera(self, frame_id: str, camera: Camera) -> None:
        with self._condition:
            self._camera_frame = frame_id
            if camera != self._camera:  # keep the equal instance, which has cached its rays
                self._camera = camera

    def add_range(self, reading: RangeReading) -> None:
        with self._condition:
            self._range_readings[reading.frame_id].append(reading)

    def add_depth(self, scan: DepthScan) -> None:
        with self._condition:
            self._depth_scans[scan.frame_id].append(scan)

    def add_fix(self, fix: Fix) -> None:
        """Queue a fix, and fit those that are old enough for the poses around them to have arrived."""
        delay_s = 2 * self._config.max_pose_gap_s
        with self._condition:
            while self._pending_fixes and abs(fix.stamp_s - self._pending_fixes[0].stamp_s) > delay_s:
                self._fit_fix(self._pending_fixes.popleft())
            self._pending_fixes.append(fix)

    def compute_georeference(self, is_final: bool = False) -> Georeference | None:
        with self._condition:
            while is_final and self._pending_fixes:
                self._fit_fix(self._pending_fixes.popleft())
        return self._georeference_estimator.compute_georeference()

    def is_connected_to_map(self, frame_id: str) -> bool:
        """Test whether tf connects the camera frame `frame_id`, or the base frame, to the map frame."""
        with self._condition:
            return any(self._tf_buffer.are_connected(self.map_frame, child) for child in (frame_id, self._base_frame))

    def get_missing_input(self, frame_id: str) -> str | None:
        with self._condition:
            frame_id = frame_id or self._camera_frame
            missing_transform = self._get_missing_pose(frame_id) or self._get_missing_mount(frame_id)
            return missing_transform or (None if self._camera else _NO_CAMERA_INFO)

    def wait_for_pose(self, stamp_s: float, frame_id: str, timeout_s: float) -> None:
        """Block until the pose at `stamp_s` is available. Return at once if there is none `timeout_s` earlier."""
        with self._condition:
            if not self._has_pose(frame_id, stamp_s) and self._has_pose(frame_id, stamp_s - timeout_s):
                self._condition.wait_for(lambda: self._has_pose(frame_id, stamp_s), timeout_s)

    def locate_camera(self, header: FrameHeader, image_size: tuple[int, int]) -> PosedCamera:
        with self._condition:
            if self._camera is None:
                raise LocalizationError(_NO_CAMERA_INFO)
            self._camera.validate_calibration(image_size)
            map_from_camera = self._lookup_camera(header.frame_id, header.stamp_s)
            return PosedCamera(header.stamp_s, self._camera, map_from_camera, _ATTITUDE_UNCERTAINTY_RAD)

    def find_depth_samples(self, header: FrameHeader, time_offset_s: float) -> list[DepthSample]:
        samples = []
        with self._condition:
            for scans in self._depth_scans.values():
                if scan := self._select_depth_scan(scans, header.stamp_s):
                    with suppress(LocalizationError):
                        samples.append(self._locate_depth_scan(scan, header, time_offset_s))
        return sorted(samples, key=lambda sample: not sample.is_part_of_camera)

    def find_range_hits(self, stamp_s: float) -> list[RangeHit]:
        hits = []
        with self._condition:
            for frame_id, readings in self._range_readings.items():
                if reading := self._select_range_reading(readings, stamp_s):
                    with suppress(LocalizationError):
                        map_from_sensor = self._lookup_rangefinder(reading)
                        direction = map_from_sensor[:3, 0]
                        point = map_from_sensor[:3, 3] + reading.range_m * direction
                        hits.append(RangeHit(point, direction, reading.range_m, self.has_mount(frame_id)))
        return hits

    def _get_missing_pose(self, frame_id: str) -> str | None:
        if self._uses_pose_topic:
            has_pose = self._pose_buffer.are_connected(self.map_frame, self._base_frame)
            return None if has_pose else f"no valid pose on {self._config.pose_topic}"
        if self.is_connected_to_map(frame_id):
            return None
        root = self._tf_buffer.get_parent_chain(frame_id if self._base_from_camera is None else self._base_frame)[-1]
        return f"no pose: the root of the tf tree is '{root}', not '{self.map_frame}'; set pose_topic or map_frame"

    def _get_missing_mount(self, frame_id: str) -> str | None:
        if self._is_aligned_with_gimbal(frame_id):
            return None if self._gimbal.has_attitude else f"no valid attitude on {self._config.gimbal_topic}"
        parent = self._base_frame if self._uses_pose_topic else self.map_frame
        if self._base_from_camera is None and not self._tf_buffer.are_connected(parent, frame_id):
            return f"tf does not link the camera's frame '{frame_id}' to '{parent}'; set camera_mount"
        return None

    def _has_pose(self, frame_id: str, stamp_s: float) -> bool:
        try:
            self._lookup_camera(frame_id, stamp_s)
        except LocalizationError:
            return False
        return True

    def _lookup_base(self, stamp_s: float) -> Float64Array:
        """Return map_from_base."""
        base_frame = self._base_frame
        if not self._uses_pose_topic:
            return self._tf_buffer.lookup_transform(self.map_frame, base_frame, stamp_s)
        map_from_child = self._pose_buffer.lookup_transform(self.map_frame, base_frame, stamp_s)
        if not self._tf_buffer.are_connected(self._odometry_child_frame, base_frame):
            return map_from_child
        return map_from_child @ self._tf_buffer.lookup_transform(self._odometry_child_frame, base_frame, stamp_s)

    def _lookup_frame(self, frame_id: str, stamp_s: float) -> Float64Array:
        """Return the transform from `frame_id` to the map frame."""
        if gimbal_link := find_mavros_gimbal_link(self._tf_buffer.get_parent_chain(frame_id)):
            return self._lookup_through_gimbal(frame_id, *gimbal_link, stamp_s)
        if self._uses_pose_topic:
            return self._lookup_base(stamp_s) @ self._tf_buffer.lookup_transform(self._base_frame, frame_id, stamp_s)
        return self._tf_buffer.lookup_transform(self.map_frame, frame_id, stamp_s)

    def _lookup_camera(self, frame_id: str, stamp_s: float) -> Float64Array:
        """Return map_from_camera. `camera_mount` takes precedence over tf."""
        if self._is_aligned_with_gimbal(frame_id or self._camera_frame):
            return self._lookup_gimbal_camera(frame_id or self._camera_frame, stamp_s)
        if self._base_from_camera is None:
            return self._lookup_frame(frame_id or self._camera_frame, stamp_s)
        return self._lookup_base(stamp_s) @ self._base_from_camera

    def _lookup_rangefinder(self, reading: RangeReading) -> Float64Array:
        """Return map_from_sensor. tf takes precedence over `range_mount`."""
        if self.has_mount(reading.frame_id):
            return self._lookup_frame(reading.frame_id, reading.stamp_s)
        return self._lookup_base(reading.stamp_s) @ transform_from_xyz_rpy(self._config.range_mount)

    def _select_range_reading(self, readings: deque[RangeReading], stamp_s: float) -> RangeReading | None:
        """Return the median of the last readings before `stamp_s`."""
        max_age_s = self._config.max_pose_gap_s
        recent = (reading for reading in reversed(readings) if 0 <= stamp_s - reading.stamp_s <= max_age_s)
        by_range = sorted(islice(recent, _RANGE_MEDIAN_SIZE), key=lambda reading: reading.range_m)
        return by_range[len(by_range) // 2] if by_range else None

    def _select_depth_scan(self, scans: deque[DepthScan], stamp_s: float) -> DepthScan | None:
        """Return the last scan up to `stamp_s`, whose pose has arrived if the frame's has, or else the next one."""
        recent = [scan for scan in scans if abs(scan.stamp_s - stamp_s) <= self._config.max_pose_gap_s]
        return min(recent, key=lambda scan: (scan.stamp_s > stamp_s, abs(scan.stamp_s - stamp_s)), default=None)

    def _locate_depth_scan(self, scan: DepthScan, header: FrameHeader, time_offset_s: float) -> DepthSample:
        camera_frame = header.frame_id or self._camera_frame
        sensor_frame = scan.frame_id or camera_frame
        pose_stamp_s = scan.stamp_s - time_offset_s
        if self._tf_buffer.are_connected(camera_frame, sensor_frame):
            camera_from_sensor = self._tf_buffer.lookup_transform(camera_frame, sensor_frame, pose_stamp_s)
            is_on_vehicle = any(
                self._tf_buffer.are_connected(parent, sensor_frame) for parent in (self._base_frame, self.map_frame)
            )
            if camera_from_sensor[2, 2] > _MIN_ALIGNED_AXIS_COSINE or not is_on_vehicle:
                if scan.stamp_s != header.stamp_s:
                    map_from_sensor = self._lookup_camera(camera_frame, pose_stamp_s) @ camera_from_sensor
                    map_from_camera = self._lookup_camera(camera_frame, header.stamp_s - time_offset_s)
                    camera_from_sensor = np.linalg.inv(map_from_camera) @ map_from_sensor
                return DepthSample(scan.points, scan.source, True, camera_from_sensor)
        return DepthSample(scan.points, scan.source, False, self._lookup_frame(sensor_frame, scan.stamp_s))

    def _is_aligned_with_gimbal(self, frame_id: str) -> bool:
        """Test whether the gimbal's attitude alone orients the camera: on request, or if it has no other mount."""
        has_camera_mount = self._base_from_camera is not None
        if is_topic_enabled(self._config.gimbal_topic):
            return has_camera_mount or not find_mavros_gimbal_link(self._tf_buffer.get_parent_chain(frame_id))
        if has_camera_mount or not self._gimbal.has_attitude:
            return False
        return not any(self._tf_buffer.are_connected(parent, frame_id) for parent in (self._base_frame, self.map_frame))

    def _lookup_gimbal_camera(self, frame_id: str, stamp_s: float) -> Float64Array:
        """Return map_from_camera for a camera that points along the gimbal's x axis."""
        base_from_mount = np.eye(4)
        if self._base_from_camera is not None:
            base_from_mount[:, 3] = self._base_from_camera[:, 3]
        elif self._tf_buffer.are_connected(self._base_frame, frame_id):
            base_from_mount[:, 3] = self._tf_buffer.lookup_transform(self._base_frame, frame_id, stamp_s)[:, 3]
        map_from_gimbal = self._gimbal.lookup_pose(self._lookup_base(stamp_s) @ base_from_mount, stamp_s)
        return map_from_gimbal @ FRD_FROM_FLU @ BODY_FROM_OPTICAL

    def _lookup_through_gimbal(
        self, frame_id: str, gimbal_frame: str, mount_frame: str, stamp_s: float
    ) -> Float64Array:
        """Return the transform from `frame_id` to the map frame, with MAVROS's gimbal link relative to the horizon."""
        map_from_mount = self._lookup_frame(mount_frame, stamp_s)
        if self._gimbal.has_attitude:
            map_from_gimbal = self._gimbal.lookup_pose(map_from_mount, stamp_s)
            return map_from_gimbal @ self._tf_buffer.lookup_transform(gimbal_frame, frame_id, stamp_s)
        return compute_level_frame(map_from_mount) @ self._tf_buffer.lookup_transform(mount_frame, frame_id, stamp_s)

    def _fit_fix(self, fix: Fix) -> None:
        """Pair `fix` with the position of the first frame that has a pose: its own, the base's or the camera's."""
        for frame_id in (fix.frame_id, self._base_frame, self._camera_frame):
            if frame_id != self.map_frame:
                with suppress(LocalizationError):
                    self._georeference_estimator.add_fix(fix, self._lookup_frame(frame_id, fix.stamp_s)[:3, 3])
                    return
