"""Time a node from another process: frames at 30 Hz, from publishing one to receiving its detections."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryFile
from typing import TypeAlias

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray

from benchmarks.frames import RATE_HZ, encode_jpeg
from benchmarks.results import TimingResult, read_memory_mb
from crack_perception.arrays import ImageU8
from crack_perception.fastdds import make_profile_environment
from crack_perception.messages.images import fill_image

MessageSource: TypeAlias = Callable[[int, Header], "Image | CompressedImage"]  # (frame index, header)
_TRAILING_FRAME_COUNT = 5  # published after the timed frames, so that the last of those can be answered
_STARTUP_TIMEOUT_S = 600
_PERIOD_NS = 10**9 // RATE_HZ
_PROFILE_PATH = Path(__file__).parents[1] / "config/fastdds.xml"
_namespace_indices = count()


def build_detector_command(compressed: bool, **parameters: object) -> list[str]:
    """Return the command that starts the detector node with these parameters."""
    parameters["transport"] = "compressed" if compressed else "raw"
    arguments = [argument for name, value in parameters.items() for argument in ("-p", f"{name}:={value}")]
    return [sys.executable, "-m", "crack_perception.nodes.detector", "--ros-args", *arguments]


def encode_message(frame: ImageU8, compressed: bool) -> Image | CompressedImage:
    """Return the frame as a bgr8 or a JPEG message."""
    if not compressed:
        return fill_image(Image(), frame)
    message = CompressedImage(format="jpeg")
    message.data.frombytes(encode_jpeg(frame).tobytes())
    return message


@contextmanager
def run_executor() -> Iterator[SingleThreadedExecutor]:
    """Initialize rclpy on localhost, and spin an executor in a background thread."""
    os.environ.update(make_profile_environment(_PROFILE_PATH), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    os.environ.setdefault("ROS_DOMAIN_ID", "91")
    rclpy.init()
    executor = SingleThreadedExecutor()
    spin_thread = threading.Thread(target=executor.spin)
    spin_thread.start()
    try:
        yield executor
    finally:
        executor.shutdown()
        spin_thread.join()
        rclpy.try_shutdown()


class BenchmarkCamera:
    """Publishes frames to one node, in a namespace of its own, and records when their detections arrive."""

    def __init__(self, executor: SingleThreadedExecutor, compressed: bool, best_effort: bool = False) -> None:
        self.node = rclpy.create_node("camera", namespace=f"subject{next(_namespace_indices)}")
        reliability = ReliabilityPolicy.BEST_EFFORT if best_effort else ReliabilityPolicy.RELIABLE
        message_type, topic = (CompressedImage, "image/compressed") if compressed else (Image, "image")
        self._publisher = self.node.create_publisher(message_type, topic, QoSProfile(depth=2, reliability=reliability))
        self._send_times: list[float] = []
        self._reply_times: dict[int, float] = {}  # by frame index
        self.node.create_subscription(Detection2DArray, "crack_detector/detections", self._record_reply, 10)
        executor.add_node(self.node)

    def _record_reply(self, message: Detection2DArray) -> None:
        frame_index = Time.from_msg(message.header.stamp).nanoseconds // _PERIOD_NS
        self._reply_times[frame_index] = time.perf_counter()

    @contextmanager
    def run_node(self, command: Sequence[str], message_source: MessageSource) -> Iterator[None]:
        """Start the node under test, wait for its first reply, and terminate it on exit."""
        self._message_source, start_time = message_source, time.perf_counter()
        remapping = "--ros-args", "-r", f"__ns:={self.node.get_namespace()}"
        with TemporaryFile("w+") as log, Popen([*command, *remapping], stdout=log, stderr=log) as self._process:
            try:
                while not self._reply_times:
                    if self._process.poll() is not None or time.perf_counter() - start_time > _STARTUP_TIMEOUT_S:
                        log.seek(0)
                        raise RuntimeError(f"the node exited, or timed out after {_STARTUP_TIMEOUT_S} s: {log.read()}")
                    self._publish_frames(3, rate_hz=10)
                self._startup_s = min(self._reply_times.values()) - start_time
                yield
            finally:
                self._process.terminate()
        self.node.destroy_node()

    def publish_timed_frames(self, frame_count: int) -> range:
        """Publish frames at RATE_HZ, and return the indices to pass to `compute_result`."""
        return self._publish_frames(frame_count + _TRAILING_FRAME_COUNT, RATE_HZ)[:frame_count]

    def _publish_frames(self, frame_count: int, rate_hz: float) -> range:
        frame_indices = range(len(self._send_times), len(self._send_times) + frame_count)
        deadline = time.perf_counter()
        for frame_index in frame_indices:
            header = Header(stamp=Time(nanoseconds=frame_index * _PERIOD_NS).to_msg(), frame_id="camera")
            message = self._message_source(frame_index, header)
            message.header = header
            self._send_times.append(time.perf_counter())
            self._publisher.publish(message)
            deadline += 1 / rate_hz
            time.sleep(max(0, deadline - time.perf_counter()))
        return frame_indices

    def compute_result(self, frame_indices: Sequence[int]) -> TimingResult:
        """Return the latencies of those of the frames that were answered."""
        answered_indices = [index for index in frame_indices if index in self._reply_times]
        latencies_ms = [1000 * (self._reply_times[index] - self._send_times[index]) for index in answered_indices]
        note = (
            f"{len(answered_indices)} of {len(frame_indices)} answered; first reply after {self._startup_s:.1f} s; "
            f"now {read_memory_mb(self._process.pid, 'VmRSS')} MB"
        )
        return TimingResult(latencies_ms, read_memory_mb(self._process.pid), note)
