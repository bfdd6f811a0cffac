"""Count detections on images without defects, at each model's default confidence.

crack_free.csv lists the crops; their categories are model-labelled.
"""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer
from numpy.random import Generator, default_rng

from benchmarks.subjects import DetectFunction, load_yolo_detector
from crack_perception.arrays import ImageU8
from crack_perception.files import list_files
from crack_perception.imaging.codecs import read_image
from crack_perception.inference.detector import Detector
from crack_perception.training.data.distractors import add_tree_shadow, render_cover, render_hose
from crack_perception.training.data.synthetic import generate_surface

ImageSource: TypeAlias = Callable[[], Iterable[ImageU8]]  # yields the same images on each call
Distractor: TypeAlias = Callable[[ImageU8, Generator], ImageU8]

_CROP_SIZE_PX = 256
_SYNTHETIC_FRAME_SHAPE = 360, 640  # a 16:9 frame at the default input size
_DISTRACTORS: dict[str, Distractor] = {
    "nothing added": lambda image, _: image,
    "tree shadow": add_tree_shadow,
    "hose": lambda image, rng: render_hose(image, rng).blend_onto(image),
    "cover": lambda image, rng: render_cover(image, rng).blend_onto(image),
}


def load_crops(data_directory: Path) -> dict[str, ImageSource]:
    """Read the crops of crack_free.csv, by category."""
    crops = defaultdict(list)
    for row in csv.DictReader(Path(__file__).with_name("crack_free.csv").read_text().splitlines()):
        left, top = int(row["left"]), int(row["top"])
        image = read_image(data_directory / row["image"])
        crops[row["shows"]].append(image[top : top + _CROP_SIZE_PX, left : left + _CROP_SIZE_PX])
    crops["all"] = [crop for category_crops in crops.values() for crop in category_crops]
    return {category: category_crops.copy for category, category_crops in crops.items()}


def list_photographs(directory: Path) -> ImageSource:
    paths = list_files(directory)
    if not paths:
        raise typer.BadParameter(f"{directory} contains no images", param_hint="--frames")
    return lambda: map(read_image, paths)


def generate_frames(add_distractor: Distractor, frame_count: int) -> Iterator[ImageU8]:
    """Generate crack-free surfaces with one distractor each. The surfaces are the same for every distractor."""
    for seed in range(frame_count):
        rng = default_rng(seed)
        yield add_distractor(generate_surface(*_SYNTHETIC_FRAME_SHAPE, rng), rng)


def load_detector(model: str, yolo_size: int) -> DetectFunction:
    """Load `model` with the node's defaults, so without tiling."""
    if model.endswith(".pt"):
        return load_yolo_detector(Path(model), (yolo_size, yolo_size))
    return Detector(model)


def print_table(title: str, sources: dict[str, ImageSource], models: list[str], yolo_size: int) -> None:
    """Print the mean number of detections per image, and the percentage of images that have any."""
    print(f"\n{title}: detections per image (images with any)\n")
    for row_index, model in enumerate(models):
        detect = load_detector(model, yolo_size)
        counts = {name: np.array([len(detect(image).labels) for image in source()]) for name, source in sources.items()}
        if row_index == 0:
            print("| Model |", *(f"{name} ({len(values)}) |" for name, values in counts.items()))
            print("|---" * (len(counts) + 1) + "|")
        cells = (f"{values.mean():.2f} ({(values > 0).mean():.0%}) |" for values in counts.values())
        print(f"| {model} |", *cells, flush=True)


def main(
    data: Annotated[Path, typer.Argument(help="The directory that contains road-drone and road-ground.")],
    model: Annotated[list[str], typer.Option(help="A bundled model, a checkpoint, or a YOLO .pt file.")],
    frames: Annotated[list[Path] | None, typer.Option(help="A directory of whole crack-free photographs.")] = None,
    synthetic_count: Annotated[int, typer.Option(min=1, help="Synthetic frames for each distractor.")] = 100,
    yolo_size: Annotated[int, typer.Option(help="The input size of a YOLO model on whole frames.")] = 640,
) -> None:
    """Print the false alarms on crops, on whole photographs, and on synthetic frames with distractors."""
    photographs = {str(directory): list_photographs(directory) for directory in frames or ()}
    synthetic_frames: dict[str, ImageSource] = {
        name: partial(generate_frames, add_distractor, synthetic_count) for name, add_distractor in _DISTRACTORS.items()
    }
    print_table(f"Crops of {_CROP_SIZE_PX} px", load_crops(data), model, _CROP_SIZE_PX)
    if photographs:
        print_table("Whole photographs", photographs, model, yolo_size)
    print_table("Synthetic frames", synthetic_frames, model, yolo_size)


if __name__ == "__main__":
    typer.run(main)
