"""Assigns topics to roles (image, pose, depth and so on), for a bag and for a live ROS graph."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from crack_perception.errors import SettingError
from crack_perception.messages.depth_topics import remove_transport_suffix, select_depth_topics
from crack_perception.survey.config import TOPIC_DISABLED, SurveyConfig

COMPRESSED_SUFFIX = "/compressed"
TOPIC_AUTO = ""  # selects topics by their type
_IMAGE_MESSAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_CLOUD_MESSAGE_TYPE = "sensor_msgs/msg/PointCloud2"
_TF_MESSAGE_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
MESSAGE_TYPES_BY_ROLE = {
    "image": _IMAGE_MESSAGE_TYPES,
    "camera_info": ("sensor_msgs/msg/CameraInfo",),
    "pose": ("geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped", "nav_msgs/msg/Odometry"),
    "gps": ("sensor_msgs/msg/NavSatFix",),
    "range": ("sensor_msgs/msg/Range",),
    "depth": (*_IMAGE_MESSAGE_TYPES, _CLOUD_MESSAGE_TYPE),
    "depth_info": ("sensor_msgs/msg/CameraInfo",),
    "gimbal": ("mavros_msgs/msg/GimbalDeviceAttitudeStatus",),
    "tf": _TF_MESSAGE_TYPES,
    "tf_static": _TF_MESSAGE_TYPES,
}
_COMMANDED_POSE_PATTERN = re.compile("goal|initial|setpoint|target")


@dataclass(frozen=True)
class TopicMap:
    topics_by_role: dict[str, list[str]] = field(default_factory=dict)  # only the roles that were resolved
    errors: list[str] = field(default_factory=list)

    def list_routes(self) -> list[tuple[str, str]]:
        """Return each pair of a role and a topic. One topic may have several roles."""
        return [(role, topic) for role, topics in self.topics_by_role.items() for topic in topics]


def get_requested_topics(config: SurveyConfig, image_topic: str) -> dict[str, str]:
    """Return a topic name, TOPIC_AUTO or TOPIC_DISABLED for each sensor role, with defaults applied."""
    return {
        "pose": config.pose_topic or TOPIC_DISABLED,  # the default is tf
        "camera_info": config.camera_info_topic or get_camera_info_topic(image_topic),
        "gps": config.gps_topic or TOPIC_AUTO,
        "range": config.range_topic or TOPIC_AUTO,
        "gimbal": config.gimbal_topic or TOPIC_AUTO,
        "depth": config.depth_topic or TOPIC_AUTO,
        "depth_info": config.depth_info_topic or TOPIC_AUTO,  # follows "depth", on which it depends
    }


def resolve_topics(
    requested_topics: Mapping[str, str],
    topic_types: Mapping[str, str],
    image_topic: str = "",
    *,
    allow_missing: bool = False,
) -> TopicMap:
    """Select the topics of each role from `topic_types`, which maps topic names to message types.

    With `allow_missing`, a requested topic that does not exist is not an error: its publisher may start later.
    """
    topic_map = TopicMap()
    for role, requested_topic in requested_topics.items():
        if allow_missing and requested_topic != TOPIC_AUTO and requested_topic not in topic_types:
            continue
        try:
            if requested_topic == TOPIC_AUTO:
                topics = _discover_topics(role, topic_types, image_topic, topic_map.topics_by_role.get("depth", []))
            else:
                topics = [topic] if (topic := select_topic(role, requested_topic, topic_types)) else []
        except SettingError as error:
            topic_map.errors.append(str(error))
            continue
        if topics:
            topic_map.topics_by_role[role] = topics
    return topic_map


def select_topic(role: str, requested_topic: str, topic_types: Mapping[str, str]) -> str | None:
    """Return `requested_topic` as `topic_types` spells it, or for TOPIC_AUTO the only candidate, if there is one."""
    if requested_topic == TOPIC_DISABLED:
        return None
    candidates = find_candidate_topics(role, topic_types)
    if requested_topic == TOPIC_AUTO:
        return _select_only_candidate(role, candidates)
    for suffix in ("", "/compressedDepth" if role == "depth" else COMPRESSED_SUFFIX):
        for prefix in ("", "/"):
            if (topic := prefix + requested_topic + suffix) in candidates:
                return topic
    if message_type := topic_types.get(requested_topic):
        reason = f"has type {message_type}, not {' or '.join(MESSAGE_TYPES_BY_ROLE[role])}"
    else:
        reason = "was not found"
    raise SettingError(f"{role}_topic {requested_topic} {reason}; candidates: {', '.join(candidates) or 'none'}")


def find_candidate_topics(role: str, topic_types: Mapping[str, str]) -> list[str]:
    return sorted(topic for topic, message_type in topic_types.items() if message_type in MESSAGE_TYPES_BY_ROLE[role])


def get_camera_info_topic(image_topic: str) -> str:
    """Return the `camera_info` topic in the namespace of `image_topic`, as image_transport does."""
    namespace, _, _ = remove_transport_suffix(image_topic).rpartition("/")
    return f"{namespace}/camera_info"


def is_rectified_topic(image_topic: str) -> bool:
    """Return whether the base name follows image_proc's convention, such as `image_rect_color`."""
    _, _, base_name = remove_transport_suffix(image_topic).rpartition("/")
    return "rect" in base_name.split("_")


def _discover_topics(role: str, topic_types: Mapping[str, str], image_topic: str, depth_topics: list[str]) -> list[str]:
    """Return every rangefinder, one topic per depth sensor with its CameraInfo, or another role's only candidate."""
    candidates = find_candidate_topics(role, topic_types)
    if role == "range":
        return candidates
    if role == "depth":
        cloud_topics = {topic for topic in candidates if topic_types[topic] == _CLOUD_MESSAGE_TYPE}
        return select_depth_topics(set(candidates) - cloud_topics, cloud_topics, image_topic)
    if role == "depth_info":
        depth_image_topics = [topic for topic in depth_topics if topic_types[topic] != _CLOUD_MESSAGE_TYPE]
        return sorted(set(map(get_camera_info_topic, depth_image_topics)).intersection(candidates))
    return [topic] if (topic := _select_only_candidate(role, candidates)) else []


def _select_only_candidate(role: str, candidates: list[str]) -> str | None:
    if role == "image":
        candidates = _filter_camera_topics(candidates)
    elif role == "pose":
        candidates = [topic for topic in candidates if not _COMMANDED_POSE_PATTERN.search(topic)]
    if len(candidates) > 1:
        raise SettingError(f"{role}_topic is ambiguous; set it to one of: {', '.join(candidates)}")
    return candidates[0] if candidates else None


def _filter_camera_topics(topics: list[str]) -> list[str]:
    """Drop depth images and this package's outputs unless nothing else remains, then compressed duplicates."""
    camera_topics = [topic for topic in topics if "depth" not in topic.lower() and "/crack_detector/" not in topic]
    camera_topics = camera_topics or topics
    duplicates = {topic + COMPRESSED_SUFFIX for topic in camera_topics}
    return [topic for topic in camera_topics if topic not in duplicates]
