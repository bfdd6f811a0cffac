"""A nadir camera that flies east along the generated road, with one synthetic weather condition per leg."""

import math

import numpy as np
from numpy.random import default_rng

from crack_perception.arrays import ImageU8
from crack_perception.imaging.weather import Weather, apply_weather
from crack_perception.simulation.pavement import generate_road

WIDTH, HEIGHT, RATE_HZ = 1280, 720, 10
FOCAL_PX, ALTITUDE_M = 900.0, 2.7
GSD_M = ALTITUDE_M / FOCAL_PX
NADIR_QUATERNION = 0.5**0.5, -(0.5**0.5), 0.0, 0.0  # of the optical frame, with the top of the image to the east
LEG_FRAMES = 50
_WEATHER_SEEDS: dict[Weather, int] = {"clear": 0, "rain": 8, "snow": 3}  # these give medium intensity
LEGS = tuple(_WEATHER_SEEDS)
_SECTION_COUNT = 8
_PRECIPITATION_PX_PER_FRAME = 47
_PADDING_PX = 160


class SimulatedFlight:
    def __init__(self) -> None:
        self._road, _ = generate_road(WIDTH, _SECTION_COUNT, default_rng(0))

    def __len__(self) -> int:
        """Return the number of frames in one lap. Later frames repeat it."""
        return LEG_FRAMES * len(LEGS)

    def get_weather(self, frame_index: int) -> Weather:
        return LEGS[frame_index // LEG_FRAMES % len(LEGS)]

    def get_position_m(self, frame_index: int) -> tuple[float, float, float]:
        return self._get_distance_px(frame_index) * GSD_M, 0.0, ALTITUDE_M

    def render_frame(self, frame_index: int) -> ImageU8:
        top_row = -self._get_distance_px(frame_index)
        image = self._road.take(range(top_row, top_row + HEIGHT), axis=0, mode="wrap")
        # A fixed seed keeps the weather's intensity constant. Shifting the image in the padding makes it move.
        top_padding = -frame_index * _PRECIPITATION_PX_PER_FRAME % _PADDING_PX
        padded = np.pad(image, ((top_padding, _PADDING_PX - top_padding), (0, 0), (0, 0)))
        weather = self.get_weather(frame_index)
        return apply_weather(padded, weather, default_rng(_WEATHER_SEEDS[weather]))[top_padding : top_padding + HEIGHT]

    def _get_distance_px(self, frame_index: int) -> int:
        return math.ceil(frame_index * len(self._road) / len(self))
