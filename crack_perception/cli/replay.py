"""`crack-perception replay`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from crack_perception.cli.options import require_desktop_packages, with_detector_options
from crack_perception.cli.report import print_survey_summary
from crack_perception.inference.config import DETECTOR_SETTINGS

TopicOption = Annotated[str | None, typer.Option(help="Selected automatically by default; `none` disables it.")]


@with_detector_options()
def replay(
    bag_path: Annotated[Path, typer.Argument(metavar="BAG", help="A ROS 2 or ROS 1 bag: its directory, or one file.")],
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for the survey.", file_okay=False)
    ] = Path("survey"),
    image_topic: TopicOption = None,
    camera_info_topic: TopicOption = None,
    pose_topic: TopicOption = None,
    gps_topic: TopicOption = None,
    depth_topic: TopicOption = None,
    range_topic: TopicOption = None,
    params_file: Annotated[Path | None, typer.Option(help="The node's parameter file.", dir_okay=False)] = None,
    assignments: Annotated[list[str] | None, typer.Option("--param", "-p", help="A parameter, as NAME:=VALUE.")] = None,
    labels_path: Annotated[
        Path | None, typer.Option("--labels", help="A COCO file to evaluate against, matched by stamp.", dir_okay=False)
    ] = None,
    weather: Annotated[
        str, typer.Option(help="Synthetic weather to add: rain, snow, fog, low_light or motion_blur.")
    ] = "clear",
    *,
    detector_overrides: dict[str, Any],
) -> None:
    """Survey a recorded flight: localize and measure each defect. Requires no ROS installation."""
    with require_desktop_packages():
        from crack_perception.cli.replay_observer import ReplayObserver, print_frame_statistics
        from crack_perception.cli.replay_parameters import load_replay_parameters
        from crack_perception.imaging.weather import parse_weather
        from crack_perception.pipeline.survey_job import SurveyJob, run_survey

    overrides = {DETECTOR_SETTINGS[name].ros_name: value for name, value in detector_overrides.items()}
    overrides |= {
        "image_topic": image_topic,
        "camera_info_topic": camera_info_topic,
        "pose_topic": pose_topic,
        "gps_topic": gps_topic,
        "depth_topic": depth_topic,
        "range_topic": range_topic,
    }
    parameters = load_replay_parameters(params_file, assignments or [], overrides)
    job = SurveyJob(
        recording_path=bag_path,
        output_directory=output_directory,
        detector_config=parameters.detector_config,
        survey_config=parameters.survey_config,
        image_topic=parameters.image_topic,
        weather=parse_weather(weather),
    )
    with ReplayObserver(labels_path) as observer:
        result = run_survey(job, observer)
    print_frame_statistics(result.statistics)
    print_survey_summary(result.directory, result.metadata, result.defect_count, result.has_coverage)
    if observer.received_signal:
        raise typer.Exit(128 + observer.received_signal)
    observer.print_scores()
