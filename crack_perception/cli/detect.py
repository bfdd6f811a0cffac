"""`crack-perception detect`"""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import Progress, TextColumn

from crack_perception.cli.console import STDERR_CONSOLE
from crack_perception.cli.options import with_detector_options
from crack_perception.errors import CrackPerceptionError
from crack_perception.inference.config import OFFLINE_DEFAULTS

_log = logging.getLogger(__name__)


@with_detector_options()
def detect(
    paths: Annotated[list[Path], typer.Argument(help="Images, videos, or directories of them.")],
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for detections.json and the output images.", file_okay=False)
    ] = Path("detections"),
    write_restored: Annotated[bool, typer.Option("--restored", help="Also write restored/NAME.png.")] = False,
    write_annotated: Annotated[bool, typer.Option("--draw", help="Also write annotated/NAME.jpg.")] = False,
    *,
    detector_overrides: dict[str, Any],
) -> None:
    """Detect cracks in images and videos, and write the boxes in COCO format."""
    from crack_perception.pipeline.detection_job import DetectionJob, run_detection

    detector_config = replace(OFFLINE_DEFAULTS, **detector_overrides)
    job = DetectionJob(tuple(paths), output_directory, detector_config, write_restored, write_annotated)
    columns = *Progress.get_default_columns(), TextColumn("{task.fields[frame_count]} frames")
    with Progress(*columns, console=STDERR_CONSOLE, transient=True) as progress:
        task_id = progress.add_task("Detecting", total=None, frame_count=0)
        result = run_detection(
            job,
            track_files=partial(progress.track, task_id=task_id),
            on_frame_finished=lambda frame_count: progress.update(task_id, frame_count=frame_count),
        )
    if result.frame_count:
        typer.echo(f"{result.detection_count} detections in {result.frame_count} frames: {result.coco_path}")
    for flaw, frame_count in result.frame_counts_by_flaw.items():
        _log.warning("Frames flagged as %s: %d; detections.json marks them with `flaw`", flaw, frame_count)
    if result.unreadable_file_count:
        raise CrackPerceptionError(f"{result.unreadable_file_count} of {result.file_count} files could not be read")
