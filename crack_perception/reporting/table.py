"""Converts a defect to a row of the public columns, which the CSV, the GeoJSON and the report share."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import Any, TypeAlias

import numpy as np
import shapely

from crack_perception.arrays import Float64Array
from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.map_shapes import limit_vertex_count, rotate_geometry
from crack_perception.geometry.planar import compute_principal_axis, xy_to_complex
from crack_perception.survey.records import Defect

Row: TypeAlias = dict[str, Any]

_FIELDS_BY_COLUMN = {
    "id": "id",
    "type": "class_name",
    "severity": "severity",
    "length_m": "length_m",
    "width_mm": "width_mm",
    "max_width_mm": "max_width_mm",
    "branch_width_mm": "stretch_width_mm",
    "width": "width_status",
    "area_m2": "area_m2",
    "diameter_mm": "diameter_mm",
    "confidence": "confidence",
    "views": "view_count",
    "resolution_mm": "gsd_mm",
    "severity_rule": "severity_rule",
}
_WGS84_COLUMNS = ("longitude", "latitude")
_DERIVED_COLUMNS = ("first_seen", "bearing_deg", "uncertainty_m", "x_m", "y_m", "z_m", "map_wkt")
_EVIDENCE_FIELDS_BY_COLUMN = {
    "length_uncertainty_m": "length_sigma_m",
    "width_uncertainty_mm": "width_sigma_mm",
    "area_uncertainty_m2": "area_sigma_m2",
    "truncated": "is_truncated",
    "scale_source": "scale_source",
}
_SURFACE_COLUMNS = ("surface", "surface_id", "min_z_m", "max_z_m", "inclination_deg")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_MIN_HORIZONTAL_COMPONENT = 0.1  # of a line's unit direction; a steeper line has no bearing
_MAX_CELL_LENGTH = 32767  # Excel's limit, in characters
_MAX_WKT_VERTICES = 1600


def get_columns(georeference: Georeference | None) -> tuple[str, ...]:
    wgs84_columns = _WGS84_COLUMNS if georeference else ()
    return (*_FIELDS_BY_COLUMN, *wgs84_columns, *_DERIVED_COLUMNS, *_EVIDENCE_FIELDS_BY_COLUMN, *_SURFACE_COLUMNS)


def build_row(defect: Defect, georeference: Georeference | None) -> Row:
    """Return the defect's value for each of `get_columns(georeference)`."""
    position, direction = _compute_position(defect), _compute_direction(defect)
    row = {column: getattr(defect, field) for column, field in _FIELDS_BY_COLUMN.items()}
    if georeference:
        row["longitude"], row["latitude"] = georeference.to_longitude_latitude(position[None])[0].round(8).tolist()
    map_yaw_deg = georeference.compute_yaw_deg(position) if georeference else 0
    row["first_seen"] = format_utc(defect.first_seen_s)
    row["bearing_deg"] = None if direction is None else _compute_bearing_deg(direction, map_yaw_deg)
    row["uncertainty_m"] = _compute_uncertainty_m(defect, position, georeference)
    row["x_m"], row["y_m"], row["z_m"] = position.round(3).tolist()
    row["map_wkt"] = _format_map_wkt(defect)
    row |= {column: getattr(defect, field) for column, field in _EVIDENCE_FIELDS_BY_COLUMN.items()}
    row["surface"], row["surface_id"] = defect.chart.surface_type, defect.chart.surface_id
    heights_m = shapely.get_coordinates(defect.geometry, include_z=True)[:, 2].round(3).tolist()
    row["min_z_m"], row["max_z_m"] = min(heights_m), max(heights_m)
    row["inclination_deg"] = None if direction is None else _compute_inclination_deg(direction)
    return row


def format_csv(rows: Iterable[Row], columns: Sequence[str], warnings: Sequence[str]) -> str:
    """Return the CSV text. Warnings are the name of an empty first column, since a comment line would break parsers."""
    buffer = io.StringIO()
    warning_columns = [f"WARNING: {' '.join(warnings)}"[:_MAX_CELL_LENGTH]] if warnings else []
    writer = csv.DictWriter(buffer, [*warning_columns, *columns])
    writer.writeheader()
    writer.writerows({column: _escape_formula(value) for column, value in row.items()} for row in rows)
    return buffer.getvalue()


def format_utc(stamp_s: float) -> str:
    return datetime.fromtimestamp(stamp_s, timezone.utc).isoformat(timespec="milliseconds")


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def _compute_position(defect: Defect) -> Float64Array:
    """Return the map position of an area's centroid, or of the point on a line that is nearest to its centroid."""
    geometry = rotate_geometry(defect.geometry, defect.chart.axes)
    if geometry.area:
        centroid = xy_to_complex(shapely.get_coordinates(geometry.centroid))
        return np.asarray(defect.chart.lift_points(centroid, defect.plane)[0])
    line = min(shapely.get_parts(geometry), key=geometry.centroid.distance)
    nearest_point = line.interpolate(line.project(geometry.centroid))
    return np.asarray(shapely.get_coordinates(nearest_point, include_z=True)[0] @ defect.chart.axes)


def _compute_direction(defect: Defect) -> Float64Array | None:
    """Return the unit vector in the map along a line's principal axis, or None for an area."""
    if defect.length_m is None:
        return None
    return defect.plane.rotate_to_map(compute_principal_axis(defect.plane_geometry))


def _compute_bearing_deg(direction: Float64Array, map_yaw_deg: float) -> int | None:
    """Return the bearing of `direction`, from 0 to 179."""
    x, y, _ = direction
    if np.hypot(x, y) <= _MIN_HORIZONTAL_COMPONENT:
        return None
    return round(90 - float(np.degrees(np.arctan2(y, x))) - map_yaw_deg) % 180


def _compute_inclination_deg(direction: Float64Array) -> int:
    """Return the angle of `direction` from the horizontal, from 0 to 90."""
    x, y, z = direction
    return round(float(np.degrees(np.arctan2(abs(z), np.hypot(x, y)))))


def _compute_uncertainty_m(defect: Defect, position: Float64Array, georeference: Georeference | None) -> float:
    georeference_error_m = georeference.compute_error_m(position) if georeference else 0
    return round(float(np.hypot(defect.position_sigma_m, georeference_error_m)), 3)


def _format_map_wkt(defect: Defect) -> str:
    """Return the geometry as WKT, simplified if necessary to fit in a spreadsheet's cell."""
    wkt, max_vertex_count = str(shapely.to_wkt(defect.geometry, rounding_precision=3)), _MAX_WKT_VERTICES
    while len(wkt) > _MAX_CELL_LENGTH:
        geometry = limit_vertex_count(defect.geometry, defect.chart.axes, max_vertex_count)
        wkt, max_vertex_count = str(shapely.to_wkt(geometry, rounding_precision=3)), max_vertex_count * 3 // 4
    return wkt
