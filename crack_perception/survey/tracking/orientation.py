"""Decides whether a line runs along or across the road.

An undirected angle is represented by its doubled unit vector, `direction ** 2`, so that opposite directions add up.
"""

from dataclasses import dataclass

from crack_perception.arrays import ComplexPoints
from crack_perception.survey.charts import ChartView

_BASELINE_RATIO = 0.2  # to the camera's distance; a shorter displacement is mostly pose noise
_MIN_STEP_M = 1e-3


class TravelEstimator:
    """Estimates the direction of travel over a surface. A hover keeps the last direction."""

    def __init__(self) -> None:
        self._anchor: complex | None = None
        self._last_point = 0j
        self._axis = 0j

    def add_view(self, view: ChartView) -> complex:
        """Return the doubled direction of travel times the distance since the last view, or 0 if it is unknown."""
        point = view.nadir_point
        if self._anchor is None:
            self._anchor = point
        displacement = point - self._anchor
        if abs(displacement) >= _BASELINE_RATIO * view.distance_m:
            self._anchor, self._axis = point, (displacement / abs(displacement)) ** 2
        step_m, self._last_point = abs(point - self._last_point), point
        return self._axis * min(max(step_m, _MIN_STEP_M), view.distance_m)


@dataclass
class OrientationVotes:
    axis_sum: complex = 0j  # of the doubled tangents
    travel_alignment: float = 0.0  # positive along the direction of travel, and negative across it

    def add_tangents(self, tangents: ComplexPoints, travel_axis: complex) -> None:
        """Each view is compared with its own direction of travel, so that a line can follow a curved road."""
        axis = complex((tangents**2).sum())
        self.axis_sum += axis
        self.travel_alignment += (axis * travel_axis.conjugate()).real

    def merge_votes(self, other: "OrientationVotes") -> None:
        self.axis_sum += other.axis_sum
        self.travel_alignment += other.travel_alignment

    def compute_alignment(self, road_direction: complex | None) -> float:
        """Return a value that is positive along the road, negative across it, and 0 if that is unknown."""
        if road_direction is None:
            return self.travel_alignment
        return (self.axis_sum * road_direction.conjugate() ** 2).real
