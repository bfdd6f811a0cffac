"""Valid ranges of the detector's settings, and the maximum image size."""

from dataclasses import dataclass
from numbers import Real

from crack_perception.errors import ImageError, SettingError


@dataclass(frozen=True)
class Range:
    """A closed interval."""

    low: float
    high: float

    def validate(self, value: object, name: str) -> float:
        """Return `value` as a float, or raise a SettingError for the setting `name`."""
        if isinstance(value, bool) or not isinstance(value, Real) or not self.low <= float(value) <= self.high:
            raise SettingError(f"{name} must be a number from {self.low:g} to {self.high:g}, got {value!r}")
        return float(value)


CONFIDENCE_RANGE = Range(0, 1)
EPSILON_RANGE = Range(0, 10_000)
INPUT_SIZE_RANGE = Range(64, 2048)
MAX_PIXELS = 160_000_000  # above the largest aerial survey cameras


def check_pixel_count(pixel_count: float, source: object) -> None:
    """Raise an ImageError that names `source` if `pixel_count` exceeds MAX_PIXELS."""
    if pixel_count > MAX_PIXELS:
        raise ImageError(f"{source} exceeds the limit of {MAX_PIXELS // 10**6} megapixels; split it into tiles")
