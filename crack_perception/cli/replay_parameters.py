"""Reads the parameters of `replay` from the node's parameter file and from the command line."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from crack_perception.errors import SettingError
from crack_perception.inference.config import DETECTOR_SETTINGS, OFFLINE_DEFAULTS, DetectorConfig
from crack_perception.messages.topics import TOPIC_AUTO
from crack_perception.pipeline.parameters import (
    DEFAULT_IMAGE_TOPIC,
    NODE_PARAMETERS,
    build_survey_config,
    is_builtin_parameter,
    remove_unset_values,
)
from crack_perception.survey.config import SurveyConfig, merge_parameters

_NODE_NAME_PATTERNS = ("crack_detector", "*", "**")


class ReplayParameters(NamedTuple):
    detector_config: DetectorConfig
    survey_config: SurveyConfig
    image_topic: str


def load_replay_parameters(
    params_file: Path | None, assignments: Sequence[str], overrides: Mapping[str, object]
) -> ReplayParameters:
    """Merge `params_file`, NAME:=VALUE `assignments` and `overrides` by ROS name, in rising precedence."""
    layers = _read_parameter_file(params_file) if params_file else []
    layers += [_parse_assignment(assignment) for assignment in assignments]
    layers.append(remove_unset_values(overrides))
    values = remove_unset_values(merge_parameters(layers))

    image_topic = str(values.get("image_topic", DEFAULT_IMAGE_TOPIC))
    detector_values = {
        setting.name: setting.validate(values.pop(setting.ros_name), setting.ros_name)
        for setting in DETECTOR_SETTINGS.values()
        if setting.ros_name in values
    }
    survey_values = {
        name: value for name, value in values.items() if name not in NODE_PARAMETERS and not is_builtin_parameter(name)
    }
    return ReplayParameters(
        detector_config=replace(OFFLINE_DEFAULTS, **detector_values),
        survey_config=build_survey_config(survey_values),
        image_topic=TOPIC_AUTO if image_topic == DEFAULT_IMAGE_TOPIC else image_topic,
    )


def _read_parameter_file(path: Path) -> list[Mapping[str, Any]]:
    sections = list(_find_node_sections(_load_yaml(path, description=str(path))))
    if not sections:
        raise SettingError(f"{path} has no ros__parameters under /** or crack_detector")
    return sections


def _find_node_sections(tree: object, node_name: str = "") -> Iterator[Mapping[str, Any]]:
    """Yield each `ros__parameters` mapping that applies to the detector node, in any namespace."""
    if not isinstance(tree, dict):
        return
    for key, value in tree.items():
        if key != "ros__parameters":
            yield from _find_node_sections(value, str(key))
        elif node_name.rpartition("/")[2] in _NODE_NAME_PATTERNS and isinstance(value, dict):
            yield value


def _parse_assignment(assignment: str) -> Mapping[str, Any]:
    name, separator, value = assignment.partition("=")
    if not separator:
        raise SettingError(f"--param must have the form NAME:=VALUE, got '{assignment}'")
    return {name.removesuffix(":").strip(): _load_yaml(value, description=f"--param {assignment}") if value else ""}


def _load_yaml(source: Path | str, description: str) -> Any:
    try:
        return YAML(typ="safe").load(source)
    except YAMLError as error:
        raise SettingError(f"{description} is not valid YAML: {error}") from error
