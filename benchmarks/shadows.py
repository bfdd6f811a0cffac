"""Survey intact pavement under generated shadows of trees and wires, and count the records of each severity."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated

import numpy as np
import typer
from numpy.random import Generator

from benchmarks.shadow_model import apply_shadow, render_tree_occlusion, render_wire_occlusion
from benchmarks.surveys import (
    FOCAL_PX,
    FRAME_RATE_HZ,
    NADIR,
    SURFACE_INTENSITY,
    GroundTruthDetector,
    SimulatedSurvey,
    compress_image,
    detect_components,
    generate_pavement,
    render_view,
)
from crack_perception.arrays import ImageU8
from crack_perception.inference.detector import Detector
from crack_perception.survey.records import Defect
from crack_perception.training.data.distractors import add_stripe, add_tree_shadow

_TEXTURE_SHAPE = (1400, 1500)
_FRAME_COUNT, _STEP_PX = 12, 60
_ALTITUDES_M = (2.4, 4, 8, 15)
_FALSE_LABELS = ("longitudinal", "pothole", "alligator")
_SHADOW_GENERATORS: dict[str, Callable[[ImageU8, float, Generator], ImageU8]] = {
    "Tree": lambda image, gsd_m, rng: apply_shadow(image, render_tree_occlusion(_TEXTURE_SHAPE, gsd_m, rng), rng),
    "Wires": lambda image, gsd_m, rng: apply_shadow(image, render_wire_occlusion(_TEXTURE_SHAPE, gsd_m, rng), rng),
    "Training tree": lambda image, _, rng: add_tree_shadow(image, rng),
    "Training stripe": lambda image, _, rng: add_stripe(image, rng),
}


def survey_shadow(shadow_name: str, seed: int, detector: Detector | None) -> list[Defect]:
    """Fly over one shadow. Without a detector, the whole shadow is reported as a defect."""
    rng = np.random.default_rng(seed)
    altitude_m, false_label = _ALTITUDES_M[seed % len(_ALTITUDES_M)], _FALSE_LABELS[seed % len(_FALSE_LABELS)]
    gsd_m = altitude_m / FOCAL_PX
    pavement = generate_pavement(_TEXTURE_SHAPE, rng)
    texture = _SHADOW_GENERATORS[shadow_name](pavement, gsd_m, rng)
    darkening = 1 - texture[..., 1] / pavement[..., 1]
    shadow_mask = (darkening > max(0.1, darkening.max() / 2)) * np.uint8(255)
    map_from_texture = gsd_m * np.array([[1, 0, 0], [0, -1, _TEXTURE_SHAPE[0] / 2], [0, 0, 0]])

    survey = SimulatedSurvey(detector or GroundTruthDetector())
    for index in range(_FRAME_COUNT):
        position = gsd_m * np.array([_TEXTURE_SHAPE[1] / 2 + (index - _FRAME_COUNT / 2) * _STEP_PX, 0, FOCAL_PX])
        image = compress_image(render_view(texture, map_from_texture, position, NADIR, SURFACE_INTENSITY))
        mask = (render_view(shadow_mask, map_from_texture, position, NADIR, 0) > 127) * np.uint8(255)
        detections = detector(image, mask=True) if detector else detect_components(mask, false_label)
        survey.add_pose(index / FRAME_RATE_HZ, position, NADIR)
        survey.add_frame(index / FRAME_RATE_HZ, image, detections)
    return survey.finish_survey()


def main(
    model: Annotated[str, typer.Option(help="Unset reports every shadow as a crack, a pothole or alligator.")] = "",
    flight_count: Annotated[int, typer.Option("--count", help="The number of flights for each shadow.")] = 12,
) -> None:
    """Print the records of each kind of shadow."""
    detector = Detector(model) if model else None
    print("| Shadow | Records | Of high size | High | Obstacles |\n|---|---|---|---|---|")
    for shadow_name in _SHADOW_GENERATORS:
        counts: Counter[str] = Counter()
        for seed in range(flight_count):
            for defect in survey_shadow(shadow_name, seed, detector):
                counts["records"] += 1
                counts["high size"] += defect.severity == "high" or "not high" in defect.severity_rule
                counts["high"] += defect.severity == "high"
                counts["obstacles"] += defect.hazard_geometry is not None
        cells = (str(counts[name]) for name in ("records", "high size", "high", "obstacles"))
        print(f"| {shadow_name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
