"""Formats defects and coverage as GeoJSON (RFC 7946)."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import shapely
from shapely.geometry import mapping

from crack_perception.arrays import Float64Array
from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.map_shapes import lift_geometry
from crack_perception.reporting.coverage import CoveredPolygon
from crack_perception.reporting.table import Row
from crack_perception.survey.blocks import BLOCK_SIZE_M
from crack_perception.survey.records import Defect

_COORDINATE_DECIMALS = 9  # about 0.1 mm


def format_defects_geojson(
    defects: Sequence[Defect], rows: Sequence[Row], georeference: Georeference, warnings: Sequence[str]
) -> str:
    """Return a feature for each defect, with its row as the properties."""
    features = (
        _make_feature(_make_plan_geometry(defect), georeference, row) for defect, row in zip(defects, rows, strict=True)
    )
    return _format_feature_collection(features, warnings)


def format_coverage_geojson(
    coverage: Sequence[CoveredPolygon], georeference: Georeference, warnings: Sequence[str]
) -> str:
    """Return a feature for each covered polygon. On a wall it is a line, with its height range."""
    return _format_feature_collection((_make_coverage_feature(covered, georeference) for covered in coverage), warnings)


def _make_plan_geometry(defect: Defect) -> shapely.Geometry:
    """Return the geometry seen from above, where an area on a wall is a line and not a valid polygon."""
    is_wall_area = defect.chart.surface_type == "wall" and defect.length_m is None
    return defect.geometry.boundary if is_wall_area else defect.geometry


def _make_coverage_feature(covered: CoveredPolygon, georeference: Georeference) -> dict[str, Any]:
    properties = {
        "area_m2": round(covered.area_m2, 2),
        "min_crack_width_mm": covered.min_crack_width_mm,
        "surface_id": covered.chart.surface_id,
    }
    map_polygon = lift_geometry(covered.polygon, covered.lift_points)
    if covered.chart.surface_type != "wall":
        return _make_feature(map_polygon, georeference, properties)
    heights_m = shapely.get_coordinates(map_polygon, include_z=True)[:, 2].round(2).tolist()
    properties |= {"min_z_m": min(heights_m), "max_z_m": max(heights_m)}
    min_u, min_v, max_u, max_v = covered.polygon.bounds
    middle_v = (min_v + max_v) / 2
    line = shapely.LineString([(min_u, middle_v), (max_u, middle_v)]).segmentize(BLOCK_SIZE_M)
    return _make_feature(lift_geometry(line, covered.lift_points), georeference, properties)


def _make_feature(
    map_geometry: shapely.Geometry, georeference: Georeference, properties: Mapping[str, Any]
) -> dict[str, Any]:
    def convert_to_wgs84(points_xy: Float64Array) -> Float64Array:
        return georeference.to_longitude_latitude(points_xy).round(_COORDINATE_DECIMALS)

    geometry = shapely.orient_polygons(shapely.transform(map_geometry, convert_to_wgs84))  # the right-hand rule
    return {"type": "Feature", "geometry": mapping(geometry), "properties": properties}


def _format_feature_collection(features: Iterable[dict[str, Any]], warnings: Sequence[str]) -> str:
    header = {"warnings": list(warnings)} if warnings else {}
    return json.dumps({"type": "FeatureCollection", **header, "features": list(features)}, allow_nan=False)
