"""Time this package and Ultralytics round-robin, through every interface, on the CPU."""

import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from ruamel.yaml import YAML

from benchmarks.calls import time_calls
from benchmarks.commands import time_commands
from benchmarks.frames import FULL_HD, generate_mosaics, write_recordings
from benchmarks.results import TimingResult, print_table, select_fastest
from benchmarks.subjects import (
    CALIBRATION_CONFIG,
    OUTPUT_DIRECTORY,
    YOLO_CLASS_COUNT,
    YOLO_COMMAND,
    YOLO_MODELS,
    CrackSubject,
    NullSubject,
    Subject,
    YoloSubject,
)
from crack_perception.files import list_files
from crack_perception.inference.config import DetectorConfig
from crack_perception.inference.detector import Detector
from crack_perception.inference.preprocess import Letterbox

MODELS = "road-fast", "road"
CLI_COMMAND = sys.executable, "-m", "crack_perception.cli"
_YOLO_STRIDE = 32
_RECORDING_FRAME_COUNT = 300


class Section(str, Enum):
    SIZES = "sizes"
    TILES = "tiles"
    NODE = "node"
    COMMANDS = "commands"


@dataclass
class SpeedBenchmark:
    """Each `time_*` method prints one or more tables. `time_full_hd` must run first."""

    image_directory: Path
    round_count: int
    baseline: YoloSubject = field(init=False)

    def time_full_hd(self) -> None:
        """Time every runtime at 1080p, and select the faster YOLO model on OpenVINO as the baseline."""
        candidates = [YoloSubject(model) for model in YOLO_MODELS]
        variants = [replace(yolo, runtime=runtime) for runtime in ("OpenVINO int8", "PyTorch") for yolo in candidates]
        subjects = [CrackSubject(model, image_outputs) for image_outputs in (False, True) for model in MODELS]
        results = self._time_calls([*subjects, *candidates, *variants], FULL_HD)
        self.baseline = select_fastest(candidates, results)
        print_table("Python, 1920x1080", results, self.baseline)

    def time_sizes(self) -> None:
        """Time other frame sizes, a frame with many boxes, and PCDETR."""
        for width, height in ((320, 240), (1001, 777)):
            content_size = Letterbox.from_size(width, height, DetectorConfig.input_size).content_size
            canvas_width, canvas_height = (math.ceil(side / _YOLO_STRIDE) * _YOLO_STRIDE for side in content_size)
            baseline = replace(self.baseline, canvas_size=(canvas_width, canvas_height))
            results = self._time_calls([*map(CrackSubject, MODELS), baseline], (width, height))
            print_table(f"Python, {width}x{height}", results, baseline)
        results = self._time_calls([*(CrackSubject(model, box_count=100) for model in MODELS), self.baseline], FULL_HD)
        print_table("Python, 1920x1080, 100 boxes from the crack models", results, self.baseline)
        results = self._time_calls([CrackSubject("pcdetr"), self.baseline], FULL_HD, frame_count=2)
        print_table("Python, 1920x1080, PCDETR", results, self.baseline)

    def time_tiles(self) -> None:
        """Time tiled 4K frames, with the baseline under SAHI."""
        baseline = replace(self.baseline, canvas_size=(DetectorConfig.input_size,) * 2, tile=True)
        subjects = [CrackSubject(model, tile=True) for model in MODELS]
        results = self._time_calls([*subjects, baseline], (3840, 2160), frame_count=1)
        print_table("Python, 3840x2160 in 28 tiles", results, baseline)

    def time_node(self) -> None:
        """Time the detector node and minimal nodes, with raw and with JPEG frames."""
        from benchmarks.nodes import time_nodes  # only this section needs ROS

        frames = list(generate_mosaics(self.image_directory, FULL_HD, 16))
        subjects = self.baseline, CrackSubject(MODELS[0]), NullSubject()
        for compressed in (False, True):
            results = time_nodes(MODELS, subjects, frames, compressed, self.round_count)
            print_table(f"Node, {'JPEG' if compressed else 'raw'}", results, f"minimal node, {self.baseline}")

    def time_commands(self) -> None:
        """Time `detect`, `replay` and `--help` against `yolo`."""
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            write_recordings(self.image_directory, _RECORDING_FRAME_COUNT, directory)
            single_frame_results = self._time_command("detect", directory, "images/00000.jpg")
            print_table("`detect`, one image", single_frame_results, self.baseline)
            for subcommand, source in (("detect", "images"), ("detect", "video.mp4"), ("replay", "bag")):
                results = self._time_command(subcommand, directory, source)
                for name, result in results.items():
                    extra_ms = result.median_ms - single_frame_results[name].median_ms
                    result.note = f"{extra_ms / (_RECORDING_FRAME_COUNT - 1):.1f} ms for each frame after the first"
                print_table(f"`{subcommand} {source}`, {_RECORDING_FRAME_COUNT} frames", results, self.baseline)
        help_commands = {"crack-perception": [*CLI_COMMAND, "--help"], "yolo": [YOLO_COMMAND, "help"]}
        print_table("`--help`", time_commands(help_commands, self._command_round_count), "yolo")

    @property
    def _command_round_count(self) -> int:
        return max(1, self.round_count // 3)

    def _time_command(self, subcommand: str, directory: Path, source: str) -> dict[str, TimingResult]:
        commands = {model: [*CLI_COMMAND, subcommand, str(directory / source), "--model", model] for model in MODELS}
        baseline_source = "images" if subcommand == "replay" else source  # `yolo` cannot read a bag
        commands[str(self.baseline)] = [
            *(YOLO_COMMAND, "predict", f"model={self.baseline.export_model()}", self.baseline.size_argument),
            *("save=False", "save_txt=True", f"project={directory}", f"source={directory / baseline_source}"),
        ]
        return time_commands(commands, self._command_round_count)

    def _time_calls(
        self, subjects: Sequence[Subject], frame_size: tuple[int, int], frame_count: int = 16
    ) -> dict[str, TimingResult]:
        for subject in subjects:
            if isinstance(subject, YoloSubject):
                subject.export_model()
        frames = list(generate_mosaics(self.image_directory, frame_size, frame_count))
        return time_calls(subjects, frames, self.round_count)


def write_calibration_config(image_directory: Path) -> None:
    """Write the dataset file that Ultralytics' int8 export calibrates on."""
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    image_list = CALIBRATION_CONFIG.with_suffix(".txt")
    image_list.write_text("\n".join(str(path.resolve()) for path in list_files(image_directory)[:8]))
    YAML().dump({"train": image_list.name, "val": image_list.name, "nc": YOLO_CLASS_COUNT}, CALIBRATION_CONFIG)


def main(
    image_directory: Annotated[Path, typer.Argument(help="Road photographs.", exists=True, file_okay=False)],
    sections: Annotated[list[Section] | None, typer.Option("--only", help="After 1080p, run only these.")] = None,
    round_count: Annotated[int, typer.Option("--rounds")] = 9,
) -> None:
    """Print the tables of docs/speed.md."""
    write_calibration_config(image_directory)
    for model in MODELS:
        Detector(model).prepare(*FULL_HD)  # fills the cache, so that no timing includes a compilation
    benchmark = SpeedBenchmark(image_directory, round_count)
    benchmark.time_full_hd()
    for section in sections or Section:
        getattr(benchmark, f"time_{section.value}")()


if __name__ == "__main__":
    typer.run(main)
