"""The standard deviations of a defect's position and sizes.

Each is the root sum of squares of the views' errors in scale and timing and of the detector's own errors. Views of one
defect share these errors, so none is divided by the number of views. benchmarks/uncertainty.py checks the constants.
"""

import math

from crack_perception.survey.tracking.statistics import ViewStatistics
from crack_perception.survey.tracking.track import AreaMeasurements, DefectMeasurements, LineMeasurements

_POSITION_SIGMA_PX = 2
_END_SIGMA_CELLS = 8  # a crack tapers, so its ends are less certain than its sides
_LENGTH_SIGMA_RATIO = 0.02
# A crack with a low score is often detected only in part. These multiply (1 - score) ** 3 and its length.
_MISSED_LENGTH_RATIO, _MISSED_CENTER_RATIO = 1.7, 0.5
_WIDTH_SIGMA_PX = 0.5
_WIDTH_SIGMA_RATIO = 0.25  # a crack's sides slope and spall, so its edges are not sharply defined
_OUTLINE_SIGMA_PX = 2
_AREA_SIGMA_RATIO = 0.2  # an outline is a box or an ellipse, and not the defect's true shape


def compute_position_sigma_m(measurements: DefectMeasurements, statistics: ViewStatistics) -> float:
    sigmas_m = [statistics.position_std_m, statistics.position_sigma_m, _POSITION_SIGMA_PX * measurements.gsd_m]
    if line := measurements.line:
        sigmas_m.append(_END_SIGMA_CELLS * line.grid_resolution_m / 2)
        sigmas_m.append(_MISSED_CENTER_RATIO * (1 - statistics.mean_score) ** 3 * line.length_m)
    return math.hypot(*sigmas_m)


def compute_length_sigma_m(line: LineMeasurements, statistics: ViewStatistics) -> float:
    missed_sigma = _MISSED_LENGTH_RATIO * (1 - statistics.mean_score) ** 3
    relative_sigma = math.hypot(statistics.scale_sigma, _LENGTH_SIGMA_RATIO, missed_sigma)
    return math.hypot(relative_sigma * line.length_m, math.sqrt(2) * _END_SIGMA_CELLS * line.grid_resolution_m)


def compute_width_sigma_m(width_m: float, gsd_m: float, statistics: ViewStatistics) -> float:
    return math.hypot(statistics.scale_sigma * width_m, _WIDTH_SIGMA_RATIO * width_m, _WIDTH_SIGMA_PX * gsd_m)


def compute_area_sigma_m2(area: AreaMeasurements, gsd_m: float, statistics: ViewStatistics) -> float:
    relative_sigma = math.hypot(2 * statistics.scale_sigma, _AREA_SIGMA_RATIO)
    return math.hypot(relative_sigma * area.area_m2, area.area_std_m2, _OUTLINE_SIGMA_PX * gsd_m * area.perimeter_m)
