"""A bag as a frame source."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from crack_perception.errors import BagError, SettingError
from crack_perception.messages.depth_images import DEPTH_ENCODINGS, get_encoding, has_depth_samples
from crack_perception.messages.depth_topics import is_depth_image_name
from crack_perception.messages.headers import get_frame_id, to_frame_header
from crack_perception.messages.images import decode_image_message
from crack_perception.messages.sensor_router import SensorRouter
from crack_perception.messages.sensors import add_transforms
from crack_perception.messages.topics import (
    TOPIC_AUTO,
    find_candidate_topics,
    get_camera_info_topic,
    get_requested_topics,
    resolve_topics,
    select_topic,
)
from crack_perception.sources.bag.reader import BagMessage, BagReader
from crack_perception.sources.frame import Frame, LocalizerUpdate
from crack_perception.survey.config import TOPIC_DISABLED, SurveyConfig
from crack_perception.survey.tf_localizer import TfLocalizer

_MAX_SCANNED_TF_MESSAGES = 5000
_MAX_MESSAGES_PER_UPDATE = 200  # bounds memory while the bag has sensor messages but no images
_MAX_DEPTH_MESSAGES_PER_UPDATE = 8
_STATIC_ROLES = ("tf_static", "camera_info", "depth_info")


class BagSource:
    """The frames of one camera in an open bag, localized by the bag's sensor topics."""

    def __init__(self, bag: BagReader, config: SurveyConfig, image_topic: str = TOPIC_AUTO) -> None:
        self._bag = bag
        self._topic_types = {name: topic.message_type for name, topic in bag.topics.items()}
        self._first_images = {
            topic: message
            for topic in find_candidate_topics("image", self._topic_types)
            if (message := self._read_first_message(topic))
        }
        self.image_topic = self._select_image_topic(image_topic)
        self.frame_count = bag.topics[self.image_topic].message_count

        tf_topics = find_candidate_topics("tf", self._topic_types)
        requested_topics = self._get_requested_topics(config, tf_topics)
        topic_map = resolve_topics(requested_topics, self._get_sensor_topic_types(config), self.image_topic)
        if topic_map.errors:
            raise SettingError("\n".join(topic_map.errors))
        self.has_calibration = "camera_info" in topic_map.topics_by_role
        self._depth_topics = topic_map.topics_by_role.get("depth", [])

        # Depth, range and gimbal topics keep the user's values, because naming one changes its precedence.
        selected_topics = {
            f"{role}_topic": topic for role, topic in topic_map.list_routes() if role in ("pose", "camera_info", "gps")
        }
        self.config = config.model_copy(update=selected_topics)
        self.localizer = TfLocalizer(self.config)

        router = SensorRouter(self.localizer, config, self.image_topic)
        routes = [("tf_static" if topic.endswith("tf_static") else "tf", topic) for topic in tf_topics]
        routes += topic_map.list_routes()
        self.sensor_topics = list(dict.fromkeys(topic for _, topic in routes))
        self._static_topics = list(dict.fromkeys(topic for role, topic in routes if role in _STATIC_ROLES))
        self._handlers: dict[str, list[Callable[[Any], None]]] = defaultdict(list)  # by topic
        for role, topic in routes:
            self._handlers[topic].append(router.make_handler(role, topic))

    def read_frames(self) -> Iterator[Frame | LocalizerUpdate]:
        yield partial(self._update_localizer, self._read_static_messages())
        bag_path = str(self._bag.path.resolve())
        sensor_messages: list[BagMessage] = []
        frame_index = 0
        for entry in self._bag.read_messages([self.image_topic, *self.sensor_topics]):
            if entry.topic == self.image_topic:
                yield Frame(
                    header=to_frame_header(entry.message.header, self.image_topic, bag_path, frame_index),
                    decode_image=partial(decode_image_message, entry.message),
                    log_time_ns=entry.log_time_ns,
                    update_localizer=partial(self._update_localizer, sensor_messages),
                )
                sensor_messages = []
                frame_index += 1
                continue
            sensor_messages.append(entry)
            if self._is_update_full(sensor_messages):
                yield partial(self._update_localizer, sensor_messages)
                sensor_messages = []
        yield partial(self._update_localizer, sensor_messages)

    def _read_static_messages(self) -> list[BagMessage]:
        """Return the first message of each static topic, which applies to all frames however late it was logged."""
        return [entry for topic in self._static_topics for entry in islice(self._bag.read_messages([topic]), 1)]

    def _is_update_full(self, entries: Sequence[BagMessage]) -> bool:
        if entries[-1].topic in self._depth_topics:
            depth_count = sum(entry.topic in self._depth_topics for entry in entries)
            if depth_count >= _MAX_DEPTH_MESSAGES_PER_UPDATE:
                return True
        return len(entries) >= _MAX_MESSAGES_PER_UPDATE

    def _update_localizer(self, entries: Sequence[BagMessage]) -> None:
        for entry in entries:
            for handle_message in self._handlers[entry.topic]:
                handle_message(entry.message)

    def _select_image_topic(self, requested_topic: str) -> str:
        topic_types = self._topic_types
        if requested_topic == TOPIC_AUTO:
            topic_types = {topic: type_name for topic, type_name in topic_types.items() if not self._has_depth(topic)}
        image_topic = select_topic("image", requested_topic, topic_types)
        if image_topic is None:
            topics = ", ".join(self._topic_types) or "none"
            raise BagError(f"{self._bag.path} has no camera image topic; its topics: {topics}")
        return image_topic

    def _has_depth(self, topic: str) -> bool:
        """Return whether `topic` has depth images. mono16 is also a camera's encoding, so there the name decides."""
        message = self._first_images.get(topic)
        if message is None or not has_depth_samples(message):
            return False
        return get_encoding(message) in DEPTH_ENCODINGS or is_depth_image_name(topic)

    def _get_sensor_topic_types(self, config: SurveyConfig) -> dict[str, str]:
        """Return the topic types, without images that hold no depth unless `depth_topic` may name one of them."""
        excluded_topics = (
            [] if config.depth_topic else [topic for topic in self._first_images if not self._has_depth(topic)]
        )
        return {topic: type_name for topic, type_name in self._topic_types.items() if topic not in excluded_topics}

    def _get_requested_topics(self, config: SurveyConfig, tf_topics: list[str]) -> dict[str, str]:
        """Add the two fallbacks that require a complete recording to the defaults shared with the node."""
        requested_topics = get_requested_topics(config, self.image_topic)
        camera_frame_id = self._read_first_frame_id(self.image_topic)
        if not config.pose_topic and not self._is_connected_to_map(camera_frame_id, tf_topics, config):
            requested_topics["pose"] = TOPIC_AUTO
        if not config.camera_info_topic and requested_topics["camera_info"] not in self._topic_types:
            requested_topics["camera_info"] = self._find_camera_info_topic(camera_frame_id)
        return requested_topics

    def _find_camera_info_topic(self, camera_frame_id: str) -> str:
        """Match CameraInfo by frame_id, so that another camera's calibration is never used."""
        candidates = find_candidate_topics("camera_info", self._topic_types)
        matches = [topic for topic in candidates if self._read_first_frame_id(topic) == camera_frame_id]
        depth_info_topics = {get_camera_info_topic(topic) for topic in self._first_images if self._has_depth(topic)}
        matches = [topic for topic in matches if topic not in depth_info_topics] or matches  # aligned depth shares it
        if len(matches) > 1:
            return TOPIC_AUTO  # reported as ambiguous by resolve_topics
        return matches[0] if matches else TOPIC_DISABLED

    def _is_connected_to_map(self, camera_frame_id: str, tf_topics: list[str], config: SurveyConfig) -> bool:
        localizer = TfLocalizer(config)
        for entry in islice(self._bag.read_messages(tf_topics), _MAX_SCANNED_TF_MESSAGES):
            add_transforms(localizer, entry.message)
            if localizer.is_connected_to_map(camera_frame_id):
                return True
        return False

    def _read_first_frame_id(self, topic: str) -> str:
        message = self._read_first_message(topic)
        return get_frame_id(message.header) if message else ""

    def _read_first_message(self, topic: str) -> Any:
        return next((entry.message for entry in self._bag.read_messages([topic])), None)
