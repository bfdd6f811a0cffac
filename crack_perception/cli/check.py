"""`crack-perception check`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from crack_perception.cli import options
from crack_perception.inference.config import DETECTOR_SETTINGS, DetectorConfig
from crack_perception.limits import check_pixel_count
from crack_perception.preflight.results import Status

_MODEL_HELP = f"{DETECTOR_SETTINGS['model'].description} May be repeated."


@options.with_detector_options("input_size", "backend")
def check(
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help=_MODEL_HELP, show_default=DetectorConfig.model),
    ] = None,
    frame: Annotated[str, typer.Option(help="The camera's WIDTHxHEIGHT.")] = "1920x1080",
    tile: Annotated[bool, typer.Option("--tile", help="Check tiled inference.")] = False,
    check_all: Annotated[
        bool, typer.Option("--all", help="Check tiled and untiled inference, by default for every bundled model.")
    ] = False,
    image_directory: Annotated[
        Path | None,
        typer.Option(
            "--images", help="A directory of test images.", show_default="synthetic", exists=True, file_okay=False
        ),
    ] = None,
    min_rate_hz: Annotated[
        float | None, typer.Option("--min-rate", help="Fail below this many frames per second.", min=0)
    ] = None,
    with_ros: Annotated[bool, typer.Option("--ros/--no-ros", help="Check ROS 2 and its middleware.")] = True,
    *,
    detector_overrides: dict[str, Any],
) -> None:
    """Check that this machine can run the node.

    With --backend auto, every installed back end is checked. The exit status is 0 if it is fit to fly, and 1 if not.
    """
    from crack_perception.models.checkpoint import list_bundled_models
    from crack_perception.preflight.cases import generate_frames, list_cases, read_frames
    from crack_perception.preflight.checklist import run_checks

    frame_size = options.parse_frame_size(frame)
    check_pixel_count(frame_size[0] * frame_size[1], "--frame")
    models = models or (list_bundled_models() if check_all else [DetectorConfig.model])
    tile_modes = [False, True] if check_all else [tile]
    configs = [DetectorConfig(model, tile=mode, **detector_overrides) for model in models for mode in tile_modes]
    backend = configs[0].backend
    cases = [case for config in configs for case in list_cases(config)]
    frames = read_frames(image_directory, frame_size) if image_directory else generate_frames(frame_size)

    failure_count = 0
    for result in run_checks(cases, frames, backend, min_rate_hz, with_ros):
        typer.echo(result)
        failure_count += result.status is Status.FAIL
    if failure_count:
        typer.echo(f"\nNot fit to fly. Failed checks: {failure_count}.")
        raise typer.Exit(1)
    summary = "Fit to fly" if with_ros else "Inference works (ROS 2 was not checked)"
    typer.echo(f"\n{summary} with backend:={backend}.")
