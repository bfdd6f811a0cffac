"""Converts detections to vision_msgs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from crack_perception.inference.detector import Detections

# Creates a default message from a type name such as "vision_msgs/msg/Detection2D", with rclpy or with rosbags.
MessageFactory: TypeAlias = Callable[[str], Any]


def make_hypothesis(create_message: MessageFactory, label: str, score: float) -> Any:
    result = create_message("vision_msgs/msg/ObjectHypothesisWithPose")
    result.hypothesis.class_id = label
    result.hypothesis.score = score
    return result


def to_detection_array(
    create_message: MessageFactory, detections: Detections, header: Any, defect_ids: Sequence[str] = ()
) -> Any:
    """Build a Detection2DArray. `defect_ids` has one entry for each box, or is empty."""
    message = create_message("vision_msgs/msg/Detection2DArray")
    message.header = header
    for index, (x0, y0, x1, y1) in enumerate(detections.boxes.tolist()):
        detection = create_message("vision_msgs/msg/Detection2D")
        detection.header = header
        detection.id = defect_ids[index] if defect_ids else ""
        detection.results = [make_hypothesis(create_message, detections.labels[index], float(detections.scores[index]))]
        detection.bbox.center.position.x, detection.bbox.center.position.y = (x0 + x1) / 2, (y0 + y1) / 2
        detection.bbox.size_x, detection.bbox.size_y = x1 - x0, y1 - y0
        message.detections.append(detection)
    return message
