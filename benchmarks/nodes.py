"""Time nodes round-robin. All are running, and one at a time receives frames."""

from collections.abc import Sequence
from contextlib import ExitStack

from benchmarks import minimal_node
from benchmarks.camera import BenchmarkCamera, build_detector_command, encode_message, run_executor
from benchmarks.results import TimingResult
from benchmarks.subjects import Subject
from crack_perception.arrays import ImageU8

_FRAMES_PER_ROUND = 40


def time_nodes(
    models: Sequence[str], subjects: Sequence[Subject], frames: Sequence[ImageU8], compressed: bool, round_count: int
) -> dict[str, TimingResult]:
    """Time the detector node with each of `models`, and a minimal node with each of `subjects`."""
    messages = [encode_message(frame, compressed) for frame in frames]
    commands = {model: build_detector_command(compressed, model=model) for model in models}
    commands |= {f"minimal node, {subject}": minimal_node.build_command(subject) for subject in subjects}
    frame_indices: dict[str, list[int]] = {name: [] for name in commands}
    with run_executor() as executor, ExitStack() as stack:
        cameras = {name: BenchmarkCamera(executor, compressed) for name in commands}
        for name, camera in cameras.items():
            stack.enter_context(camera.run_node(commands[name], lambda index, _: messages[index % len(messages)]))
        for _ in range(round_count):
            for name, camera in cameras.items():
                frame_indices[name] += camera.publish_timed_frames(_FRAMES_PER_ROUND)
        return {name: camera.compute_result(frame_indices[name]) for name, camera in cameras.items()}
