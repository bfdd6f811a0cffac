"""How the defects of each class are measured and graded. Does not import torch."""

import logging
import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from pydantic import Field, PositiveFloat, model_validator

from crack_perception.settings import Settings

_log = logging.getLogger(__name__)

Geometry: TypeAlias = Literal["line", "area"]
SeverityMeasure: TypeAlias = Literal["width_mm", "diameter_mm", "area_m2"]


class SeverityRule(Settings):
    """The measurement that grades a defect, and the values at which medium and high severity start."""

    measure: SeverityMeasure  # width_mm is the mean width of the widest branch
    limits: tuple[PositiveFloat, PositiveFloat] | None = None  # None: ungraded until `severity_limits` sets them
    source: str = "the model card"

    @model_validator(mode="after")
    def _check_limit_order(self) -> "SeverityRule":
        if self.limits and self.limits[0] > self.limits[1]:
            raise ValueError(f"limits must be [medium, high] with medium <= high, got {list(self.limits)}")
        return self


class DefectClass(Settings):
    """One class of a model. A bare name is accepted, and omitted fields are derived from the name."""

    name: str = Field(min_length=1)
    geometry: Geometry
    severity: SeverityRule | None  # None: never graded
    can_be_hazard: bool = True
    is_crack: bool  # counts towards the mean AP, and matches the label "crack"
    is_assumed: bool = False  # the name is unknown and no geometry was declared, so it is measured as a line

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, value: object) -> object:
        declared = {"name": value} if isinstance(value, str) else value
        if not isinstance(declared, dict) or not isinstance(declared.get("name"), str):
            return value
        return _get_default_fields(declared["name"], declared.get("geometry")) | declared

    @model_validator(mode="after")
    def _check_measure(self) -> "DefectClass":
        if self.severity and (self.severity.measure == "width_mm") != (self.geometry == "line"):
            raise ValueError(
                f"class '{self.name}' has geometry '{self.geometry}' and severity.measure '{self.severity.measure}'; "
                "a line is graded by width_mm, and an area by diameter_mm or area_m2"
            )
        return self


_NO_STANDARD = "default limits, from no standard"
# No default limits: those for asphalt would grade a 9 mm crack in a bridge as low.
_LINE = {"geometry": "line", "severity": SeverityRule(measure="width_mm"), "is_crack": True}
_AREA = {"geometry": "area", "severity": SeverityRule(measure="area_m2"), "is_crack": False}
_ASPHALT_LINE = _LINE | {"severity": SeverityRule(measure="width_mm", limits=(10, 75), source="ASTM D6433, asphalt")}
_ALLIGATOR_RULE = SeverityRule(measure="area_m2", limits=(1, 5), source=_NO_STANDARD)
_POTHOLE_RULE = SeverityRule(
    measure="diameter_mm", limits=(200, 450), source="the diameters of ASTM D6433, without its depths"
)
_SPALLING_RULE = SeverityRule(measure="diameter_mm", limits=(150, 300), source=_NO_STANDARD)

_KNOWN_CLASSES: dict[str, dict[str, Any]] = {
    "crack": _LINE,
    "longitudinal": _ASPHALT_LINE,
    "transverse": _ASPHALT_LINE,
    "alligator": _AREA | {"severity": _ALLIGATOR_RULE, "is_crack": True},
    "pothole": _AREA | {"severity": _POTHOLE_RULE},
    "spalling": _AREA | {"severity": _SPALLING_RULE},
    "repair": _AREA | {"severity": None, "can_be_hazard": False},
    **dict.fromkeys(("corrosion", "delamination", "efflorescence", "raveling", "rutting", "scaling"), _AREA),
}
# D00 to D40 are the codes of RDD2022.
_SYNONYMS = {
    "crack": ("cracking", "fissure", "hairline", "diagonal", "edge crack"),
    "longitudinal": ("d00",),
    "transverse": ("transversal", "d10"),
    "alligator": ("crocodile", "block crack", "fatigue crack", "map crack", "d20"),
    "pothole": ("d40",),
    "spalling": ("spall", "spallation"),
    "repair": ("patch", "patching", "sealed crack"),
    "corrosion": ("rust",),
    "raveling": ("ravelling",),
    "rutting": ("rut",),
}
_CANONICAL_NAMES = {name: name for name in _KNOWN_CLASSES} | {
    synonym.replace(" ", ""): name for name, synonyms in _SYNONYMS.items() for synonym in synonyms
}


def normalize_class_name(name: str) -> str:
    """Return the canonical name of a known class ("Potholes" -> "pothole"), or `name` unchanged.

    Case, separators, plurals and a trailing "crack" or "cracking" are ignored.
    """
    key = re.sub(r"[\W_]+", "", name.casefold())
    key = re.sub(r"(?<=.)crack(s|ing)$", "crack", key)
    for suffix in ("", "s", "es", "crack"):
        if canonical_name := _CANONICAL_NAMES.get(key.removesuffix(suffix)):
            return canonical_name
    return name


def resolve_defect_class(name: str) -> DefectClass:
    """Return the default definition of the class `name`, for labels that come without a model card."""
    return DefectClass.model_validate(name)


def warn_about_assumed_classes(classes: Iterable[DefectClass]) -> None:
    """Log a warning that names each class whose geometry is neither known nor declared."""
    if names := [defect_class.name for defect_class in classes if defect_class.is_assumed]:
        _log.warning(
            "The classes %s have no known geometry, so surveys measure them as lines. "
            "Declare each in model.classes as {name: NAME, geometry: line} or {name: NAME, geometry: area}",
            names,
        )


def _get_default_fields(name: str, declared_geometry: object) -> dict[str, Any]:
    known_fields = _KNOWN_CLASSES.get(normalize_class_name(name))
    if known_fields and declared_geometry in (None, known_fields["geometry"]):
        return known_fields
    if declared_geometry is None:
        return _LINE | {"is_assumed": True}
    return _AREA if declared_geometry == "area" else _LINE
