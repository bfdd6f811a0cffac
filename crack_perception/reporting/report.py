"""Renders report.html, a single file that works offline."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined

from crack_perception.reporting.coverage import CoveredPolygon
from crack_perception.reporting.notices import list_notes
from crack_perception.reporting.svg_map import build_svg_maps
from crack_perception.reporting.table import Row, format_utc
from crack_perception.survey.records import Severity, Survey
from crack_perception.survey.severity import SEVERITY_COLORS


def render_report(
    survey: Survey, rows: Sequence[Row], coverage: Sequence[CoveredPolygon], warnings: Sequence[str]
) -> str:
    """Return the report's HTML. `rows` has one row for each of the survey's defects."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_utc": format_utc, "encode_base64": lambda data: b64encode(data).decode()}
    return environment.get_template("report.html.j2").render(
        survey=survey,
        metadata=survey.metadata,
        rows=rows,
        coverage=coverage,
        warnings=warnings,
        notes=list_notes(survey.metadata),
        svg_maps=build_svg_maps(survey, coverage),
        severity_colors=SEVERITY_COLORS,
        severities=get_args(Severity),
        defect_counts=Counter((defect.class_name, defect.severity) for defect in survey.defects),
    )
