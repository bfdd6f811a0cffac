"""Measure how a survey's CPU time per frame and its memory change along 1 km, with ground-truth detections."""

import csv
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from enum import Enum
from pathlib import Path

import cv2
import numpy as np
import typer

from benchmarks.results import read_memory_mb
from benchmarks.surveys import (
    FOCAL_PX,
    FRAME_RATE_HZ,
    IMAGE_SIZE,
    NADIR,
    GroundTruthDetector,
    SimulatedSurvey,
    detect_components,
    generate_pavement,
)
from crack_perception.arrays import Float64Array, ImageU8
from crack_perception.reporting.exports import export_survey
from crack_perception.survey.store import CSV_FILENAME, SurveyStore

_GSD_M = 0.004
_STEP_PX = 125  # between frames
_VERTEX_SPACING_PX = 10
_ROW_SPACING_PX, _CRACK_COLUMNS_PX = 200, (200, 500, 800, 1100)  # five short cracks per metre
_CRACK_WIDTH_PX, _CRACK_INTENSITY = 4, 50


class Scene(str, Enum):
    LONG_CRACK = "long-crack"
    MANY_DEFECTS = "many-defects"


def generate_cracks(scene: Scene, start_px: int, end_px: int) -> Iterator[Float64Array]:
    """Yield the cracks between two distances along the road, as points across and along it."""
    if scene is Scene.LONG_CRACK:
        indices = np.arange(start_px // _VERTEX_SPACING_PX - 1, end_px // _VERTEX_SPACING_PX + 2)
        offsets_px = 60 * np.sin(indices / 13 + np.sin(indices / 31)) + 3 * np.sin(indices**2.0)
        yield np.column_stack([IMAGE_SIZE[0] / 2 + offsets_px, indices * _VERTEX_SPACING_PX])
        return
    for row in range(start_px // _ROW_SPACING_PX, end_px // _ROW_SPACING_PX + 2):
        rng = np.random.default_rng(row)
        for column_px in _CRACK_COLUMNS_PX:
            along_px = row * _ROW_SPACING_PX + rng.normal(0, 3, 15).cumsum()
            yield np.column_stack([column_px + np.linspace(-70, 70, 15), along_px])


def render_frame(scene: Scene, pavement: ImageU8, start_px: int) -> tuple[ImageU8, ImageU8]:
    """Return the image and the mask whose bottom row is `start_px` along the road."""
    height = IMAGE_SIZE[1]
    mask = np.zeros(IMAGE_SIZE[::-1], np.uint8)
    lines = [
        (points - (0, start_px)).astype(np.int32) for points in generate_cracks(scene, start_px, start_px + height)
    ]
    cv2.polylines(mask, lines, False, 255, _CRACK_WIDTH_PX)
    image = pavement.take(range(start_px, start_px + height), axis=0, mode="wrap")
    image[mask > 0] = _CRACK_INTENSITY
    return np.asarray(cv2.flip(image, 0)), np.asarray(cv2.flip(mask, 0))


def main(scene: Scene, length_m: int = 1000, part_count: int = 5) -> None:
    """Print the survey's cost in each part of the flight, including a save every second."""
    pavement = generate_pavement((4000, IMAGE_SIZE[0]), np.random.default_rng(0))
    frame_indices = np.arange(round(length_m / _GSD_M / _STEP_PX))
    print("| Metres | Defects | CPU ms per frame | Resident MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, closing(SurveyStore.create(Path(directory))) as store:
        survey = SimulatedSurvey(GroundTruthDetector(), store)
        for part in np.array_split(frame_indices, part_count):
            cpu_time_s = 0.0
            for index in part.tolist():
                image, mask = render_frame(scene, pavement, index * _STEP_PX)
                detections = detect_components(mask, "longitudinal")
                position = np.array([index * _STEP_PX, 0, FOCAL_PX]) * _GSD_M
                start_s = time.process_time()
                survey.add_pose(index / FRAME_RATE_HZ, position, NADIR)
                survey.add_frame(index / FRAME_RATE_HZ, image, detections)
                if index % FRAME_RATE_HZ == 0:
                    survey.mapper.save()
                cpu_time_s += time.process_time() - start_s
            cost = f"{1000 * cpu_time_s / len(part):.1f} | {read_memory_mb(os.getpid(), 'VmRSS')}"
            print(f"| {position[0]:.0f} | {len(survey.mapper.defects)} | {cost} |", flush=True)
        survey.mapper.save(is_final=True)
        defects = export_survey(store.directory).defects
        rows = csv.reader((store.directory / CSV_FILENAME).read_text().splitlines())
        print(f"\n{len(defects)} records, {sum(defect.length_m or 0 for defect in defects):.0f} m of cracks")
        print(f"The longest CSV cell has {max(len(cell) for row in rows for cell in row)} characters")


if __name__ == "__main__":
    typer.run(main)
