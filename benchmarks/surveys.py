"""Renders a camera's view of a textured plane, and surveys such frames with default settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from crack_perception.arrays import Float64Array, ImageU8
from crack_perception.geometry.camera import Camera
from crack_perception.geometry.transforms import Pose
from crack_perception.inference.engine import Detections
from crack_perception.models.defect_classes import DefectClass, resolve_defect_class
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.frame_header import FrameHeader, FrameReference
from crack_perception.survey.mapper import DetectorDescription, SurveyMapper
from crack_perception.survey.records import Defect
from crack_perception.survey.store import SurveyStore
from crack_perception.survey.tf_localizer import TfLocalizer

IMAGE_SIZE, FOCAL_PX, FRAME_RATE_HZ = (1280, 720), 900.0, 10
NADIR = Rotation.from_matrix([[0, -1, 0], [-1, 0, 0], [0, 0, -1]])  # the image's top is the map's x axis
SURFACE_INTENSITY = 150
_CAMERA = Camera(IMAGE_SIZE, (FOCAL_PX, FOCAL_PX), ((IMAGE_SIZE[0] - 1) / 2, (IMAGE_SIZE[1] - 1) / 2))
_INTRINSICS = np.column_stack([np.eye(3)[:, :2] * FOCAL_PX, [*_CAMERA.principal_point_px, 1]])
_JPEG_QUALITY = 90
_ROAD_CLASS_NAMES = ("longitudinal", "transverse", "alligator", "pothole")


@dataclass
class GroundTruthDetector:
    """Describes detections that a benchmark makes without a model."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    defect_classes: Mapping[str, DefectClass] = field(
        default_factory=lambda: {name: resolve_defect_class(name) for name in _ROAD_CLASS_NAMES}
    )


class SimulatedSurvey:
    def __init__(self, detector: DetectorDescription, store: SurveyStore | None = None) -> None:
        self._localizer = TfLocalizer(SurveyConfig())
        self._localizer.add_camera("camera", _CAMERA)
        self.mapper = SurveyMapper(SurveyConfig(), detector, self._localizer, store)

    def add_pose(self, stamp_s: float, position: Float64Array, rotation: Rotation) -> None:
        pose = Pose(stamp_s, position.tolist(), rotation.as_quat())
        self._localizer.add_transform("map", "camera", pose, is_static=False)

    def add_frame(self, stamp_s: float, image: ImageU8, detections: Detections) -> None:
        header = FrameHeader(stamp_s, "camera", FrameReference(stamp_ns=round(stamp_s * 1e9)))
        self.mapper.add_frame(image, detections, header, lambda _: None)

    def finish_survey(self) -> list[Defect]:
        self.mapper.save(is_final=True)
        return list(self.mapper.defects.values())


def generate_pavement(shape: tuple[int, int], rng: Generator) -> ImageU8:
    """Return a BGR texture with fine aggregate and coarser mottling."""
    noise = rng.standard_normal((2, *shape), np.float32)
    texture = 14 * cv2.GaussianBlur(noise[0], (0, 0), 0.8) + 40 * cv2.GaussianBlur(noise[1], (0, 0), 4)
    return np.asarray(cv2.cvtColor((SURFACE_INTENSITY + texture).astype(np.uint8), cv2.COLOR_GRAY2BGR))


def render_view(
    texture: ImageU8, map_from_texture: Float64Array, position: Float64Array, rotation: Rotation, border_value: int
) -> ImageU8:
    """Render `texture`, whose homogeneous pixel coordinates the (3, 3) `map_from_texture` converts to map points."""
    camera_from_texture = rotation.inv().as_matrix() @ (map_from_texture - np.outer(position, [0, 0, 1]))
    homography = _INTRINSICS @ camera_from_texture
    return np.asarray(cv2.warpPerspective(texture, homography, IMAGE_SIZE, borderValue=(border_value,) * 3))


def compress_image(image: ImageU8) -> ImageU8:
    """Return `image` with the artifacts of JPEG compression."""
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def detect_components(mask: ImageU8, label: str, min_size_px: int = 30) -> Detections:
    """Return a detection of the class `label` for each connected component of `mask`."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats(mask)
    boxes = [(x, y, x + w, y + h) for x, y, w, h, _ in statistics[1:] if max(w, h) >= min_size_px]
    scores = np.full(len(boxes), 0.8, np.float32)
    return Detections(np.array(boxes, np.float32).reshape(-1, 4), scores, [label] * len(boxes), mask)
