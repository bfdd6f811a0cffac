"""Reads std_msgs/Header, from rclpy or rosbags messages."""

from typing import Any

from crack_perception.survey.frame_header import FrameHeader, FrameReference


def get_stamp_s(header: Any) -> float:
    return float(header.stamp.sec + header.stamp.nanosec / 1e9)


def get_stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def get_frame_id(header: Any) -> str:
    """Return `frame_id` without the leading slash of ROS 1 names, as tf2 does."""
    return str(header.frame_id).lstrip("/")


def to_frame_header(header: Any, topic: str, bag_path: str = "", frame_index: int | None = None) -> FrameHeader:
    """Convert the header of an image on `topic`. `bag_path` and `frame_index` apply only to recorded images."""
    reference = FrameReference(source=bag_path, topic=topic, stamp_ns=get_stamp_ns(header), index=frame_index)
    return FrameHeader(stamp_s=get_stamp_s(header), frame_id=get_frame_id(header), reference=reference)
