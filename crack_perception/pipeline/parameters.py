"""Converts ROS parameter values to configurations, for the node and for `replay`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from crack_perception.errors import SettingError
from crack_perception.settings import format_validation_error
from crack_perception.survey.config import SurveyConfig, merge_parameters

DEFAULT_IMAGE_TOPIC = "image"  # the name that launch files remap
TRANSPORTS = ("raw", "compressed")


class NodeParameter(NamedTuple):
    default: str | bool
    description: str


# The parameters that belong to neither DetectorConfig nor SurveyConfig.
NODE_PARAMETERS = {
    "image_topic": NodeParameter(
        DEFAULT_IMAGE_TOPIC, "The camera topic; the compressed transport appends /compressed."
    ),
    "transport": NodeParameter(TRANSPORTS[0], f"The image transport: {' or '.join(TRANSPORTS)}."),
    "survey": NodeParameter(True, "Localize and measure defects whenever poses and CameraInfo are available."),
    "report_dir": NodeParameter("", "The output directory of the survey; empty saves nothing."),
    "autostart": NodeParameter(True, "Configure and activate without a lifecycle manager."),
}


def is_builtin_parameter(name: str) -> bool:
    """Return whether ROS itself declares `name`, on at least one distribution."""
    return name in ("use_sim_time", "start_type_description_service") or name.partition(".")[0] == "qos_overrides"


def remove_unset_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Remove None values at any depth, such as the `null` that `ros2 param dump` writes for an unset parameter."""
    return {
        name: remove_unset_values(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not None
    }


def build_survey_config(values: Mapping[str, Any]) -> SurveyConfig:
    """Validate survey parameters, whose names may be dotted. Unset ones take their defaults."""
    try:
        return SurveyConfig(**merge_parameters([remove_unset_values(values)]))
    except ValidationError as error:
        raise SettingError(format_validation_error(error)) from error
