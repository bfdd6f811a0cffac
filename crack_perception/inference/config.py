"""The detector's settings, from which the CLI options and ROS parameters are generated.

This module imports no third-party library, so that `--help` stays fast.
"""

import os
from dataclasses import dataclass, field, fields
from typing import Any

from crack_perception.errors import SettingError
from crack_perception.limits import CONFIDENCE_RANGE, EPSILON_RANGE, INPUT_SIZE_RANGE, Range

BACKENDS = ("auto", "tensorrt", "cuda", "openvino", "torch")  # after "auto", fastest first
DEFAULT_FRAME_SIZE = 1920, 1080  # the node builds its graphs for this before the first frame arrives


@dataclass(frozen=True)
class SettingSpec:
    """The declaration of one field of `DetectorConfig`."""

    name: str
    ros_name: str
    default: Any
    value_type: type
    description: str
    range: Range | None = None
    choices: tuple[str, ...] | None = None
    none_means: str | None = None  # help text for the value None, where that is allowed
    is_dynamic: bool = False  # can change between frames

    def validate(self, value: object, name: str | None = None) -> Any:
        """Return `value` as `value_type`, or raise a SettingError that calls the setting `name`."""
        name = name or self.name
        if value is None and self.none_means:
            return None
        if self.range:
            return self.value_type(self.range.validate(value, name))
        if self.choices and value not in self.choices:
            raise SettingError(f"{name} must be one of {', '.join(self.choices)}, got {value!r}")
        if self.value_type is bool and value in (False, True):  # includes NumPy's booleans
            return bool(value)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not isinstance(value, self.value_type):
            raise SettingError(f"{name} must be a {self.value_type.__name__}, got {value!r}")
        return value


def _describe_setting(value_type: type, description: str, **options: Any) -> dict[str, Any]:
    """Build a field's metadata: the arguments of its `SettingSpec`."""
    return {"value_type": value_type, "description": description, **options}


@dataclass(frozen=True)
class DetectorConfig:
    """The settings that determine a `Detector`'s results. An invalid value raises a SettingError."""

    model: str = field(
        default="road",
        metadata=_describe_setting(str, "A bundled model (road, road-fast, surface, pcdetr) or a checkpoint's path."),
    )
    input_size: int = field(
        default=640,
        metadata=_describe_setting(
            int, "A larger frame is downscaled until its longer side has this many pixels.", range=INPUT_SIZE_RANGE
        ),
    )
    confidence: float | None = field(
        default=None,
        metadata=_describe_setting(
            float,
            "The minimum score of a detection.",
            range=CONFIDENCE_RANGE,
            none_means="the model's",
            is_dynamic=True,
            ros_name="confidence_threshold",
        ),
    )
    epsilon: float | None = field(
        default=None,
        metadata=_describe_setting(
            float,
            "Frequency coefficients of at least this magnitude are doubled.",
            range=EPSILON_RANGE,
            none_means="the model's",
            is_dynamic=True,
        ),
    )
    backend: str = field(
        default="auto",
        metadata=_describe_setting(
            str, "The inference runtime; auto selects the fastest that works.", choices=BACKENDS
        ),
    )
    tile: bool | None = field(
        default=False,
        metadata=_describe_setting(
            bool, "Also run a frame larger than the input size at full resolution, in tiles.", none_means="above 1080p"
        ),
    )

    def __post_init__(self) -> None:
        for name, spec in DETECTOR_SETTINGS.items():
            object.__setattr__(self, name, spec.validate(getattr(self, name)))


DETECTOR_SETTINGS = {
    setting.name: SettingSpec(setting.name, default=setting.default, **{"ros_name": setting.name, **setting.metadata})
    for setting in fields(DetectorConfig)
}
OFFLINE_DEFAULTS = DetectorConfig(tile=None)  # for recorded data, where accuracy matters more than latency
