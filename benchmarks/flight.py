"""Time the detector node over the simulated flight: with a survey, with image outputs, or for a long duration."""

import tempfile
from typing import Annotated

import cv2
import numpy as np
import typer
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from benchmarks.camera import BenchmarkCamera, build_detector_command, encode_message, run_executor
from benchmarks.results import print_table
from crack_perception.inference.config import DetectorConfig
from crack_perception.nodes.demo_camera_node import SimulatedSensorPublisher
from crack_perception.simulation.flight import WIDTH, SimulatedFlight

FRAME_STRIDE = 2  # every second simulated frame at 30 Hz is a ground speed of 4 m/s


def main(
    model: str = "road",
    frame_count: Annotated[int, typer.Option("--count", help="The number of frames.")] = 900,
    width: Annotated[int, typer.Option(help="The width of the 16:9 frames.")] = 1920,
    input_size: int = DetectorConfig.input_size,
    part_count: Annotated[int, typer.Option("--parts", help="Report this many consecutive intervals.")] = 1,
    compressed: bool = False,
    best_effort: bool = False,
    survey: Annotated[bool, typer.Option(help="Also publish poses, and save a survey.")] = False,
    patrol: Annotated[bool, typer.Option(help="Fly back and forth over the same ground.")] = False,
    subscribe: Annotated[list[str] | None, typer.Option(help="Also receive restored, mask or annotated.")] = None,
) -> None:
    """Print the node's latency and memory for each interval of the flight."""
    flight, frame_size = SimulatedFlight(), (width, width * 9 // 16)
    frames = (cv2.resize(flight.render_frame(index), frame_size) for index in range(0, len(flight), FRAME_STRIDE))
    messages = [encode_message(np.asarray(frame, np.uint8), compressed) for frame in frames]

    def prepare_message(frame_index: int, header: Header) -> Image | CompressedImage:
        path_index = abs(frame_index % (2 * len(messages)) - len(messages)) if patrol else frame_index
        if survey:
            sensors.publish(header, flight.get_position_m(path_index * FRAME_STRIDE))
        return messages[path_index % len(messages)]

    results = {}
    with run_executor() as executor, tempfile.TemporaryDirectory() as report_directory:
        camera = BenchmarkCamera(executor, compressed, best_effort)
        sensors = SimulatedSensorPublisher(camera.node, f"{camera.node.get_namespace()}/image", width / WIDTH)
        for topic in subscribe or []:
            camera.node.create_subscription(Image, f"crack_detector/{topic}", lambda _: None, 1)
        survey_parameters = {"report_dir": report_directory} if survey else {}
        command = build_detector_command(compressed, model=model, input_size=input_size, **survey_parameters)
        with camera.run_node(command, prepare_message):
            for part in range(1, part_count + 1):
                results[f"part {part}"] = camera.compute_result(camera.publish_timed_frames(frame_count // part_count))
    print_table(model, results, "part 1")


if __name__ == "__main__":
    typer.run(main)
