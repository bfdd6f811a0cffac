"""`crack-perception export`"""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from crack_perception.cli import options
from crack_perception.inference.config import DEFAULT_FRAME_SIZE, DetectorConfig


class ExportFormat(str, Enum):
    ONNX = "onnx"
    OPENVINO = "openvino"
    CACHE = "cache"


@options.with_detector_options("model", "input_size", "backend")
def export(
    export_format: Annotated[
        ExportFormat, typer.Option("--format", help="A file format, or `cache` to compile for this machine's node.")
    ] = ExportFormat.ONNX,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for the exported files.", file_okay=False)
    ] = Path("exported"),
    frame: Annotated[str, typer.Option(help="The camera's WIDTHxHEIGHT.")] = "1920x1080",
    all_heads: Annotated[bool, typer.Option("--pictures", help="Also export the mask and the restored image.")] = False,
    tile: Annotated[bool, typer.Option("--tile", help="For `cache`: also compile the graph for tiles.")] = False,
    *,
    detector_overrides: dict[str, Any],
) -> None:
    """Export a model as ONNX or OpenVINO files, or download and compile everything that the node needs offline."""
    frame_size = options.parse_frame_size(frame)
    config = DetectorConfig(tile=tile, **detector_overrides)
    if export_format is ExportFormat.CACHE:
        backend = _fill_cache(config, frame_size)
        typer.echo(f"{config.model} is ready for {frame_size[0]}x{frame_size[1]} frames on back end '{backend}'")
        return
    with options.require_extra("export"):
        from crack_perception.inference.export import export_graph

        typer.echo(export_graph(config, frame_size, export_format.value, output_directory, all_heads=all_heads))


def _fill_cache(config: DetectorConfig, frame_size: tuple[int, int]) -> str:
    """Compile every graph that the node loads for `frame_size`, and return the back end's name."""
    from crack_perception.inference.detector import Detector

    detector = Detector.from_config(config, require_cache=True)
    detector.prepare(*DEFAULT_FRAME_SIZE)
    detector.prepare(*frame_size)
    return detector.backend
