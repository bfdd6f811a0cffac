"""An rclpy node that acts as camera, subscriber and service client of a detector in another process."""

import itertools
import os
import time
from collections import defaultdict

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from survey_support import serialize_message
from vision_msgs.msg import Detection2DArray

from crack_perception.messages.images import fill_image
from crack_perception.nodes.message_types import get_message_class

TIMEOUT_S = 180  # includes compiling the model on a first start
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
BEST_EFFORT_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
SURVEY_ASSIGNMENTS = "model:=surface", "transport:=compressed", "image_topic:=/cam/image", "use_sim_time:=true"
_IMAGE_TOPIC = "/cam/image/compressed"
_RETRY_INTERVAL_S = 1
_FIRST_DOMAIN_ID = 10
_DOMAIN_COUNT = 70
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_WORKER_COUNT = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_domain_counter = itertools.count(os.getpid() % 30)


def _allocate_domain_id():
    """Return the next ROS domain id from a range that no other xdist worker uses."""
    slot = next(_domain_counter) % (_DOMAIN_COUNT // _WORKER_COUNT)
    return _FIRST_DOMAIN_ID + slot * _WORKER_COUNT + _WORKER_INDEX


class Probe:
    def __init__(self, detector_name="/crack_detector", domain_id=None):
        self.domain_id = domain_id or _allocate_domain_id()
        self.detector_name = detector_name
        self.context = rclpy.Context()
        self.context.init([], domain_id=self.domain_id)
        self.node = rclpy.create_node("probe", context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.messages = defaultdict(list)  # received messages by topic, without the detector's prefix
        self._stamps_s = itertools.count(1)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self.messages["diagnostics"].append, 10)
        self.subscribe("detections", Detection2DArray)

    def close(self):
        self.node.destroy_node()
        self.context.try_shutdown()

    def subscribe(self, name, message_type=Image, qos=10):
        topic = f"{self.detector_name}/{name}"
        return self.node.create_subscription(message_type, topic, self.messages[name].append, qos)

    def wait_until(self, condition):
        """Spin until `condition` returns a true value, and return that value."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert time.monotonic() < deadline, f"the condition was not met within {TIMEOUT_S} s"
            self.executor.spin_once(0.05)
        return result

    def create_publisher(self, topic="/image", message_type=Image, qos=10):
        """Create a publisher, and wait until it has a subscriber."""
        publisher = self.node.create_publisher(message_type, topic, qos)
        self.wait_until(publisher.get_subscription_count)
        return publisher

    def change_state(self, *transition_names):
        for name in transition_names:
            transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
            assert self.call_service(ChangeState, "change_state", transition=transition).success

    def set_parameter(self, name, value):
        parameter = Parameter(name, value=value).to_parameter_msg()
        return self.call_service(SetParameters, "set_parameters", parameters=[parameter]).results[0]

    def publish_frame(self, publisher, frame):
        """Publish an image message, or an array as bgr8, with the next stamp. Return its header."""
        message = frame if hasattr(frame, "header") else fill_image(Image(), frame)
        message.header = Header(frame_id="lens")
        message.header.stamp.sec = next(self._stamps_s)
        publisher.publish(message)
        return message.header

    def publish_until_reply(self, publisher, frame, output_name="detections"):
        """Republish `frame` until `output_name` carries its header, since discovery may still be in progress."""
        headers = []
        next_retry_s = 0

        def poll_reply():
            nonlocal next_retry_s
            reply = next((message for message in self.messages[output_name] if message.header in headers), None)
            if reply is None and time.monotonic() > next_retry_s:
                headers.append(self.publish_frame(publisher, frame))
                next_retry_s = time.monotonic() + _RETRY_INTERVAL_S
            return reply

        return self.wait_until(poll_reply)

    def call_service(self, service_type, name, **request_fields):
        client = self.node.create_client(service_type, f"{self.detector_name}/{name}")
        self.wait_until(client.service_is_ready)
        future = client.call_async(service_type.Request(**request_fields))
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result()

    def wait_for_status(self, condition=lambda _: True):
        """Return the level, message and values of the next diagnostic status that meets `condition`."""
        self.messages["diagnostics"].clear()

        def find_matching_status():
            for array in self.messages["diagnostics"]:
                [status] = array.status
                fields = {"level": status.level, "message": status.message}
                fields |= {entry.key: entry.value for entry in status.values}
                if condition(defaultdict(str, fields)):
                    return fields
            return None

        return self.wait_until(find_matching_status)


class MessagePlayer:
    """Publishes recorded messages, waiting for the detections of each frame so that none is dropped."""

    def __init__(self, probe, recorded_messages, excluded_topic=None, remappings=None):
        self._probe = probe
        self._clock_publisher = probe.node.create_publisher(Clock, "/clock", 10)
        self._messages = [
            (topic, deserialize_message(serialize_message(message), get_message_class(message.__msgtype__)))
            for _, topic, message in recorded_messages
            if topic != excluded_topic
        ]
        self._publishers = {}
        for topic, message in dict(self._messages).items():
            qos = 10 if topic == _IMAGE_TOPIC else qos_profile_sensor_data
            self._publishers[topic] = probe.node.create_publisher(
                type(message), (remappings or {}).get(topic, topic), qos
            )
        probe.wait_until(lambda: all(publisher.get_subscription_count() for publisher in self._publishers.values()))
        probe.wait_until(lambda: probe.node.count_publishers(f"{probe.detector_name}/detections"))
        probe.wait_for_status()

    def play_messages(self):
        """Return the Detection2DArray of each frame."""
        received_arrays, replies = self._probe.messages["detections"], []
        for topic, message in self._messages:
            received_arrays.clear()
            self._publishers[topic].publish(message)
            if topic == _IMAGE_TOPIC:
                self._clock_publisher.publish(Clock(clock=message.header.stamp))
                replies.append(self._probe.wait_until(lambda: received_arrays)[0])
        return replies
