"""Render docs/examples.jpg and docs/failures.jpg: the bundled models on synthetic pavement."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import default_rng

from crack_perception.arrays import ImageU8
from crack_perception.imaging.drawing import draw_detections
from crack_perception.imaging.weather import Weather, apply_weather
from crack_perception.inference.detector import Detector
from crack_perception.simulation.pavement import generate_road
from crack_perception.simulation.sheet import make_contact_sheet
from crack_perception.training.data.distractors import add_tree_shadow, render_cover
from crack_perception.training.data.synthetic import generate_surface

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
FRAME_SHAPE = 384, 640
MASK_COLOUR = np.array([0, 0, 255], np.uint8)
# The model, weather and seed of each row.
EXAMPLES: list[tuple[str, Weather, int]] = [("road", "rain", 8), ("road-fast", "snow", 3), ("surface", "fog", 1)]


def generate_frame(weather: Weather, seed: int) -> ImageU8:
    """Generate pavement with one transverse crack, under `weather`."""
    road, _ = generate_road(640, 2, default_rng(seed))
    return apply_weather(road[438:822], weather, default_rng(seed))


def render_example(model: str, weather: Weather, seed: int) -> dict[str, ImageU8]:
    """Return the input, the restored image and the detections, by caption."""
    frame = generate_frame(weather, seed)
    detections = Detector(model)(frame, mask=True, restored=True)
    assert detections.restored is not None
    assert detections.mask is not None
    annotated = draw_detections(np.where(detections.mask[..., None], MASK_COLOUR, frame), detections)
    return {weather: frame, "restored": detections.restored, f"{model}: boxes and mask": annotated}


def render_failures() -> dict[str, ImageU8]:
    """Return known failure cases with their detections, by caption."""
    rng = default_rng(2)
    pavement = generate_surface(*FRAME_SHAPE, rng)
    cases = (
        ("surface", "a tree's shadow", add_tree_shadow(pavement, rng)),
        ("surface", "a manhole cover", render_cover(pavement, rng).blend_onto(pavement)),
        ("surface", "a crack missed in rain", generate_frame("rain", 10)),
    )
    return {f"{model}: {caption}": draw_detections(frame, Detector(model)(frame)) for model, caption, frame in cases}


def main() -> None:
    rows_by_sheet = {"examples": [render_example(*example) for example in EXAMPLES], "failures": [render_failures()]}
    for name, rows in rows_by_sheet.items():
        cv2.imwrite(str(DOCS_DIRECTORY / f"{name}.jpg"), make_contact_sheet(rows), [cv2.IMWRITE_JPEG_QUALITY, 60])


if __name__ == "__main__":
    main()
