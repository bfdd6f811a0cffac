"""Writes detections to an MCAP bag with embedded message definitions, so Foxglove opens it without ROS."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from crack_perception.inference.detector import Detections
from crack_perception.messages.detections import to_detection_array
from crack_perception.survey.frame_header import FrameHeader

_TOPIC = "/crack_detector/detections"
_MESSAGE_TYPE = "vision_msgs/msg/Detection2DArray"
# The definitions of vision_msgs 4, which rosbags does not include.
_VISION_MSGS_FIELDS = {
    "Point2D": "float64 x; float64 y",
    "Pose2D": "Point2D position; float64 theta",
    "BoundingBox2D": "Pose2D center; float64 size_x; float64 size_y",
    "ObjectHypothesis": "string class_id; float64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis; geometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header; ObjectHypothesisWithPose[] results; BoundingBox2D bbox; string id",
    "Detection2DArray": "std_msgs/Header header; Detection2D[] detections",
}


class DetectionBagWriter:
    def __init__(self, directory: Path) -> None:
        self._typestore = get_typestore(Stores.ROS2_JAZZY)
        for name, fields in _VISION_MSGS_FIELDS.items():
            self._typestore.register(get_types_from_msg(fields.replace("; ", "\n"), f"vision_msgs/msg/{name}"))
        self._writer = Writer(directory, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._connection = self._writer.add_connection(_TOPIC, _MESSAGE_TYPE, typestore=self._typestore)

    def write_detections(
        self, log_time_ns: int, frame_header: FrameHeader, detections: Detections, defect_ids: Sequence[str]
    ) -> None:
        header = self._create_message("std_msgs/msg/Header")
        header.frame_id = frame_header.frame_id
        header.stamp.sec, header.stamp.nanosec = divmod(frame_header.reference.stamp_ns, 10**9)
        message = to_detection_array(self._create_message, detections, header, defect_ids)
        self._writer.write(self._connection, log_time_ns, self._typestore.serialize_cdr(message, _MESSAGE_TYPE))

    def close(self) -> None:
        self._writer.close()

    def _create_message(self, message_type: str) -> Any:
        """Create a message with ROS's default values, which rosbags' classes do not provide."""
        _, fields = self._typestore.fielddefs[message_type]
        values = [self._create_default_value(node_type, details) for _, (node_type, details) in fields]
        message: Any = self._typestore.types[message_type](*values)
        if message_type == "geometry_msgs/msg/Quaternion":
            message.w = 1.0
        return message

    def _create_default_value(self, node_type: Nodetype, details: Any) -> Any:
        if node_type == Nodetype.BASE:
            base_type, _ = details
            return "" if base_type == "string" else 0
        if node_type == Nodetype.NAME:
            return self._create_message(details)
        if node_type == Nodetype.SEQUENCE:
            return []
        _, array_length = details
        return np.zeros(array_length)
