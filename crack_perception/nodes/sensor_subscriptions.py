"""Subscriptions to the localizer's inputs: tf or poses, calibration, GPS, depth, ranges and a gimbal."""

import logging
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks

from crack_perception.messages.sensor_router import SensorRouter
from crack_perception.messages.topics import (
    MESSAGE_TYPES_BY_ROLE,
    TOPIC_AUTO,
    get_camera_info_topic,
    get_requested_topics,
    resolve_topics,
)
from crack_perception.nodes.camera_subscription import get_offered_reliability
from crack_perception.nodes.latest_worker import LatestItemWorker
from crack_perception.nodes.message_types import get_message_class
from crack_perception.survey.config import TOPIC_DISABLED, SurveyConfig
from crack_perception.survey.tf_localizer import TfLocalizer

_log = logging.getLogger(__name__)

_QOS_PROFILES = {
    "best effort": QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT),  # matches any publisher
    "latched": QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL),
    "latest, best effort": QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT),
    "latest, reliable": QoSProfile(depth=1),
}
_SINGLE_TOPIC_ROLES = ("gps", "gimbal")


class _Route(NamedTuple):
    role: str
    topic: str
    qos_name: str


class SensorSubscriptions:
    """Subscribes to each topic once it has a publisher, which determines the message type and the QoS."""

    def __init__(self, node: Node, config: SurveyConfig, localizer: TfLocalizer, image_topic: str) -> None:
        self._node = node
        self._image_topic = image_topic
        self._router = SensorRouter(localizer, config, image_topic)
        requested_topics = {"tf": "/tf", "tf_static": "/tf_static", **get_requested_topics(config, image_topic)}
        self._requested_topics = {
            role: TOPIC_AUTO if topic == TOPIC_AUTO else node.resolve_topic_name(topic)
            for role, topic in requested_topics.items()
            if topic != TOPIC_DISABLED
        }
        self._subscriptions: dict[_Route, Subscription | None] = {}  # None if the message package is not installed
        self._depth_workers: dict[_Route, LatestItemWorker[Any]] = {}
        self.error: str | None = None  # from the last update

    @property
    def gps_topic(self) -> str:
        """The configured or discovered topic, or "" if there is none."""
        return self._requested_topics.get("gps", "")

    def list_topics(self, *roles: str) -> list[str]:
        """Return the subscribed topics of `roles`."""
        return sorted({route.topic for route in self._subscriptions if route.role in roles})

    def update_subscriptions(self) -> None:
        topic_types = self._get_topic_types()
        topic_map = resolve_topics(self._requested_topics, topic_types, self._image_topic, allow_missing=True)
        for role in topic_map.topics_by_role.keys() & _SINGLE_TOPIC_ROLES:
            [self._requested_topics[role]] = topic_map.topics_by_role[role]  # a discovered topic stays selected
        routes = [
            _Route(role, topic, qos_name)
            for role, topic in topic_map.list_routes()
            for qos_name in self._select_qos_names(role, topic)
        ]
        for route in self._depth_workers.keys() - routes:  # another topic or QoS has replaced it
            self._unsubscribe(route)
        for route in routes:
            if route not in self._subscriptions:
                self._subscribe(route, topic_types[route.topic])
        message_errors = [error for route in routes if (error := self._router.errors.get(route.topic))]
        self.error = "; ".join([*topic_map.errors, *message_errors]) or None

    def close(self) -> None:
        for route in list(self._subscriptions):
            self._unsubscribe(route)

    def _get_topic_types(self) -> dict[str, str]:
        """Return the published type of each requested topic, and of each candidate in the node's namespace.

        Discovery excludes other namespaces, which belong to other vehicles.
        """
        automatic_roles = [role for role, topic in self._requested_topics.items() if topic == TOPIC_AUTO]
        candidate_types = {message_type for role in automatic_roles for message_type in MESSAGE_TYPES_BY_ROLE[role]}
        prefix = self._node.get_namespace().rstrip("/") + "/"
        topics = {
            topic
            for topic, message_types in self._node.get_topic_names_and_types()
            if topic.startswith(prefix) and candidate_types.intersection(message_types)
        }
        topics -= self._router.non_depth_topics
        topics |= set(self._requested_topics.values()) - {TOPIC_AUTO}
        if (depth_topic := self._requested_topics.get("depth")) and "depth_info" in automatic_roles:
            topics.add(get_camera_info_topic(depth_topic))  # it may be in another namespace
        return {
            topic: publishers[0].topic_type
            for topic in topics
            if (publishers := self._node.get_publishers_info_by_topic(topic))
        }

    def _select_qos_names(self, role: str, topic: str) -> set[str]:
        publishers = self._node.get_publishers_info_by_topic(topic)
        if role == "depth":  # as for the camera, a best-effort subscription loses most large messages
            is_reliable = get_offered_reliability(publishers) == ReliabilityPolicy.RELIABLE
            return {"latest, reliable" if is_reliable else "latest, best effort"}
        return {"latched" if _is_latched(publisher.qos_profile) else "best effort" for publisher in publishers}

    def _subscribe(self, route: _Route, message_type: str) -> None:
        try:
            message_class = get_message_class(message_type)
        except (ImportError, AttributeError):
            _log.warning("%s is not used: %s is not installed", route.topic, message_type)
            self._subscriptions[route] = None
            return
        handler = self._router.make_handler(route.role, route.topic)
        worker = None
        if route.role == "depth":  # decoding on the executor's thread would delay the camera's callback
            worker = self._depth_workers[route] = LatestItemWorker(handler)
        self._subscriptions[route] = self._node.create_subscription(
            message_class,
            route.topic,
            worker.submit if worker else handler,
            _QOS_PROFILES[route.qos_name],
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )
        self._node.get_logger().info(f"Subscribed to {route.topic} for {route.role}")

    def _unsubscribe(self, route: _Route) -> None:
        if subscription := self._subscriptions.pop(route):
            self._node.destroy_subscription(subscription)
        if worker := self._depth_workers.pop(route, None):
            worker.stop()


def _is_latched(qos: QoSProfile) -> bool:
    return bool(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL and qos.reliability == ReliabilityPolicy.RELIABLE)
