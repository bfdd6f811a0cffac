"""Declares and reads the detector node's parameters, which are generated from DetectorConfig and SurveyConfig."""

import logging
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from crack_perception.errors import SettingError
from crack_perception.inference.config import DETECTOR_SETTINGS, DetectorConfig, SettingSpec
from crack_perception.inference.detector import Detector
from crack_perception.models.checkpoint import Checkpoint, ModelCard
from crack_perception.nodes.camera_subscription import resolve_camera_topic
from crack_perception.pipeline.parameters import NODE_PARAMETERS, TRANSPORTS, build_survey_config, is_builtin_parameter
from crack_perception.survey.config import SurveyConfig

_log = logging.getLogger(__name__)

_MIN_TYPO_SIMILARITY = 0.85
_SEVERITY_LIMITS = "severity_limits"
_DYNAMIC_SETTINGS = {setting.ros_name: setting for setting in DETECTOR_SETTINGS.values() if setting.is_dynamic}


def declare_parameters(node: Node) -> SurveyConfig:
    """Declare and validate all parameters, and return the survey's. Raise SettingError for an invalid one."""
    node.add_on_set_parameters_callback(_validate_dynamic_parameters)
    _declare_node_parameters(node)
    card = _declare_detector_parameters(node)
    survey_config = _declare_survey_parameters(node, card)
    _check_undeclared_overrides(node)
    return survey_config


def get_detector_config(node: Node) -> DetectorConfig:
    values = {name: node.get_parameter(setting.ros_name).value for name, setting in DETECTOR_SETTINGS.items()}
    return DetectorConfig(**values)


def apply_dynamic_parameters(node: Node, detector: Detector) -> None:
    """Copy the parameters that can change at run time to `detector`."""
    for ros_name, setting in _DYNAMIC_SETTINGS.items():
        setattr(detector, setting.name, node.get_parameter(ros_name).value)


def uses_compressed_transport(node: Node) -> bool:
    return bool(node.get_parameter("transport").value == "compressed")


def get_camera_topic(node: Node) -> str:
    """Return the camera's fully qualified topic name, after remapping."""
    return resolve_camera_topic(node, node.get_parameter("image_topic").value, uses_compressed_transport(node))


def _declare_parameter(node: Node, name: str, default: object, description: str, **descriptor_fields: Any) -> Any:
    is_read_only = name not in _DYNAMIC_SETTINGS
    descriptor = ParameterDescriptor(description=description, read_only=is_read_only, **descriptor_fields)
    # `ros2 param dump` writes null for an unset parameter, which rcl's YAML parser reads as a string.
    override = node._parameter_overrides.get(name)
    is_null = override is not None and override.value == "null"
    try:
        return node.declare_parameter(name, default, descriptor, ignore_override=is_null).value
    except ParameterException as error:
        raise SettingError(str(error)) from error


def _declare_node_parameters(node: Node) -> None:
    values = {name: _declare_parameter(node, name, *parameter) for name, parameter in NODE_PARAMETERS.items()}
    if values["transport"] not in TRANSPORTS:
        raise SettingError(f"transport must be one of {', '.join(TRANSPORTS)}, got '{values['transport']}'")
    if values["report_dir"] and not values["survey"]:
        raise SettingError(f"report_dir is '{values['report_dir']}', which requires survey to be true")


def _declare_detector_parameters(node: Node) -> ModelCard:
    """Declare a parameter for each DetectorConfig field, and return the card of the selected model."""
    for setting in DETECTOR_SETTINGS.values():
        if not setting.is_dynamic:
            value = _declare_parameter(node, setting.ros_name, setting.default, setting.description)
            setting.validate(value, setting.ros_name)
    card = Checkpoint.open(node.get_parameter("model").value).card
    for setting in _DYNAMIC_SETTINGS.values():
        _declare_dynamic_parameter(node, setting, default=getattr(card, setting.name))
    return card


def _declare_dynamic_parameter(node: Node, setting: SettingSpec, default: float) -> None:
    assert setting.range
    value_range = FloatingPointRange(from_value=float(setting.range.low), to_value=float(setting.range.high))
    # Dynamic typing accepts 50 for 50.0. It also disables type checks, which _validate_dynamic_parameters performs.
    _declare_parameter(
        node, setting.ros_name, default, setting.description, floating_point_range=[value_range], dynamic_typing=True
    )


def _validate_dynamic_parameters(parameters: list[Parameter]) -> SetParametersResult:
    try:
        for parameter in parameters:
            if parameter.name not in _DYNAMIC_SETTINGS:
                continue
            if parameter.value is None:
                raise SettingError(f"{parameter.name} cannot be unset")
            _DYNAMIC_SETTINGS[parameter.name].validate(parameter.value, parameter.name)
    except SettingError as error:
        return SetParametersResult(successful=False, reason=str(error))
    return SetParametersResult(successful=True)


def _declare_survey_parameters(node: Node, card: ModelCard) -> SurveyConfig:
    """Declare a parameter for each SurveyConfig field, and `severity_limits.CLASS` for each class."""
    values = {}
    for name, field in SurveyConfig.model_fields.items():
        description = field.description or ""
        if name == _SEVERITY_LIMITS:
            for limit_name in _list_severity_limit_names(node, card.class_names):
                values[limit_name] = _declare_parameter(node, limit_name, None, description, dynamic_typing=True)
        else:
            # A ROS array has one element type, so (0, 0, 1) must be declared as floats.
            default = list(map(float, field.default)) if isinstance(field.default, tuple) else field.default
            values[name] = _declare_parameter(node, name, default, description, dynamic_typing=True)
    config = build_survey_config(values)
    config.check_classes({defect_class.name: defect_class for defect_class in card.classes})
    return config


def _list_severity_limit_names(node: Node, class_names: Sequence[str]) -> list[str]:
    """Include overrides for classes that the model lacks, so that they are reported instead of ignored."""
    names = [f"{_SEVERITY_LIMITS}.{class_name}" for class_name in class_names]
    overrides = [name for name in node._parameter_overrides if name.partition(".")[0] == _SEVERITY_LIMITS]
    return list(dict.fromkeys([*names, *overrides]))


def _check_undeclared_overrides(node: Node) -> None:
    """Raise for a likely typo, which ROS would ignore. Only warn of other names: `/**` may target other nodes."""
    declared_names = list(node.get_parameters_by_prefix(""))
    for name in sorted(node._parameter_overrides.keys() - declared_names):
        if is_builtin_parameter(name):
            continue
        if intended_name := _find_intended_name(name, declared_names):
            raise SettingError(f"there is no parameter '{name}'; did you mean '{intended_name}'?")
        _log.warning("There is no parameter '%s', so it has no effect", name)


def _find_intended_name(name: str, declared_names: Sequence[str]) -> str | None:
    """Return the declared name that `name` resembles, or the only one of which it is a prefix or an anagram."""
    matches = get_close_matches(name.lower(), declared_names, n=1, cutoff=_MIN_TYPO_SIMILARITY) or [
        declared_name
        for declared_name in declared_names
        if declared_name.startswith(f"{name}_") or sorted(declared_name) == sorted(name)
    ]
    return matches[0] if len(matches) == 1 else None
