"""The node's survey. It lasts from configure to cleanup, so deactivating the node does not split a flight."""

import time
from collections.abc import Callable
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.lifecycle import LifecycleNode

from crack_perception.arrays import ImageU8
from crack_perception.errors import SurveyError
from crack_perception.inference.detector import Detections, Detector
from crack_perception.nodes.diagnostics import DiagnosticSummary
from crack_perception.nodes.latest_worker import LatestItemWorker
from crack_perception.nodes.sensor_subscriptions import SensorSubscriptions
from crack_perception.nodes.survey_publishers import SurveyPublishers
from crack_perception.reporting.exports import export_survey
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.frame_header import FrameHeader
from crack_perception.survey.mapper import SAVE_INTERVAL_S, SurveyMapper
from crack_perception.survey.records import SurveyMetadata
from crack_perception.survey.store import REPORT_FILENAME, SurveyStore
from crack_perception.survey.tf_localizer import TfLocalizer

_POSE_TIMEOUT_S = 0.06  # slightly more than the period of poses at 20 Hz
_GPS_TIMEOUT_S = 5
_WARNING_LOG_INTERVAL_S = 10


class LiveSurvey:
    """Connects a `SurveyMapper` to the node's topics. Its errors go to diagnostics, and never stop detection."""

    def __init__(self, node: LifecycleNode, config: SurveyConfig, detector: Detector, image_topic: str) -> None:
        self._logger = node.get_logger()
        report_dir = node.get_parameter("report_dir").value
        self._store = SurveyStore.create(Path(report_dir).expanduser().absolute()) if report_dir else None
        self._localizer = TfLocalizer(config)
        self._mapper = SurveyMapper(config, detector, self._localizer, self._store)
        self._sensors = SensorSubscriptions(node, config, self._localizer, image_topic)
        self._publishers = SurveyPublishers(node, self._mapper)
        self._save_worker = LatestItemWorker[bool](lambda _: self._save_and_publish())
        self._next_save_time_s = 0.0
        self._last_error: str | None = None
        if self._store:
            self._logger.info(f"Saving the survey in {self._store.directory}")

    def can_localize(self, header: FrameHeader) -> bool:
        return self._localizer.get_missing_input(header.frame_id) is None

    def add_frame(
        self, image: ImageU8 | None, detections: Detections, header: FrameHeader, on_ids: Callable[[list[str]], None]
    ) -> None:
        """Wait briefly for the frame's pose, so that its boxes can be published with ids, then survey it."""
        if detections.labels:
            pose_stamp_s = header.stamp_s - (self._mapper.metadata.time_offset_s or 0)
            self._localizer.wait_for_pose(pose_stamp_s, header.frame_id, _POSE_TIMEOUT_S)
        try:
            self._mapper.add_frame(image, detections, header, on_ids)
        except Exception as error:
            self._record_error(error)

    def update_estimates(self) -> None:
        try:
            self._mapper.update_estimates()
        except Exception as error:
            self._record_error(error)

    def poll(self) -> None:
        """Subscribe to new sensor publishers, and start a background save every SAVE_INTERVAL_S."""
        self._sensors.update_subscriptions()
        if time.monotonic() >= self._next_save_time_s:
            self._next_save_time_s = time.monotonic() + SAVE_INTERVAL_S
            self._save_worker.submit(True)

    def get_diagnostic_values(self) -> dict[str, str]:
        metadata, last_view = self._mapper.metadata, self._mapper.last_view
        return {
            "survey": self._get_localization_warning() or ("Locating" if last_view else "Waiting"),
            "scale_source": last_view.scale_source if last_view and not self._mapper.last_skip_reason else "none",
            "time_offset_ms": _format_time_offset_ms(metadata),
            "pose_check": " ".join([*metadata.warnings, *metadata.corrections]),
            "sensors": ", ".join(self._sensors.list_topics("depth", "range", "gimbal", "gps")),
            "gps": "Tied to the map" if metadata.georeference else "No fix",
            "defects": str(len(self._mapper.defects)),
            "located_frames": str(metadata.located_frame_count),
            "unlocated_frames": str(metadata.skipped_frame_count),
            "report_dir": str(self._store.directory) if self._store else "",
        }

    def pop_diagnostic_summary(self) -> DiagnosticSummary | None:
        """Log and return the error since the last call, or else the current warning, if there is one."""
        error, self._last_error = self._last_error, None
        if error:
            summary = DiagnosticSummary(DiagnosticStatus.ERROR, f"The survey failed: {error}")
        elif warning := self._get_warning():
            summary = DiagnosticSummary(DiagnosticStatus.WARN, warning)
        else:
            return None
        self._logger.warning(summary.message, throttle_duration_sec=_WARNING_LOG_INTERVAL_S)
        return summary

    def write_report(self) -> None:
        try:
            self._mapper.save(is_final=True)
            if self._store is None:
                return
            export_survey(self._store.directory)
        except (SurveyError, OSError) as error:
            self._logger.error(f"No report was written: {error}")
            return
        note = "" if self._mapper.metadata.georeference else ", in map coordinates (no GPS fix)"
        self._logger.info(f"{len(self._mapper.defects)} defects{note}: {self._store.directory / REPORT_FILENAME}")

    def close(self) -> None:
        self._sensors.close()
        self._save_worker.stop()
        self.write_report()
        self._mapper.close()
        self._publishers.close()

    def _save_and_publish(self) -> None:
        for step in (self._mapper.save, self._publishers.publish):  # hazards are published even if saving fails
            try:
                step()
            except Exception as error:
                self._record_error(error)

    def _record_error(self, error: Exception) -> None:
        self._last_error = str(error) if isinstance(error, SurveyError) else repr(error)

    def _get_warning(self) -> str | None:
        # Without report_dir, running with no poses at all is normal use.
        if self._store is None and self._mapper.last_view is None:
            return None
        survey_warning = " ".join(self._mapper.metadata.warnings)
        return self._sensors.error or self._get_localization_warning() or survey_warning or self._get_gps_warning()

    def _get_localization_warning(self) -> str | None:
        skip_reason = self._mapper.last_skip_reason
        return f"Frames are not located: {skip_reason}" if skip_reason else None

    def _get_gps_warning(self) -> str | None:
        metadata = self._mapper.metadata
        duration_s = (metadata.end_s or 0) - (metadata.start_s or 0)
        if duration_s > _GPS_TIMEOUT_S and not metadata.georeference and self._sensors.gps_topic:
            return f"No valid fix on {self._sensors.gps_topic}, so there will be no GeoJSON"
        return None


def _format_time_offset_ms(metadata: SurveyMetadata) -> str:
    if metadata.time_offset_s is None:
        return "unknown"
    offset = f"{1000 * metadata.time_offset_s:.0f}"
    return f"{offset} +/- {1000 * metadata.time_offset_sigma_s:.0f}" if metadata.time_offset_sigma_s else offset
