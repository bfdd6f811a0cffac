import pytest
from pydantic import ValidationError

from crack_perception.models.checkpoint import ModelCard
from crack_perception.models.defect_classes import DefectClass, normalize_class_name, resolve_defect_class


@pytest.mark.parametrize(
    ("name", "canonical_name"),
    [
        ("Pothole", "pothole"),
        ("POT_HOLES", "pothole"),
        ("D40", "pothole"),
        ("Cracks", "crack"),
        ("cracking", "crack"),
        ("Longitudinal Cracks", "longitudinal"),
        ("transverse-crack", "transverse"),
        ("AlligatorCracking", "alligator"),
        ("Block crack", "alligator"),
        ("spalls", "spalling"),
        ("Patches", "repair"),
        ("sealed cracks", "repair"),
    ],
)
def test_known_class_is_recognised_in_any_spelling(name, canonical_name):
    assert normalize_class_name(name) == canonical_name
    assert resolve_defect_class(name) == resolve_defect_class(canonical_name).model_copy(update={"name": name})


@pytest.mark.parametrize(
    ("name", "geometry", "measure", "limits", "is_crack"),
    [
        ("crack", "line", "width_mm", None, True),
        ("longitudinal", "line", "width_mm", (10, 75), True),
        ("transverse", "line", "width_mm", (10, 75), True),
        ("alligator", "area", "area_m2", (1, 5), True),
        ("pothole", "area", "diameter_mm", (200, 450), False),
        ("spalling", "area", "diameter_mm", (150, 300), False),
        ("efflorescence", "area", "area_m2", None, False),
    ],
)
def test_known_class_has_its_documented_definition(name, geometry, measure, limits, is_crack):
    defect_class = resolve_defect_class(name)
    assert (defect_class.geometry, defect_class.is_crack, defect_class.is_assumed) == (geometry, is_crack, False)
    assert (defect_class.severity.measure, defect_class.severity.limits) == (measure, limits)
    assert defect_class.can_be_hazard


def test_repair_is_neither_graded_nor_a_hazard():
    repair = resolve_defect_class("repair")
    assert (repair.geometry, repair.severity, repair.can_be_hazard) == ("area", None, False)


@pytest.mark.parametrize("name", ["graffiti", "no crack", "block", "ひび割れ", "-"])
def test_unknown_class_is_an_ungraded_line_marked_as_assumed(name):
    defect_class = resolve_defect_class(name)
    assert (defect_class.geometry, defect_class.severity.limits, defect_class.is_assumed) == ("line", None, True)
    assert normalize_class_name(name) == name


def test_declared_fields_override_the_defaults():
    graffiti = DefectClass(name="graffiti", geometry="area", can_be_hazard=False)
    assert (graffiti.severity.measure, graffiti.can_be_hazard, graffiti.is_assumed) == ("area_m2", False, False)
    pothole = DefectClass(name="pothole", severity={"measure": "area_m2", "limits": [0.1, 0.5]})
    assert (pothole.geometry, pothole.severity.limits, pothole.severity.source) == (
        "area",
        (0.1, 0.5),
        "the model card",
    )
    assert DefectClass(name="rut", geometry="line").severity.measure == "width_mm"


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([{"name": "a", "geometry": "volume"}], "'line' or 'area'"),
        ([{"name": "a", "geometry": "area", "severity": {"measure": "width_mm"}}], "a line is graded by width_mm"),
        ([{"name": "a", "severity": {"measure": "width_mm", "limits": [3, 1]}}], r"medium <= high, got \[3.0, 1.0\]"),
        ([{"name": "a", "shape": "area"}], "shape"),
        ([{"geometry": "area"}], "name"),
        (["a", {"name": "a", "geometry": "area"}], "unique names"),
    ],
)
def test_invalid_class_definition_is_rejected(classes, message):
    with pytest.raises(ValidationError, match=message):
        ModelCard(classes=classes)
