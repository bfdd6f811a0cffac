import cv2
import numpy as np
import pytest
from support import make_pavement

from crack_perception.imaging.quality import find_flaw
from crack_perception.imaging.weather import apply_weather
from crack_perception.inference.preprocess import Letterbox
from crack_perception.simulation.flight import SimulatedFlight


def add_noise(frame, std):
    return np.uint8((frame + np.random.default_rng(0).normal(0, std, (*frame.shape[:2], 1))).clip(0, 255))


def apply_defocus(frame):
    return cv2.GaussianBlur(frame, (0, 0), 7)


def find_flaw_at_input_size(frame):
    letterbox = Letterbox.from_size(*frame.shape[1::-1], 640)
    return find_flaw(letterbox.crop_padding(letterbox.make_canvas(frame)))


DEGRADATIONS = {
    "underexposed": ("dark", lambda frame: frame // 12),
    "black": ("dark", np.zeros_like),
    "overexposed": ("washed out", lambda frame: cv2.convertScaleAbs(frame, alpha=2.2)),
    "no contrast": ("washed out", lambda frame: frame // 40 + 200),
    "defocus": ("blurred", apply_defocus),
    "horizontal motion": ("blurred", lambda frame: cv2.blur(frame, (71, 1))),
    "vertical motion": ("blurred", lambda frame: cv2.blur(frame, (1, 71))),
    "noisy defocus": (
        "blurred",
        lambda frame: add_noise(apply_defocus(cv2.resize(frame[200:300, 300:478], (1280, 720))), 3),
    ),
}


@pytest.mark.parametrize(("expected_flaw", "degrade"), DEGRADATIONS.values(), ids=DEGRADATIONS)
def test_degraded_frame_is_flagged(cracked_frame, expected_flaw, degrade):
    assert find_flaw_at_input_size(degrade(cracked_frame)) == expected_flaw


def test_weather_dusk_and_low_texture_are_not_flagged(cracked_frame):
    flight, rng = SimulatedFlight(), np.random.default_rng(0)
    smooth_wall = add_noise(cv2.line(np.full_like(cracked_frame, 150), (100, 300), (1200, 320), (50, 50, 50), 8), 3)
    frames = [
        flight.render_frame(75),
        flight.render_frame(125),
        make_pavement(1920, 1080),
        cracked_frame // 4,
        smooth_wall,
    ]
    frames += [apply_weather(cracked_frame, weather, rng) for weather in ("fog", "low_light") * 3]
    assert [find_flaw_at_input_size(frame) for frame in frames] == [None] * len(frames)


def test_detector_reports_the_flaw_of_the_frame_without_its_padding(road_detector, cracked_frame):
    assert [road_detector(frame).flaw for frame in (cracked_frame, cracked_frame // 10)] == [None, "dark"]
