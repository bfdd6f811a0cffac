"""Lays out the coverage and the defects of each surface in SVG coordinates."""

from collections.abc import Sequence
from typing import NamedTuple

import shapely
from shapely import affinity

from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.map_shapes import project_geometry
from crack_perception.geometry.planar import get_outlines
from crack_perception.reporting.coverage import CoveredPolygon
from crack_perception.survey.charts import Chart
from crack_perception.survey.records import Defect, Survey

_MAP_SIZE_UNITS = 1000  # of the longer side; browsers render in single precision, too coarse for map coordinates


class SvgDefect(NamedTuple):
    defect: Defect
    path_data: str
    label_position: tuple[float, float]


class SvgMap(NamedTuple):
    chart: Chart
    width: float
    height: float
    units_per_m: float
    orientation_caption: str
    coverage: list[tuple[CoveredPolygon, str]]  # each with its path data
    defects: list[SvgDefect]


def build_svg_maps(survey: Survey, coverage: Sequence[CoveredPolygon]) -> list[SvgMap]:
    """Return a map for each surface that has coverage or defects."""
    charts = {covered.chart for covered in coverage} | {defect.chart for defect in survey.defects}
    return [
        _build_svg_map(
            chart,
            [covered for covered in coverage if covered.chart == chart],
            [defect for defect in survey.defects if defect.chart == chart],
            survey.metadata.georeference,
        )
        for chart in sorted(charts, key=lambda chart: chart.surface_id)
    ]


def _build_svg_map(
    chart: Chart, coverage: list[CoveredPolygon], defects: list[Defect], georeference: Georeference | None
) -> SvgMap:
    rotation_deg, orientation_caption = _choose_orientation(chart, georeference)
    geometries = [covered.polygon for covered in coverage]
    geometries += [project_geometry(defect.geometry, chart.axes) for defect in defects]
    geometries = [affinity.rotate(geometry, rotation_deg, origin=(0, 0)) for geometry in geometries]
    left, bottom, right, top = shapely.total_bounds(geometries)
    scale = _MAP_SIZE_UNITS / max(right - left, top - bottom)
    svg_from_chart = scale, 0, 0, -scale, -left * scale, top * scale  # SVG's y axis points down
    geometries = [affinity.affine_transform(geometry, svg_from_chart) for geometry in geometries]
    return SvgMap(
        chart=chart,
        width=(right - left) * scale,
        height=(top - bottom) * scale,
        units_per_m=scale,
        orientation_caption=orientation_caption,
        coverage=list(zip(coverage, map(_format_path_data, geometries[: len(coverage)]), strict=True)),
        defects=[
            SvgDefect(defect, _format_path_data(geometry), _find_rightmost_point(geometry))
            for defect, geometry in zip(defects, geometries[len(coverage) :], strict=True)
        ],
    )


def _choose_orientation(chart: Chart, georeference: Georeference | None) -> tuple[float, str]:
    """Return the rotation in degrees from chart coordinates to the page, and its caption."""
    if chart.surface_type != "ground":
        return 0, "The surface, seen from its front"
    if georeference:
        return georeference.yaw_deg, "North is up"
    return 0, "The map's y axis is up"


def _format_path_data(geometry: shapely.Geometry) -> str:
    return "".join("M" + "L".join(f"{x:.3f} {y:.3f}" for x, y in outline) for outline in get_outlines(geometry))


def _find_rightmost_point(geometry: shapely.Geometry) -> tuple[float, float]:
    x, y = max(shapely.get_coordinates(geometry).tolist())
    return x, y
