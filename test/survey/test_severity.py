import pytest
from survey_support import describe_detector

from crack_perception.errors import SettingError
from crack_perception.models.defect_classes import resolve_defect_class
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.severity import grade_severity


@pytest.mark.parametrize(("width_mm", "expected"), [(9.9, "low"), (10, "medium"), (75, "high"), (None, "ungraded")])
def test_severity_starts_at_each_limit(width_mm, expected):
    assert grade_severity(resolve_defect_class("transverse"), {"width_mm": width_mm}, {}).severity == expected


def test_rule_names_its_limits_and_source():
    grade = grade_severity(resolve_defect_class("longitudinal"), {"width_mm": 5}, {})
    assert grade.rule.endswith("medium from 10 mm, high from 75 mm (ASTM D6433, asphalt)")


def test_class_without_default_limits_is_graded_only_with_severity_limits():
    crack = resolve_defect_class("crack")
    assert grade_severity(crack, {"width_mm": 9}, {}).severity == "ungraded"
    assert grade_severity(crack, {"width_mm": 9}, {"crack": (0.3, 1)}).severity == "high"


@pytest.mark.parametrize(("class_name", "expected_message"), [("potole", "classes are"), ("repair", "never graded")])
def test_severity_limits_for_unknown_or_ungraded_class_are_rejected(class_name, expected_message):
    config = SurveyConfig(severity_limits={class_name: (1, 2)})
    with pytest.raises(SettingError, match=f"'{class_name}'.*{expected_message}"):
        config.check_classes(describe_detector().defect_classes)


def test_descending_severity_limits_are_rejected():
    with pytest.raises(ValueError, match=r"pothole must be \[medium, high\].*got \[5.0, 2.0\]"):
        SurveyConfig(severity_limits={"pothole": (5, 2)})
