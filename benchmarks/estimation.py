"""Measure the CPU time that locating a 1080p frame takes, with each source of scale. The frames have no defects."""

import time
from typing import Literal, get_args
from unittest.mock import patch

import cv2
import numpy as np
import typer
from scipy.spatial.transform import Rotation

from benchmarks.surveys import NADIR, GroundTruthDetector, generate_pavement
from crack_perception.arrays import Float64Array, ImageU8
from crack_perception.geometry.camera import Camera
from crack_perception.geometry.transforms import Pose
from crack_perception.inference.engine import Detections
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.frame_header import FrameHeader, FrameReference
from crack_perception.survey.mapper import SurveyMapper
from crack_perception.survey.recorder import SurveyRecorder
from crack_perception.survey.tf_localizer import DepthScan, RangeReading, TfLocalizer

ScaleSource = Literal["parallax", "range", "depth"]
_CAMERA = Camera((1920, 1080), (1350, 1350), (959.5, 539.5))
_ALTITUDE_M, _SPEED_M_S, _LAG_S, _TEXEL_M = 2.4, 2.5, 0.1, 0.004
_POSE_RATE_HZ = 30
_NO_DETECTIONS = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), [])
_DEPTH_RAYS = _CAMERA.unproject(np.mgrid[0:1920:27, 0:1080:27].reshape(2, -1).T.astype(float))


def compute_pose(time_s: float) -> tuple[Float64Array, Rotation]:
    sway = Rotation.from_euler("yx", 3 * np.sin([1.3 * time_s, 1.9 * time_s]), degrees=True)
    return np.array([_SPEED_M_S * time_s, 0, _ALTITUDE_M]), sway * NADIR


def render_frame(texture: ImageU8, time_s: float) -> ImageU8:
    position, rotation = compute_pose(time_s)
    camera_from_texture = rotation.inv().as_matrix() @ np.column_stack([np.eye(3)[:, :2] * _TEXEL_M, -position])
    homography = _CAMERA.intrinsics @ camera_from_texture
    return np.asarray(cv2.warpPerspective(texture, homography, _CAMERA.size, borderMode=cv2.BORDER_WRAP))


class TimedSurvey:
    def __init__(self, source: ScaleSource) -> None:
        self.times_ms: list[tuple[float, float]] = []  # of each frame: before and after its detections are published
        self._source = source
        self._localizer = TfLocalizer(SurveyConfig())
        self._localizer.add_camera("camera", _CAMERA)
        self._localizer.add_transform("base_link", "camera", Pose(0, (0, 0, 0), NADIR.as_quat()), is_static=True)
        self.mapper = SurveyMapper(SurveyConfig(), GroundTruthDetector(), self._localizer)

    def add_pose(self, time_s: float) -> None:
        position, rotation = compute_pose(time_s)
        pose = Pose(time_s, position.tolist(), (rotation * NADIR.inv()).as_quat())
        self._localizer.add_transform("map", "base_link", pose, is_static=False)
        if self._source == "range":
            self._localizer.add_range(RangeReading(time_s, "beam", _ALTITUDE_M / -rotation.apply((0, 0, 1))[2]))

    def add_frame(self, image: ImageU8, stamp_s: float) -> None:
        if self._source == "depth":
            points = _DEPTH_RAYS * _ALTITUDE_M / -compute_pose(stamp_s - _LAG_S)[1].apply(_DEPTH_RAYS)[:, 2:]
            self._localizer.add_depth(DepthScan(stamp_s, "camera", points, "depth"))
        start_s = time.thread_time()
        self.mapper.add_frame(image, _NO_DETECTIONS, FrameHeader(stamp_s, "camera", FrameReference()), lambda _: None)
        publish_s = time.thread_time()
        self.mapper.update_estimates()
        self.times_ms.append((1000 * (publish_s - start_s), 1000 * (time.thread_time() - publish_s)))


@patch.object(SurveyRecorder, "add_view", lambda *_: [])
def main(duration_s: int = 40, rate_hz: int = 10) -> None:
    """Print the mean CPU time per frame, with the revision of the early frames but without tracking and coverage."""
    cv2.setNumThreads(1)
    texture = generate_pavement((1000, 2000), np.random.default_rng(0))
    surveys = {source: TimedSurvey(source) for source in get_args(ScaleSource)}
    for pose_index in range(-_POSE_RATE_HZ, duration_s * _POSE_RATE_HZ):
        time_s = pose_index / _POSE_RATE_HZ
        for survey in surveys.values():
            survey.add_pose(time_s)
        if pose_index >= 0 and pose_index % (_POSE_RATE_HZ // rate_hz) == 0:
            image = render_frame(texture, time_s - _LAG_S)
            for survey in surveys.values():
                survey.add_frame(image.copy(), time_s)
                if pose_index % _POSE_RATE_HZ == 0:
                    survey.mapper.save()

    print("| Source of scale | Before publishing, ms | After publishing, ms | Total, ms |\n|---|---|---|---|")
    for survey in surveys.values():
        before_ms, after_ms = np.mean(survey.times_ms, axis=0)
        source = survey.mapper.last_view.scale_source if survey.mapper.last_view else "none"
        print(f"| {source} | {before_ms:.1f} | {after_ms:.1f} | {before_ms + after_ms:.1f} |")


if __name__ == "__main__":
    typer.run(main)
