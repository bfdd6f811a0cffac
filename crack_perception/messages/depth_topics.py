"""Selects depth images and point clouds by name. A driver offers the same data on several topics."""

import re
from collections.abc import Iterable
from itertools import takewhile
from operator import eq

_MAX_SENSOR_COUNT = 3
# The sensor's namespace, the name component that marks depth, and the rest. DepthAI names its depth `stereo`.
_DEPTH_IMAGE_PATTERN = re.compile(r"(?P<namespace>.*)/(?P<marker>[^/]*depth[^/]*|stereo)(?P<rest>/.*)?", re.IGNORECASE)
_OTHER_IMAGE_PATTERN = re.compile(r"[/_](ir|infra|colou?r|rgb|thermal|conf|amplitude|intensity|disparity|left|right)")
_DERIVED_CLOUD_PATTERN = re.compile(r"map|voxel|obstacle|clearing|marker|/hazards$")  # not a sensor's measurement
_TRANSPORT_SUFFIXES = ("/compressedDepth", "/compressed")  # in order of preference, after raw
_UNSUPPORTED_TRANSPORT_SUFFIXES = ("/zstd", "/theora", "/ffmpeg")


def remove_transport_suffix(topic: str) -> str:
    return next((topic.removesuffix(suffix) for suffix in _TRANSPORT_SUFFIXES if topic.endswith(suffix)), topic)


def is_depth_image_name(topic: str) -> bool:
    """Return whether the name marks a depth image, as opposed to another image of a depth camera."""
    return _get_image_sensor(topic) is not None


def select_depth_topics(image_topics: Iterable[str], cloud_topics: Iterable[str], camera_topic: str) -> list[str]:
    """Return one topic for each sensor, starting with the sensors that are nearest to the camera in the namespace."""
    topics_by_sensor: dict[str, str] = {}
    for topic in sorted(image_topics, key=_rank_image_topic):
        is_camera = remove_transport_suffix(topic) == remove_transport_suffix(camera_topic)
        if (sensor := _get_image_sensor(topic)) is not None and not is_camera:
            topics_by_sensor.setdefault(sensor, topic)
    depth_camera_prefixes = tuple(f"{sensor}/" for sensor in topics_by_sensor if sensor)
    for topic in sorted(cloud_topics):
        if not topic.startswith(depth_camera_prefixes) and not _DERIVED_CLOUD_PATTERN.search(topic):
            topics_by_sensor[topic] = topic

    def count_shared_components(topic: str) -> int:
        return sum(takewhile(bool, map(eq, topic.split("/"), camera_topic.split("/"))))

    return sorted(topics_by_sensor.values(), key=count_shared_components, reverse=True)[:_MAX_SENSOR_COUNT]


def _get_image_sensor(topic: str) -> str | None:
    """Return the namespace of the sensor whose depth image `topic` is, or None if it is no depth image."""
    match = _DEPTH_IMAGE_PATTERN.fullmatch(remove_transport_suffix(topic))
    if (
        topic.endswith(_UNSUPPORTED_TRANSPORT_SUFFIXES)
        or match is None
        or _OTHER_IMAGE_PATTERN.search(match["rest"] or "")
    ):
        return None
    is_sensor_name = match["rest"] and not match["marker"].startswith(("depth", "aligned_depth", "stereo"))
    return f"{match['namespace']}/{match['marker']}" if is_sensor_name else match["namespace"]


def _rank_image_topic(topic: str) -> tuple[int, bool, str]:
    """Prefer raw images, which need no encoder, and then images aligned to the camera, which need no transform."""
    suffix = topic.removeprefix(remove_transport_suffix(topic))
    is_aligned = "aligned" in topic or "registered" in topic
    return ("", *_TRANSPORT_SUFFIXES).index(suffix), not is_aligned, topic
