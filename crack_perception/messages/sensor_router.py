"""Routes each sensor topic's messages to a localizer, live and in replay."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from crack_perception.arrays import Float64Array
from crack_perception.errors import ImageError
from crack_perception.geometry.transforms import LocalizationError
from crack_perception.messages.depth_images import convert_depth_image, has_depth_samples
from crack_perception.messages.headers import get_frame_id, get_stamp_s
from crack_perception.messages.point_clouds import convert_point_cloud
from crack_perception.messages.sensors import add_fix, add_gimbal_attitude, add_pose, add_transforms, to_camera
from crack_perception.messages.topics import get_camera_info_topic, is_rectified_topic
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.tf_localizer import DepthScan, RangeReading, TfLocalizer

_log = logging.getLogger(__name__)

_MIN_DEPTH_INTERVAL_S = 0.09  # keeps every third image at 30 Hz
_MIN_COMPRESSED_DEPTH_INTERVAL_S = 0.19  # decompression costs far more than sampling
_MIN_REPORTED_ERROR_COUNT = 3  # consecutive messages; the first may precede their CameraInfo
_RANGE_AGREEMENT_RATIO = 0.1
_RANGE_AGREEMENT_M = 0.2
_MAX_COMPARED_RANGE_AGE_S = 2.0


class SensorRouter:
    """Converts sensor messages and adds them to `localizer`. Each depth topic may be handled on its own thread."""

    def __init__(self, localizer: TfLocalizer, config: SurveyConfig, image_topic: str) -> None:
        self._localizer = localizer
        self._is_rectified = is_rectified_topic(image_topic) if config.rectified is None else config.rectified
        self._has_depth_info_topic = bool(config.depth_info_topic)
        self._camera_info: Any = None
        self._depth_infos: dict[str, Any] = {}  # by CameraInfo topic
        self._depth_stamps_s: dict[str, float] = {}
        self._unmounted_readings: dict[str, RangeReading] = {}  # the latest of each topic whose frame is not in tf
        self._error_counts: Counter[str] = Counter()
        self._logged_topics: set[str] = set()
        self.errors: dict[str, str] = {}  # by topic, while its messages are unusable
        self.non_depth_topics: set[str] = set()  # image topics whose encoding cannot hold depth

    def make_handler(self, role: str, topic: str) -> Callable[[Any], None]:
        """Return the callback for the messages of `topic`."""
        handlers: dict[str, Callable[[Any], None]] = {
            "tf": partial(add_transforms, self._localizer),
            "tf_static": partial(add_transforms, self._localizer, is_static=True),
            "pose": partial(add_pose, self._localizer),
            "gps": partial(add_fix, self._localizer),
            "gimbal": partial(add_gimbal_attitude, self._localizer),
            "camera_info": self._add_camera_info,
            "depth_info": partial(self._depth_infos.__setitem__, topic),
            "depth": partial(self._add_depth, topic),
            "range": partial(self._add_range, topic),
        }
        return handlers[role]

    def _add_camera_info(self, message: Any) -> None:
        self._camera_info = message
        self._localizer.add_camera(get_frame_id(message.header), to_camera(message, self._is_rectified))

    def _add_depth(self, topic: str, message: Any) -> None:
        """Add a depth image or a PointCloud2, unless it follows the previous one within the minimum interval."""
        stamp_s = get_stamp_s(message.header)
        min_interval_s = _MIN_COMPRESSED_DEPTH_INTERVAL_S if hasattr(message, "format") else _MIN_DEPTH_INTERVAL_S
        if abs(stamp_s - self._depth_stamps_s.get(topic, -math.inf)) < min_interval_s:
            return
        is_cloud = hasattr(message, "fields")
        try:
            points = convert_point_cloud(message) if is_cloud else self._convert_depth_image(topic, message)
        except (ImageError, LocalizationError) as error:
            self._record_error(topic, str(error))
            return
        frame_id = get_frame_id(message.header)
        if self._localizer.is_frame_linked(frame_id):
            self._clear_error(topic)
        else:
            self._record_error(topic, f"tf does not link its frame '{frame_id}' to the camera or the vehicle")
        self._depth_stamps_s[topic] = stamp_s
        source = "point cloud" if is_cloud else "depth"
        self._localizer.add_depth(DepthScan(stamp_s, frame_id, points, source))

    def _convert_depth_image(self, topic: str, message: Any) -> Float64Array:
        if not has_depth_samples(message):
            self.non_depth_topics.add(topic)
        info_topic = get_camera_info_topic(topic)
        if self._has_depth_info_topic:
            info_topic = next(iter(self._depth_infos), info_topic)
        if info := self._depth_infos.get(info_topic):
            return convert_depth_image(message, to_camera(info, is_rectified_topic(topic)))
        if self._camera_info and get_frame_id(self._camera_info.header) == get_frame_id(message.header):
            return convert_depth_image(message, to_camera(self._camera_info, self._is_rectified))
        raise LocalizationError("it has no CameraInfo; check depth_info_topic")

    def _add_range(self, topic: str, message: Any) -> None:
        """Add a Range, unless it is non-finite (REP 117), outside the sensor's limits, or of unknown direction."""
        is_valid = 0 < message.range < math.inf and message.min_range <= message.range <= (
            message.max_range or math.inf
        )
        range_m = float(message.range) if is_valid else math.nan
        reading = RangeReading(get_stamp_s(message.header), get_frame_id(message.header), range_m)
        if self._localizer.has_mount(reading.frame_id):
            self._unmounted_readings.pop(topic, None)
        else:
            self._unmounted_readings[topic] = reading
        if not is_valid:
            return
        if topic in self._unmounted_readings and not self._agrees_with_unmounted_readings(reading):
            self._record_error(topic, "several rangefinders are not in tf and disagree; set range_topic")
            return
        self._clear_error(topic)
        self._localizer.add_range(reading)

    def _agrees_with_unmounted_readings(self, reading: RangeReading) -> bool:
        """Test whether all rangefinders without a transform can share `range_mount`, as one on two topics does."""
        return all(
            math.isclose(other.range_m, reading.range_m, rel_tol=_RANGE_AGREEMENT_RATIO, abs_tol=_RANGE_AGREEMENT_M)
            for other in self._unmounted_readings.values()
            if abs(other.stamp_s - reading.stamp_s) <= _MAX_COMPARED_RANGE_AGE_S
        )

    def _record_error(self, topic: str, reason: str) -> None:
        self._error_counts[topic] += 1
        if self._error_counts[topic] < _MIN_REPORTED_ERROR_COUNT:
            return
        self.errors[topic] = message = f"{topic} is not used: {reason}"
        if topic not in self._logged_topics:
            self._logged_topics.add(topic)
            _log.warning(message)

    def _clear_error(self, topic: str) -> None:
        self._error_counts.pop(topic, None)
        self.errors.pop(topic, None)
