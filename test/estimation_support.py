"""One rendered flight, surveyed with poses and sensors that each test reports in its own way."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from survey_support import (
    ALTITUDE_M,
    CAMERA,
    CAMERA_FRAME,
    NADIR,
    SimulatedSurvey,
    SyntheticGround,
    make_crack_points,
)

from crack_perception.geometry.transforms import Pose
from crack_perception.survey.tf_localizer import DepthScan, RangeReading

FRAME_TIMES_S = np.arange(55) / 10
CRACK_CENTERS_M = np.array([(0.2, 0, 0), (4.5, 0, 0)])  # the first is only in the earliest frames
CRACK_WIDTH_MM = 20
_POSE_INTERVAL_S = 0.04
_DEPTH_RAYS = CAMERA.grid_rays.reshape(-1, 3)


@cache
def make_ground():
    lines = (make_crack_points((x_m, -0.5), (x_m, 0.5)) for x_m in CRACK_CENTERS_M[:, 0])
    return SyntheticGround(*((points, CRACK_WIDTH_MM / 1000) for points in lines))


def compute_attitude_oscillation(time_s, amplitude_deg=3):
    return Rotation.from_euler("yx", amplitude_deg * np.sin([1.7 * time_s, 2.3 * time_s]), degrees=True)


def compute_true_pose(time_s, is_stabilized=False):
    """Return the camera's position and rotation above the ground z = 0."""
    rotation = NADIR if is_stabilized else compute_attitude_oscillation(time_s) * NADIR
    return np.array([1.1 * time_s, 0, ALTITUDE_M]), rotation


@cache
def render_flight(is_stabilized):
    return [make_ground().render_frame(*compute_true_pose(time_s, is_stabilized)) for time_s in FRAME_TIMES_S]


@dataclass
class ReportedFlight:
    """How the flight is reported. `map_rotation` and `map_offset_m` place the ground in the map."""

    map_rotation: Rotation = field(default_factory=Rotation.identity)
    map_offset_m: tuple = (0, 0, 0)
    lag_s: float = 0.0
    mount_error: Rotation = field(default_factory=Rotation.identity)  # applied to the optical frame
    is_stabilized: bool = False
    false_oscillation_deg: float = 0.0  # in the poses only
    pose_noise: float = 0.0  # 1 is 1 cm and 0.2 degrees
    sensor: str = ""  # "depth" or "range"
    sensor_scale: float = 1.0  # of its readings
    start_s: float = 0.0
    freeze_time_s: float = np.inf  # after which the poses are constant

    def to_map(self, points):
        return self.map_rotation.apply(points) + self.map_offset_m

    def fly(self, survey=None, frames=None, **settings):
        """Survey the flight, save it as final and return the `SimulatedSurvey`."""
        survey = survey or SimulatedSurvey(**{"surface_point": None, **settings})
        rng = np.random.default_rng(0)
        beam = Rotation.from_euler("y", -90, degrees=True)  # x along the optical axis
        survey.localizer.add_transform(CAMERA_FRAME, "base_link", Pose(0, (0, 0, 0), (0, 0, 0, 1)), is_static=True)
        survey.localizer.add_transform("base_link", "beam", Pose(0, (0, 0, 0), beam.as_quat()), is_static=True)
        pose_time_s = -1.1
        for time_s, frame in zip(FRAME_TIMES_S, frames or render_flight(self.is_stabilized), strict=False):
            while pose_time_s < time_s + max(0, self.lag_s) + _POSE_INTERVAL_S:
                pose_time_s += _POSE_INTERVAL_S
                self._report_pose(survey, pose_time_s, rng)
            self._report_sensor(survey, time_s)
            survey.add_frame(self.start_s + time_s + self.lag_s, *frame)
        survey.mapper.save(is_final=True)
        return survey

    def assert_cracks_are_measured(self, defects, scale_source, tolerance_m=0.05):
        defects = sorted(defects, key=lambda defect: defect.first_seen_s)
        centers_m = [np.reshape(defect.geometry.bounds, (2, 2)).mean(axis=0) for defect in defects]
        assert np.array(centers_m) == pytest.approx(self.to_map(CRACK_CENTERS_M)[:, :2], abs=tolerance_m)
        for defect, center_m in zip(defects, self.to_map(CRACK_CENTERS_M), strict=True):
            assert defect.plane.compute_distance_m(center_m) == pytest.approx(0, abs=tolerance_m)
            assert (defect.width_mm, defect.scale_source) == (pytest.approx(CRACK_WIDTH_MM, rel=0.15), scale_source)

    def _report_pose(self, survey, time_s, rng):
        position, rotation = compute_true_pose(min(time_s, self.freeze_time_s), self.is_stabilized)
        rotation = compute_attitude_oscillation(time_s, self.false_oscillation_deg) * rotation
        position = self.to_map(position) + rng.normal(0, 0.01 * self.pose_noise, 3)
        noise = Rotation.from_rotvec(rng.normal(0, 0.2 * self.pose_noise, 3), degrees=True)
        survey.add_pose(self.start_s + time_s, position, self.map_rotation * rotation * self.mount_error * noise)

    def _report_sensor(self, survey, time_s):
        position, rotation = compute_true_pose(time_s, self.is_stabilized)
        if self.sensor == "depth":
            points = self.sensor_scale * _DEPTH_RAYS * position[2] / -rotation.apply(_DEPTH_RAYS)[:, 2:]
            survey.localizer.add_depth(DepthScan(self.start_s + time_s + self.lag_s, CAMERA_FRAME, points, "depth"))
        if self.sensor == "range":
            range_m = self.sensor_scale * position[2] / -rotation.apply((0, 0, 1))[2]
            survey.localizer.add_range(RangeReading(self.start_s + time_s, "beam", range_m))
