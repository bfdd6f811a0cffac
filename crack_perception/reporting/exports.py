"""Writes all the output files of a stored survey."""

from pathlib import Path

from crack_perception.files import atomic_write
from crack_perception.reporting.coverage import merge_coverage
from crack_perception.reporting.geojson import format_coverage_geojson, format_defects_geojson
from crack_perception.reporting.notices import list_warnings
from crack_perception.reporting.report import render_report
from crack_perception.reporting.table import build_row, format_csv, get_columns
from crack_perception.survey.records import Survey
from crack_perception.survey.store import (
    COVERAGE_GEOJSON_FILENAME,
    CSV_FILENAME,
    DEFECTS_GEOJSON_FILENAME,
    REPORT_FILENAME,
    load_survey,
)


def export_survey(directory: Path) -> Survey:
    """Write the CSV, the HTML report and, with a georeference, the GeoJSON files from the directory's survey.db."""
    survey = load_survey(directory)
    georeference = survey.metadata.georeference
    rows = [build_row(defect, georeference) for defect in survey.defects]
    coverage = merge_coverage(survey.coverage)
    warnings = list_warnings(survey.metadata, has_coverage=bool(coverage))
    _write_text(directory / CSV_FILENAME, format_csv(rows, get_columns(georeference), warnings))
    if georeference:
        defects_geojson = format_defects_geojson(survey.defects, rows, georeference, warnings)
        _write_text(directory / DEFECTS_GEOJSON_FILENAME, defects_geojson)
        _write_text(directory / COVERAGE_GEOJSON_FILENAME, format_coverage_geojson(coverage, georeference, warnings))
    _write_text(directory / REPORT_FILENAME, render_report(survey, rows, coverage, warnings))
    return survey


def _write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(text.encode())
