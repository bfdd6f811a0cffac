"""An image subscription whose reliability matches that of its publishers."""

from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from sensor_msgs.msg import CompressedImage, Image

from crack_perception.messages.topics import COMPRESSED_SUFFIX

_QUEUE_DEPTH = 5  # above 1, so that stale frames are dropped by the node, which counts them, and not by DDS


def resolve_camera_topic(node: Node, name: str, is_compressed: bool) -> str:
    """Expand and remap `name`. As in image_transport, remapping `image` also remaps `image/compressed`."""
    base_topic: str = node.resolve_topic_name(name)
    if not is_compressed or base_topic.endswith(COMPRESSED_SUFFIX):
        return base_topic
    compressed_topic: str = node.resolve_topic_name(name + COMPRESSED_SUFFIX)
    is_remapped = compressed_topic != node.resolve_topic_name(name + COMPRESSED_SUFFIX, only_expand=True)
    return compressed_topic if is_remapped else base_topic + COMPRESSED_SUFFIX


def get_offered_reliability(publishers: Sequence[Any]) -> ReliabilityPolicy | None:
    """Return the strictest reliability that all `publishers` offer, or None if there is no publisher."""
    policies = {publisher.qos_profile.reliability for publisher in publishers}
    if not policies:
        return None
    return ReliabilityPolicy.RELIABLE if policies == {ReliabilityPolicy.RELIABLE} else ReliabilityPolicy.BEST_EFFORT


class CameraSubscription:
    """Subscribes reliably if every publisher is reliable, and otherwise best effort.

    A best-effort subscription loses most large frames, and a reliable one does not match a best-effort publisher.
    """

    def __init__(
        self, node: Node, topic: str, is_compressed: bool, on_image: Callable[[Image | CompressedImage], None]
    ) -> None:
        self._node = node
        self._topic = topic
        self._on_image = on_image
        self._message_class = CompressedImage if is_compressed else Image
        self._subscription = self._subscribe(self._get_offered_reliability() or ReliabilityPolicy.RELIABLE)

    def match_publisher_qos(self) -> None:
        """Resubscribe if the publishers' reliability has changed."""
        reliability = self._get_offered_reliability()
        if reliability is not None and reliability != self._subscription.qos_profile.reliability:
            self.close()
            self._subscription = self._subscribe(reliability)
            self._node.get_logger().info(f"Resubscribed to {self._topic} with reliability {reliability.name.lower()}")

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _get_offered_reliability(self) -> ReliabilityPolicy | None:
        return get_offered_reliability(self._node.get_publishers_info_by_topic(self._topic))

    def _subscribe(self, reliability: ReliabilityPolicy) -> Subscription:
        return self._node.create_subscription(
            self._message_class,
            self._topic,
            self._on_image,
            QoSProfile(depth=_QUEUE_DEPTH, reliability=reliability),
            # The default callback warns of incompatible QoS, which match_publisher_qos corrects.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )
