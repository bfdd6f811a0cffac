"""The demo: runs the detector node on the simulated flight, and prints and saves its results."""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray

from crack_perception.arrays import ImageU8
from crack_perception.errors import CrackPerceptionError
from crack_perception.imaging.codecs import write_image
from crack_perception.messages.headers import get_stamp_ns
from crack_perception.messages.images import raw_to_bgr
from crack_perception.nodes.demo_camera_node import DemoCamera
from crack_perception.nodes.process import ShutdownRequested
from crack_perception.simulation.flight import LEG_FRAMES, LEGS
from crack_perception.simulation.sheet import make_contact_sheet
from crack_perception.survey.store import REPORT_FILENAME, load_survey

_COLUMNS = ("camera", "restored", "detections")
_LAST_REPLY_TIMEOUT_S = 2.0


class _PublishedFrame(NamedTuple):
    frame_index: int
    publish_time_s: float


class Demo(DemoCamera):
    """Starts the detector in a child process, publishes the flight once, and writes a contact sheet and a survey."""

    def __init__(self) -> None:
        super().__init__()
        self._sheet_path = Path(self.declare_parameter("output_image", "demo-output/demo.jpg").value)
        self._report_directory = self._sheet_path.with_name(time.strftime("survey-%Y%m%d-%H%M%S"))
        self._frames_by_stamp_ns: dict[int, _PublishedFrame] = {}
        self._last_publish_time_s = 0.0
        self._latencies_ms: list[float] = []
        self._images_by_frame_index: dict[int, dict[str, ImageU8]] = defaultdict(dict)
        self._rows_by_weather: dict[str, dict[str, ImageU8]] = {}
        self.create_subscription(Detection2DArray, "crack_detector/detections", self._on_detections, 10)
        self.create_subscription(Image, "crack_detector/restored", partial(self._on_image, "restored"), 2)
        self.create_subscription(Image, "crack_detector/annotated", partial(self._on_image, "detections"), 2)
        arguments = ["--ros-args", "-r", f"image:={self.topic}", "-p", f"report_dir:={self._report_directory}"]
        arguments += ["-p", "time_offset_s:=0.0"]  # exact here, and unobservable in a straight flight at constant speed
        self._detector_process = subprocess.Popen([sys.executable, "-m", "crack_perception.nodes.detector", *arguments])

    def on_timer(self) -> None:
        if (exit_status := self._detector_process.poll()) is not None:
            raise CrackPerceptionError(f"the detector process exited with status {exit_status}")
        if self.published_frame_count < len(self.flight):
            super().on_timer()
        elif time.monotonic() - self._last_publish_time_s > _LAST_REPLY_TIMEOUT_S:
            self._write_results()
            raise ShutdownRequested

    def on_frame_published(self, frame_index: int, header: Header, image: ImageU8) -> None:
        self._last_publish_time_s = time.monotonic()
        self._frames_by_stamp_ns[get_stamp_ns(header)] = _PublishedFrame(frame_index, self._last_publish_time_s)
        self._add_sheet_image(frame_index, "camera", image)

    def destroy_node(self) -> None:
        self._stop_detector()
        super().destroy_node()

    def _stop_detector(self) -> None:
        self._detector_process.terminate()
        self._detector_process.wait()

    def _on_detections(self, message: Detection2DArray) -> None:
        frame = self._frames_by_stamp_ns.get(get_stamp_ns(message.header))
        if frame is None:
            return
        latency_ms = 1000 * (time.monotonic() - frame.publish_time_s)
        self._latencies_ms.append(latency_ms)
        hypotheses = [detection.results[0].hypothesis for detection in message.detections]
        summary = ", ".join(f"{hypothesis.class_id} {hypothesis.score:.2f}" for hypothesis in hypotheses) or "nothing"
        weather = self.flight.get_weather(frame.frame_index)
        print(f"frame {frame.frame_index:3}  {weather:5}  {latency_ms:4.0f} ms  {summary}", flush=True)

    def _on_image(self, column: str, message: Image) -> None:
        if frame := self._frames_by_stamp_ns.get(get_stamp_ns(message.header)):
            self._add_sheet_image(frame.frame_index, column, raw_to_bgr(message))

    def _add_sheet_image(self, frame_index: int, column: str, image: ImageU8) -> None:
        """Fill each weather's row with the first frame in the second half of its leg that has all columns."""
        weather = self.flight.get_weather(frame_index)
        if weather in self._rows_by_weather or frame_index % LEG_FRAMES < LEG_FRAMES // 2:
            return
        row = self._images_by_frame_index[frame_index]
        row[column] = image
        if len(row) == len(_COLUMNS):
            self._rows_by_weather[weather] = row

    def _write_results(self) -> None:
        frame_summary = f"{len(self._latencies_ms)} of {self.published_frame_count} frames"
        if len(self._rows_by_weather) < len(LEGS):
            raise CrackPerceptionError(f"the detector processed only {frame_summary}, too few for the contact sheet")
        rows = [
            {f"{weather}: {column}": self._rows_by_weather[weather][column] for column in _COLUMNS} for weather in LEGS
        ]
        write_image(self._sheet_path, make_contact_sheet(rows))
        self._stop_detector()  # it writes the report on shutdown
        median_ms = statistics.median(self._latencies_ms)
        defect_count = len(load_survey(self._report_directory).defects)
        print(f"Processed {frame_summary}, median latency {median_ms:.0f} ms. See {self._sheet_path}")
        print(f"Surveyed {defect_count} defects. See {self._report_directory / REPORT_FILENAME}")
