"""The smallest node that runs a detector: one subscription, one publisher."""

import pickle
import sys
from contextlib import suppress

import cv2
import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from sensor_msgs.msg import CompressedImage, Image
from vision_msgs.msg import Detection2DArray

from benchmarks.subjects import Subject
from crack_perception.messages.detections import to_detection_array
from crack_perception.messages.images import raw_to_bgr
from crack_perception.nodes.message_types import create_message


def build_command(subject: Subject) -> list[str]:
    """Return the command that starts this node with `subject`."""
    # With the default thresholds, glibc unmaps each frame's buffer, and mapping the next one takes 10 ms.
    malloc_tunables = f"GLIBC_TUNABLES=glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**28}"
    return ["env", malloc_tunables, sys.executable, "-m", __name__, pickle.dumps(subject).hex()]


def run_node(subject: Subject) -> None:
    """Publish the detections of each image until shutdown."""
    detect = subject.load_detector(np.zeros((1080, 1920, 3), np.uint8))
    rclpy.init()
    node = rclpy.create_node("minimal")
    publisher = node.create_publisher(Detection2DArray, "crack_detector/detections", 10)

    def handle_image(message: Image | CompressedImage) -> None:
        if isinstance(message, Image):
            frame = raw_to_bgr(message)
        else:
            frame = np.asarray(cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR), np.uint8)
        publisher.publish(to_detection_array(create_message, detect(frame), message.header))

    node.create_subscription(Image, "image", handle_image, 1)
    node.create_subscription(CompressedImage, "image/compressed", handle_image, 1)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    with suppress(ExternalShutdownException):
        while rclpy.ok():
            executor.spin_once(timeout_sec=0.5)  # without a timeout, the wait can miss SIGTERM
    node.destroy_node()


if __name__ == "__main__":
    run_node(pickle.loads(bytes.fromhex(sys.argv[1])))
