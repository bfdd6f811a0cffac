"""Upgrades survey.db from earlier formats. Migrations use plain JSON, never the current record types."""

import json
import math
import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any
from uuid import UUID, uuid5

import shapely

from crack_perception.geometry.map_shapes import lift_geometry
from crack_perception.geometry.plane import Plane

FORMAT_VERSION = 2

_FORMAT_1_ID_NAMESPACE = UUID("6f0d3c5e-8a41-4b7d-9c52-1e7b0a94d3f6")
_FORMAT_1_ERROR_PX = 2
_FORMAT_1_METADATA_RENAMES = {
    "detector": "detector_settings",
    "settings": "survey_settings",
    "bag_frames": "expected_frame_count",
    "located_frames": "located_frame_count",
    "unlocated_frames": "skipped_frame_counts",
}
_FORMAT_1_GEOREFERENCE_RENAMES = {"turn_deg": "yaw_deg"}
_FORMAT_1_DEFECT_RENAMES = {
    "type": "class_name",
    "views": "view_count",
    "branch_width_mm": "stretch_width_mm",
    "width": "width_status",
    "resolution_mm": "gsd_mm",
    "scatter_m": "position_std_m",
}


def read_format_version(connection: sqlite3.Connection) -> int:
    [version] = connection.execute("PRAGMA user_version").fetchone()
    return int(version)


def migrate_database(connection: sqlite3.Connection) -> None:
    """Upgrade the database to FORMAT_VERSION, inside the caller's transaction."""
    for version in range(read_format_version(connection), FORMAT_VERSION):
        _MIGRATIONS[version](connection)
        connection.execute(f"PRAGMA user_version = {version + 1}")


def _rename_keys(fields: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    return {renames.get(key, key): value for key, value in fields.items()}


def _migrate_format_1(connection: sqlite3.Connection) -> None:
    """Add the survey's id, rename fields, and copy into each record what format 1 derived from the settings."""
    [[metadata_json]] = connection.execute("SELECT json FROM flight")
    metadata = _rename_keys(json.loads(metadata_json), _FORMAT_1_METADATA_RENAMES)
    settings = metadata["survey_settings"]
    # The id is derived from the content, so that every read of an unmigrated file gives the same one.
    metadata["id"] = str(uuid5(_FORMAT_1_ID_NAMESPACE, metadata_json))
    metadata["min_views"] = settings["min_views"]
    if metadata["georeference"]:
        metadata["georeference"] = _rename_keys(metadata["georeference"], _FORMAT_1_GEOREFERENCE_RENAMES)
    connection.execute("UPDATE flight SET json = ?", [json.dumps(metadata)])

    plane = Plane.from_point(settings["surface_point"], tuple(settings["surface_normal"]))
    chart = {"surface_id": 1, "normal": plane.axes[2].tolist()}
    scale_source = "assumed" if settings["range_topic"] in ("", "none") else "range"
    for defect_id, defect_json in connection.execute("SELECT id, json FROM cracks").fetchall():
        defect = _migrate_format_1_defect(json.loads(defect_json), plane)
        defect |= {"chart": chart, "scale_source": scale_source}
        connection.execute("UPDATE cracks SET json = ? WHERE id = ?", [json.dumps(defect), defect_id])
    _migrate_format_1_coverage(connection, plane, chart)


def _migrate_format_1_defect(fields: Mapping[str, Any], reference_plane: Plane) -> dict[str, Any]:
    defect = _rename_keys(fields, _FORMAT_1_DEFECT_RENAMES)
    plane = Plane(reference_plane.normal, defect.pop("level_m"))
    geometry = lift_geometry(shapely.from_wkt(defect.pop("wkt")), plane.to_map)
    return defect | {
        "plane": asdict(plane),
        "geometry": geometry.wkb_hex,
        "position_sigma_m": math.hypot(defect["position_std_m"], _FORMAT_1_ERROR_PX * defect["gsd_mm"] / 1000),
        "can_be_hazard": defect["class_name"] != "repair",
        "is_truncated": None,
        "source_frames": [],
    }


def _migrate_format_1_coverage(connection: sqlite3.Connection, plane: Plane, chart: Mapping[str, Any]) -> None:
    blocks = connection.execute("SELECT u, v, wkb FROM coverage").fetchall()
    connection.execute("DROP TABLE coverage")
    connection.execute("CREATE TABLE coverage (key TEXT PRIMARY KEY, json TEXT)")
    for u, v, wkb in blocks:
        key = [chart["surface_id"], [u, v], None]
        patch = {"chart": chart, "block": [u, v], "min_crack_width_mm": None, "plane": asdict(plane)}
        patch["geometry"] = wkb.hex()
        connection.execute("INSERT INTO coverage VALUES (?, ?)", [json.dumps(key), json.dumps(patch)])


_MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _migrate_format_1}  # by the format that it reads
