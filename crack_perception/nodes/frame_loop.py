"""The active state of the detector node: processes the camera's latest frame and publishes the results."""

import time
from functools import partial
from typing import NamedTuple

from rclpy.lifecycle import LifecycleNode
from sensor_msgs.msg import CompressedImage, Image

from crack_perception.inference.detector import Detector
from crack_perception.messages.headers import to_frame_header
from crack_perception.messages.images import decode_image_message
from crack_perception.nodes.camera_subscription import CameraSubscription
from crack_perception.nodes.detection_publishers import DetectionPublishers
from crack_perception.nodes.diagnostics import DiagnosticsCollector
from crack_perception.nodes.latest_worker import LatestItemWorker
from crack_perception.nodes.live_survey import LiveSurvey
from crack_perception.nodes.parameters import apply_dynamic_parameters, get_camera_topic, uses_compressed_transport
from crack_perception.pipeline.processor import FrameProcessor, FrameResult, MalformedFrame, RequestedOutputs
from crack_perception.sources.frame import Frame

_ERROR_LOG_INTERVAL_S = 5
_TIMEOUT_LOG_INTERVAL_S = 10


class _ReceivedImage(NamedTuple):
    message: Image | CompressedImage
    receive_time_s: float  # time.monotonic()


class FrameLoop:
    def __init__(
        self, node: LifecycleNode, detector: Detector, publishers: DetectionPublishers, survey: LiveSurvey | None
    ) -> None:
        self._node = node
        self._detector = detector
        self._publishers = publishers
        self._survey = survey
        self._topic = get_camera_topic(node)
        self.processor = FrameProcessor(detector, survey, is_live=True)
        self.diagnostics = DiagnosticsCollector(self._topic)
        self._worker = LatestItemWorker(self._handle_image)
        self._subscription = CameraSubscription(node, self._topic, uses_compressed_transport(node), self._on_image)
        self.poll()
        node.get_logger().info(f"Detecting on {self._topic}")

    def poll(self) -> None:
        """Run the periodic tasks: update subscriptions, save the survey, publish labels, check the camera timeout."""
        self._subscription.match_publisher_qos()
        if self._survey:
            self._survey.poll()
        self._publishers.publish_label_info(float(self._node.get_parameter("confidence_threshold").value))
        if warning := self.diagnostics.get_camera_timeout_warning():
            hint = "check image_topic, transport and, for large best-effort frames, the Fast DDS profile"
            self._node.get_logger().warning(f"{warning}; {hint}", throttle_duration_sec=_TIMEOUT_LOG_INTERVAL_S)

    def close(self, timeout_s: float | None = None) -> None:
        self._subscription.close()
        self._worker.stop(timeout_s)

    def _on_image(self, message: Image | CompressedImage) -> None:
        has_replaced_frame = self._worker.submit(_ReceivedImage(message, time.monotonic()))
        self.diagnostics.record_received_frame(has_replaced_frame)

    def _handle_image(self, received: _ReceivedImage) -> None:
        try:
            self._process_image(received)
        except Exception as error:  # an error in one frame must not stop the worker thread
            self.diagnostics.record_skipped_frame("failed", repr(error))
            self._node.get_logger().error(f"Detection failed: {error!r}", throttle_duration_sec=_ERROR_LOG_INTERVAL_S)

    def _process_image(self, received: _ReceivedImage) -> None:
        message = received.message
        frame = Frame(to_frame_header(message.header, self._topic), partial(decode_image_message, message))
        image_outputs = self._publishers.get_subscribed_image_outputs()
        outputs = RequestedOutputs(
            mask="mask" in image_outputs,
            restored_image="restored" in image_outputs,
            full_resolution_image="annotated" in image_outputs,
            measurements=self._survey is not None and self._survey.can_localize(frame.header),
        )
        apply_dynamic_parameters(self._node, self._detector)
        result = self.processor.process_frame(frame, outputs)
        if isinstance(result, MalformedFrame):
            self.diagnostics.record_skipped_frame("malformed", str(result.error))
            warning = f"Skipping a malformed frame: {result.error}"
            self._node.get_logger().warning(warning, throttle_duration_sec=_ERROR_LOG_INTERVAL_S)
        else:
            self._publish_result(result, received, image_outputs)
            if self._survey:
                self._survey.update_estimates()

    def _publish_result(self, result: FrameResult, received: _ReceivedImage, image_outputs: set[str]) -> None:
        """Publish the detections first, so that the images do not add to their latency."""
        header, stamp_s = received.message.header, result.frame.header.stamp_s
        self.diagnostics.record_frame_quality(stamp_s, result.detections.flaw)
        defect_ids = result.defect_ids.result() if result.defect_ids.done() else []  # pending if the pose is late
        self._publishers.publish_detections(result.detections, header, defect_ids)
        self.diagnostics.record_processed_frame(
            latency_s=time.monotonic() - received.receive_time_s,
            frame_age_s=self._node.get_clock().now().nanoseconds / 1e9 - stamp_s,
        )
        self._publishers.publish_images(image_outputs, result.image, result.detections, header)
