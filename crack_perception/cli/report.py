"""`crack-perception report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from crack_perception.survey.records import SurveyMetadata


def report(directory: Annotated[Path, typer.Argument(help="The survey's directory.")]) -> None:
    """Write a survey's report, CSV and GeoJSON from its survey.db, after a crash or during a flight."""
    from crack_perception.reporting.exports import export_survey

    survey = export_survey(directory)
    print_survey_summary(directory, survey.metadata, len(survey.defects), has_coverage=bool(survey.coverage))


def print_survey_summary(directory: Path, metadata: "SurveyMetadata", defect_count: int, has_coverage: bool) -> None:
    from crack_perception.reporting.notices import list_notes, list_warnings
    from crack_perception.survey.store import REPORT_FILENAME

    for warning in list_warnings(metadata, has_coverage):
        typer.echo(f"Warning: {warning}")
    for note in list_notes(metadata):
        typer.echo(note)
    typer.echo(
        f"{defect_count} defects in {metadata.located_frame_count} located frames: {directory / REPORT_FILENAME}"
    )
