from typing import get_args

import cv2
import numpy as np
import pytest
from support import make_pavement

from crack_perception.imaging.weather import Weather, apply_weather


@pytest.mark.parametrize("weather", [name for name in get_args(Weather) if name != "clear"])
def test_weather_is_seeded_and_varies_in_strength(weather):
    clear_image = cv2.line(make_pavement(97, 61), (0, 0), (97, 61), (0, 0, 0), 3)
    images = [apply_weather(clear_image, weather, np.random.default_rng(seed)) for seed in range(30)]
    np.testing.assert_array_equal(images[0], apply_weather(clear_image, weather, np.random.default_rng(0)))
    mean_errors = [abs(image.astype(int) - clear_image).mean() for image in images]
    assert 0 < 1.8 * min(mean_errors) < max(mean_errors)
