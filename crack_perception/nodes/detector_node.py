"""The detector node and its lifecycle transitions."""

import gc

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from std_msgs.msg import Header

from crack_perception.errors import CrackPerceptionError
from crack_perception.inference.config import DEFAULT_FRAME_SIZE
from crack_perception.inference.detector import Detector
from crack_perception.nodes.detection_publishers import DetectionPublishers
from crack_perception.nodes.frame_loop import FrameLoop
from crack_perception.nodes.live_survey import LiveSurvey
from crack_perception.nodes.parameters import declare_parameters, get_camera_topic, get_detector_config
from crack_perception.nodes.ros_logging import RosLogHandler

_POLL_INTERVAL_S = 0.2
_DIAGNOSTICS_INTERVAL_S = 1.0
_SHUTDOWN_TIMEOUT_S = 1.0  # for the frame in progress


class DetectorNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("crack_detector")
        self._log_handler = RosLogHandler(self)
        self._survey_config = declare_parameters(self)
        # From configure to cleanup:
        self._detector: Detector | None = None
        self._detection_publishers: DetectionPublishers | None = None
        self._survey: LiveSurvey | None = None
        # From activate to deactivate:
        self._frame_loop: FrameLoop | None = None

        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time stops while a bag is paused
        self.create_timer(_POLL_INTERVAL_S, self._poll, clock=steady_clock)
        self.create_timer(_DIAGNOSTICS_INTERVAL_S, self._publish_diagnostics, clock=steady_clock)
        if self.get_parameter("autostart").value:
            self.create_guard_condition(self._autostart).trigger()  # runs as soon as the node spins

    # rclpy discards exceptions from transition callbacks without logging them, so the callbacks log their own.

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            detector = Detector.from_config(get_detector_config(self))
            detector.prepare(*DEFAULT_FRAME_SIZE)
            if self.get_parameter("survey").value:
                self._survey = LiveSurvey(self, self._survey_config, detector, get_camera_topic(self))
            self._detection_publishers = DetectionPublishers(self, detector)
            self._detector = detector
        except Exception as error:
            self.get_logger().error(f"Cannot configure: {error}")
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._detector
        assert self._detection_publishers
        super().on_activate(state)
        try:
            self._frame_loop = FrameLoop(self, self._detector, self._detection_publishers, self._survey)
        except Exception as error:
            self.get_logger().error(f"Cannot activate: {error}")
            super().on_deactivate(state)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop_frame_loop()
        if self._survey:
            self._survey.write_report()
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop_frame_loop()
        self._close_survey()
        if self._detection_publishers:
            self._detection_publishers.close()
            self._detector = self._detection_publishers = None
            # Callbacks hold the detector in reference cycles, and its native memory triggers no collection.
            gc.collect()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._stop_frame_loop(_SHUTDOWN_TIMEOUT_S)
        self._close_survey()
        super().destroy_node()
        # rclpy does not destroy the state machine, which would leak the DDS participant's 64 MB in /dev/shm.
        self._state_machine.destroy_when_not_in_use()

    def _autostart(self) -> None:
        for name, trigger in (("configure", self.trigger_configure), ("activate", self.trigger_activate)):
            if trigger() != TransitionCallbackReturn.SUCCESS:
                raise CrackPerceptionError(f"the detector could not start: the {name} transition failed")

    def _poll(self) -> None:
        if self._frame_loop:
            self._frame_loop.poll()

    def _stop_frame_loop(self, timeout_s: float | None = None) -> None:
        if self._frame_loop:
            self._frame_loop.close(timeout_s)
            self._frame_loop = None

    def _close_survey(self) -> None:
        survey, self._survey = self._survey, None
        if survey:
            survey.close()

    def _publish_diagnostics(self) -> None:
        status = self._build_diagnostic_status()
        status.name = f"{self.get_fully_qualified_name().lstrip('/')}: detection"
        status.hardware_id = self.get_parameter("model").value
        header = Header(stamp=self.get_clock().now().to_msg())
        self._diagnostics_publisher.publish(DiagnosticArray(header=header, status=[status]))

    def _build_diagnostic_status(self) -> DiagnosticStatus:
        if self._frame_loop is None or self._detector is None:
            return DiagnosticStatus(level=DiagnosticStatus.WARN, message="Not active")
        values = self._survey.get_diagnostic_values() if self._survey else {}
        values |= {
            "backend": self._detector.backend,
            "model": self.get_parameter("model").value,
            "last_warning": self._log_handler.last_warning,
        }
        survey_summary = self._survey.pop_diagnostic_summary() if self._survey else None
        compiling_size = self._frame_loop.processor.compiling_size
        return self._frame_loop.diagnostics.build_status(values, survey_summary, compiling_size)
