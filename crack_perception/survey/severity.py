"""Grades a defect by its class's severity rule."""

from collections.abc import Mapping
from typing import NamedTuple

from crack_perception.models.defect_classes import DefectClass, SeverityMeasure
from crack_perception.survey.config import SeverityLimits
from crack_perception.survey.records import Severity

SEVERITY_COLORS: dict[Severity, str] = {"low": "#1b7f4d", "medium": "#c77700", "high": "#d1202f", "ungraded": "#3b5bdb"}

_MEASURE_LABELS: dict[SeverityMeasure, tuple[str, str]] = {  # description, unit
    "width_mm": ("width of the widest stretch", "mm"),
    "diameter_mm": ("diameter", "mm"),
    "area_m2": ("area", "m2"),
}
_ASSUMED_GEOMETRY_NOTE = "; measured as a line, because the model card declares no geometry for this class"


class Grade(NamedTuple):
    severity: Severity
    rule: str  # the limits that were applied, or why the defect is ungraded


def is_graded_by_diameter(defect_class: DefectClass) -> bool:
    return defect_class.severity is not None and defect_class.severity.measure == "diameter_mm"


def requires_relief(defect_class: DefectClass) -> bool:
    """Test whether the class is a crack or a hole, and not a flat defect such as corrosion."""
    return defect_class.is_crack or is_graded_by_diameter(defect_class)


def grade_severity(
    defect_class: DefectClass, measurements: Mapping[SeverityMeasure, float | None], limit_overrides: SeverityLimits
) -> Grade:
    """Grade the measurement that the class's rule names. `limit_overrides` replaces the rule's limits."""
    grade = _apply_rule(defect_class, measurements, limit_overrides)
    return Grade(grade.severity, grade.rule + _ASSUMED_GEOMETRY_NOTE) if defect_class.is_assumed else grade


def withhold_high_grade(grade: Grade, reason: str) -> Grade:
    """Lower a high grade to medium, because the images do not support it."""
    return Grade("medium", f"{grade.rule}; not high, because {reason}")


def _apply_rule(
    defect_class: DefectClass, measurements: Mapping[SeverityMeasure, float | None], limit_overrides: SeverityLimits
) -> Grade:
    name, rule = defect_class.name, defect_class.severity
    if rule is None:
        return Grade("ungraded", f"a {name} is not graded")
    limits = limit_overrides.get(name, rule.limits)
    source = "severity_limits" if name in limit_overrides else rule.source
    if limits is None:
        return Grade("ungraded", f"severity_limits has none for {name}")
    description, unit = _MEASURE_LABELS[rule.measure]
    value = measurements.get(rule.measure)
    if value is None:
        return Grade("ungraded", f"the {description} could not be measured")
    medium, high = limits
    severity: Severity = "high" if value >= high else "medium" if value >= medium else "low"
    return Grade(severity, f"{description}: medium from {medium:g} {unit}, high from {high:g} {unit} ({source})")
