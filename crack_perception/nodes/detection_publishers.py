"""The detector node's per-frame output topics."""

from collections.abc import Sequence

from rclpy.lifecycle import LifecycleNode
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, LabelInfo, VisionClass

from crack_perception.arrays import ImageU8
from crack_perception.imaging.drawing import draw_detections
from crack_perception.inference.detector import Detections, Detector
from crack_perception.messages.detections import to_detection_array
from crack_perception.messages.images import fill_image
from crack_perception.nodes.message_types import create_message

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class DetectionPublishers:
    def __init__(self, node: LifecycleNode, detector: Detector) -> None:
        self._node = node
        self._class_names = detector.classes
        self._detections_publisher = node.create_lifecycle_publisher(Detection2DArray, "~/detections", 10)
        self._label_info_publisher = node.create_lifecycle_publisher(LabelInfo, "~/label_info", LATCHED_QOS)
        availability = {
            "annotated": True,
            "mask": detector.abilities.mask,
            "restored": detector.abilities.restored_image,
        }
        self._image_publishers = {
            name: node.create_lifecycle_publisher(Image, f"~/{name}", 1)
            for name, is_available in availability.items()
            if is_available
        }
        self._published_threshold: float | None = None

    def get_subscribed_image_outputs(self) -> set[str]:
        """Return those of "annotated", "mask" and "restored" that have a subscriber."""
        return {name for name, publisher in self._image_publishers.items() if publisher.get_subscription_count()}

    def publish_label_info(self, threshold: float) -> None:
        """Publish the latched class list, unless it was already published with this `threshold`."""
        if threshold == self._published_threshold:
            return
        header = Header(stamp=self._node.get_clock().now().to_msg())
        class_map = [VisionClass(class_id=index, class_name=name) for index, name in enumerate(self._class_names)]
        self._label_info_publisher.publish(LabelInfo(header=header, class_map=class_map, threshold=threshold))
        self._published_threshold = threshold

    def publish_detections(self, detections: Detections, header: Header, defect_ids: Sequence[str]) -> None:
        self._detections_publisher.publish(to_detection_array(create_message, detections, header, defect_ids))

    def publish_images(self, output_names: set[str], image: ImageU8, detections: Detections, header: Header) -> None:
        annotated_image = draw_detections(image, detections) if "annotated" in output_names else None
        output_images = {"mask": detections.mask, "restored": detections.restored, "annotated": annotated_image}
        for name, output_image in output_images.items():
            if name in output_names and output_image is not None:
                self._image_publishers[name].publish(fill_image(Image(header=header), output_image))

    def close(self) -> None:
        for publisher in (self._detections_publisher, self._label_info_publisher, *self._image_publishers.values()):
            self._node.destroy_lifecycle_publisher(publisher)
