"""The survey's settings. The node's parameters and replay's settings are generated from them."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from crack_perception.errors import SettingError
from crack_perception.models.defect_classes import DefectClass
from crack_perception.settings import Settings

TOPIC_DISABLED = "none"  # as the value of a topic parameter

Vector3: TypeAlias = tuple[float, float, float]
XyzRpy: TypeAlias = tuple[float, float, float, float, float, float]
SeverityLimits: TypeAlias = dict[str, tuple[float, float]]  # by class name: where medium and high start
FrameId = Annotated[str, Field(min_length=1), AfterValidator(lambda frame_id: frame_id.lstrip("/"))]


def _validate_direction(vector: Vector3) -> Vector3:
    if not any(vector):
        raise ValueError(f"must be a nonzero vector, got {list(vector)}")
    return vector


def _validate_severity_limits(limits: SeverityLimits) -> SeverityLimits:
    for class_name, (medium, high) in limits.items():
        if not 0 < medium <= high:
            raise ValueError(f"{class_name} must be [medium, high] with 0 < medium <= high, got {[medium, high]}")
    return limits


class SurveyConfig(Settings):
    camera_info_topic: str = Field(
        default="", description="The CameraInfo topic; empty uses camera_info in the image topic's namespace."
    )
    pose_topic: str = Field(default="", description="The vehicle's PoseStamped or Odometry topic; empty uses tf.")
    gps_topic: str = Field(default="", description="The NavSatFix topic that georeferences the map.")
    range_topic: str = Field(default="", description="A Range topic that measures the surface; empty finds one.")
    depth_topic: str = Field(default="", description="A depth image or PointCloud2 topic; empty finds one.")
    depth_info_topic: str = Field(default="", description="The depth image's CameraInfo topic; empty finds it.")
    gimbal_topic: str = Field(default="", description="The MAVROS gimbal attitude topic; empty finds one.")
    rectified: bool | None = Field(
        default=None, description="Whether the images are rectified; unset decides by the image topic's name."
    )
    time_offset_s: float | None = Field(
        default=None, ge=-5, le=5, description="How late the image stamps are on the poses' clock; unset estimates it."
    )
    map_frame: FrameId = Field(default="map", description="The fixed frame in which defects are located.")
    base_frame: FrameId = Field(default="base_link", description="The vehicle's frame.")
    camera_mount: XyzRpy | None = Field(
        default=None, description="The camera's pose in base_frame: x, y, z in metres; roll, pitch, yaw in degrees."
    )
    range_mount: XyzRpy = Field(
        default=(0, 0, 0, 0, 90, 0), description="The rangefinder's pose in base_frame, used if tf does not have it."
    )
    surface_point: Vector3 | None = Field(
        default=None, description="A point on the inspected plane, in map_frame; unset measures the surface."
    )
    surface_normal: Annotated[Vector3, AfterValidator(_validate_direction)] | None = Field(
        default=None, description="The normal, to the camera's side, of the plane through surface_point or a range."
    )
    max_pose_gap_s: PositiveFloat = Field(default=0.5, description="The longest gap to interpolate a pose across.")
    min_ray_angle_deg: float = Field(
        default=12.0, ge=1, le=89, description="Rays that meet the surface at a smaller angle are dropped."
    )
    min_distance_m: PositiveFloat = Field(
        default=0.2, description="Frames taken closer to the surface, as after landing, are not located."
    )
    max_drift_m: NonNegativeFloat = Field(default=0.5, description="The maximum pose drift between passes.")
    min_views: PositiveInt = Field(default=3, description="The number of frames that must show a defect.")
    severity_limits: Annotated[SeverityLimits, AfterValidator(_validate_severity_limits)] = Field(
        default={}, description="The values at which medium and high severity start, by class."
    )
    road_bearing_deg: float | None = Field(
        default=None, description="The road's bearing, clockwise from north; unset uses the direction of travel."
    )
    hazard_width_mm: PositiveFloat = Field(
        default=75.0, description="The width from which a stretch of a high-severity crack is an obstacle."
    )
    hazard_range_m: float = Field(
        default=25.0, gt=0, le=200, description="The radius around the vehicle in which defects are published."
    )
    hazard_cell_m: float = Field(default=0.1, ge=0.02, description="The resolution of the cost grid.")

    def check_classes(self, defect_classes: Mapping[str, DefectClass]) -> None:
        """Raise SettingError if `severity_limits` names a class that the model lacks or that is never graded."""
        for name in self.severity_limits:
            if name not in defect_classes:
                raise SettingError(f"severity_limits names '{name}', but the model's classes are {[*defect_classes]}")
            if defect_classes[name].severity is None:
                raise SettingError(f"severity_limits names '{name}', but that class is never graded")


def is_topic_enabled(topic: str) -> bool:
    return topic not in ("", TOPIC_DISABLED)


def merge_parameters(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge parameter sets; later ones override. As in ROS, `severity_limits.crack` is a key of `severity_limits`."""
    parameters: dict[str, Any] = {}
    for layer in layers:
        for dotted_name, value in layer.items():
            name, _, key = str(dotted_name).partition(".")
            new_value = {key: value} if key else value
            if isinstance(new_value, dict) and isinstance(parameters.get(name), dict):
                new_value = parameters[name] | new_value
            parameters[name] = new_value
    return parameters
