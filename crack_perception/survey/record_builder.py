"""Converts a track to its stored record."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from crack_perception.geometry.georeference import Georeference
from crack_perception.models.defect_classes import DefectClass, SeverityMeasure, normalize_class_name
from crack_perception.survey import uncertainty
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.records import Defect
from crack_perception.survey.severity import (
    Grade,
    grade_severity,
    is_graded_by_diameter,
    requires_relief,
    withhold_high_grade,
)
from crack_perception.survey.tracking.line_measurements import MIN_HIGH_GRADE_WIDTH_PX
from crack_perception.survey.tracking.statistics import ViewStatistics
from crack_perception.survey.tracking.track import AreaMeasurements, DefectMeasurements, LineMeasurements, Track

_MAX_HIGH_GRADE_AREA_GSD_MM = 10  # in coarser images, a model confuses holes, cracks and stains
_NO_RELIEF_REASON = "the images do not distinguish it from a shadow or a stain"


class RecordBuilder:
    def __init__(self, config: SurveyConfig, defect_classes: Mapping[str, DefectClass]) -> None:
        self._config = config
        classes_by_name = {normalize_class_name(name): value for name, value in defect_classes.items()}
        self._oriented_classes = [
            classes_by_name[name]
            for name in ("longitudinal", "transverse")
            if name in classes_by_name and classes_by_name[name].geometry == "line"
        ]

    def build_record(self, track: Track, georeference: Georeference | None) -> Defect | None:
        """Measure and grade `track`. Return None if it has no confirmed geometry."""
        measurements = track.compute_measurements(self._config.hazard_width_mm / 1000)
        if measurements is None:
            return None
        defect_class, statistics = self._select_class(track, georeference), track.statistics
        sizes: dict[str, Any] = {}
        if measurements.line:
            sizes = _get_line_sizes(measurements.line, measurements.gsd_m, statistics)
        elif measurements.area:
            sizes = _get_area_sizes(measurements.area, measurements.gsd_m, statistics, defect_class)
        grade = self._grade_defect(defect_class, measurements, sizes)
        hazard_geometry = _select_hazard_geometry(defect_class, measurements) if grade.severity == "high" else None
        return Defect(
            id=track.id,
            class_name=defect_class.name,
            confidence=round(statistics.mean_score, 3),
            view_count=track.view_count,
            first_seen_s=track.first_seen_s,
            source_frames=track.best_views.source_frames,
            chart=track.chart,
            plane=statistics.mean_plane,
            geometry=_convert_to_map(measurements.geometry, track),
            is_truncated=measurements.is_truncated,
            scale_source=statistics.scale_source,
            position_std_m=statistics.position_std_m,
            position_sigma_m=uncertainty.compute_position_sigma_m(measurements, statistics),
            gsd_mm=_round_significant(1000 * measurements.gsd_m),
            severity=grade.severity,
            severity_rule=grade.rule,
            can_be_hazard=defect_class.can_be_hazard,
            hazard_geometry=hazard_geometry and _convert_to_map(hazard_geometry, track),
            **sizes,
        )

    def _select_class(self, track: Track, georeference: Georeference | None) -> DefectClass:
        """Return the track's class. Longitudinal and transverse follow the road, if its direction is known."""
        if len(self._oriented_classes) < 2 or track.defect_class not in self._oriented_classes:
            return track.defect_class
        road_direction = None
        if self._config.road_bearing_deg is not None and track.chart.surface_type != "wall":
            map_yaw_deg = georeference.compute_yaw_deg(track.statistics.mean_position) if georeference else 0
            yaw_rad = math.radians(90 - self._config.road_bearing_deg - map_yaw_deg)
            road_direction = complex(track.chart.project_points(np.array([math.cos(yaw_rad), math.sin(yaw_rad), 0])))
        alignment = track.orientation.compute_alignment(road_direction)
        longitudinal, transverse = self._oriented_classes
        return longitudinal if alignment > 0 else transverse if alignment < 0 else track.defect_class

    def _grade_defect(
        self, defect_class: DefectClass, measurements: DefectMeasurements, sizes: Mapping[str, Any]
    ) -> Grade:
        """Grade by the class's rule, and then withhold a high grade that the images do not support."""
        limits = self._config.severity_limits
        values: dict[SeverityMeasure, float | None] = {
            "width_mm": sizes.get("stretch_width_mm"),
            "diameter_mm": sizes.get("diameter_mm"),
            "area_m2": sizes.get("area_m2"),
        }
        grade = grade_severity(defect_class, values, limits)
        if grade.severity != "high":
            return grade
        if line := measurements.line:
            if grade_severity(defect_class, {"width_mm": _convert_to_mm(line.supported_width_m)}, limits) == grade:
                return grade
            is_narrow = (line.stretch_width_m or 0) < MIN_HIGH_GRADE_WIDTH_PX * measurements.gsd_m
            narrow_reason = f"it is under {MIN_HIGH_GRADE_WIDTH_PX:g} pixels wide"
            return withhold_high_grade(grade, narrow_reason if is_narrow else _NO_RELIEF_REASON)
        if 1000 * measurements.gsd_m > _MAX_HIGH_GRADE_AREA_GSD_MM:
            return withhold_high_grade(grade, f"no view is finer than {_MAX_HIGH_GRADE_AREA_GSD_MM} mm per pixel")
        if requires_relief(defect_class) and not (measurements.area and measurements.area.has_relief):
            return withhold_high_grade(grade, _NO_RELIEF_REASON)
        return grade


def _get_line_sizes(line: LineMeasurements, gsd_m: float, statistics: ViewStatistics) -> dict[str, Any]:
    width_m = line.mean_width_m
    return {
        "length_m": round(line.length_m, 3),
        "length_sigma_m": _round_significant(uncertainty.compute_length_sigma_m(line, statistics), 2),
        "width_status": line.width_status,
        "width_mm": _convert_to_mm(width_m),
        "width_sigma_mm": width_m and _convert_to_mm(uncertainty.compute_width_sigma_m(width_m, gsd_m, statistics), 2),
        "max_width_mm": _convert_to_mm(line.max_width_m),
        "stretch_width_mm": _convert_to_mm(line.stretch_width_m),
    }


def _get_area_sizes(
    area: AreaMeasurements, gsd_m: float, statistics: ViewStatistics, defect_class: DefectClass
) -> dict[str, Any]:
    diameter_m = 2 * math.sqrt(area.area_m2 / math.pi) if is_graded_by_diameter(defect_class) else None
    return {
        "area_m2": _round_significant(area.area_m2),
        "area_sigma_m2": _round_significant(uncertainty.compute_area_sigma_m2(area, gsd_m, statistics), 2),
        "diameter_mm": _convert_to_mm(diameter_m),
    }


def _select_hazard_geometry(defect_class: DefectClass, measurements: DefectMeasurements) -> shapely.Geometry | None:
    """Return what a wheel can drop into: a line's wide stretches, or a hole, which is a class graded by diameter."""
    if not defect_class.can_be_hazard:
        return None
    if measurements.line:
        return measurements.line.hazard_geometry
    return measurements.geometry if is_graded_by_diameter(defect_class) else None


def _convert_to_map(geometry: shapely.Geometry, track: Track) -> shapely.Geometry:
    """Track coordinates have the first view's pose error. Removing the mean correction averages it over all views."""
    correction = track.statistics.mean_correction
    offset = np.array([correction.real, correction.imag, 0])
    return shapely.transform(geometry, lambda points: (points - offset) @ track.chart.axes, include_z=True)


def _round_significant(value: float, digit_count: int = 3) -> float:
    return float(f"{value:.{digit_count}g}")


def _convert_to_mm(length_m: float | None, digit_count: int = 3) -> float | None:
    return None if length_m is None else _round_significant(1000 * length_m, digit_count)
