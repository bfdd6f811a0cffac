"""Running statistics over a track's views."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from crack_perception.arrays import Float64Array
from crack_perception.geometry.plane import Plane
from crack_perception.survey.charts import ChartView


@dataclass
class ViewStatistics:
    """Means over views. A view's pose correction is the translation that registration applied to its observation."""

    view_count: int = 0
    mean_score: float = 0.0
    mean_correction: complex = 0j
    correction_variance: float = 0.0
    mean_position: Float64Array = field(default_factory=lambda: np.zeros(3))  # of its observations, in the map
    mean_normal: Float64Array = field(default_factory=lambda: np.zeros(3))
    # Errors that consecutive views share, which therefore do not average out:
    scale_sigma: float = 0.0  # relative
    position_sigma_m: float = 0.0  # from scale and timing
    scale_sources: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_view(cls, view: ChartView, point: complex, score: float, correction: complex) -> "ViewStatistics":
        """Return the statistics of one view that shows a defect at the chart point `point`."""
        surface_view = view.surface_view
        range_m = math.hypot(view.distance_m, abs(point - view.nadir_point))
        return cls(
            view_count=1,
            mean_score=score,
            mean_correction=correction,
            mean_position=view.chart.lift_points(np.array([point]), view.plane)[0],
            mean_normal=view.plane.axes[2],
            scale_sigma=surface_view.scale_sigma,
            position_sigma_m=math.hypot(surface_view.scale_sigma * range_m, surface_view.timing_sigma_m),
            scale_sources=Counter([surface_view.scale_source]),
        )

    @property
    def position_std_m(self) -> float:
        """The standard deviation of the defect's position over its views, before registration."""
        return math.sqrt(self.correction_variance)

    @property
    def mean_plane(self) -> Plane:
        normal = self.mean_normal / np.linalg.norm(self.mean_normal)
        return Plane.from_point(self.mean_position, tuple(normal.tolist()))

    @property
    def scale_source(self) -> str:
        """The source of scale of the most views."""
        return self.scale_sources.most_common(1)[0][0]

    def merge_statistics(self, other: "ViewStatistics", translation: complex, view_count: int) -> None:
        """Add `view_count` average views of `other`, with `translation` added to each of their corrections."""
        self.view_count += view_count
        weight = view_count / self.view_count
        difference = other.mean_correction + translation - self.mean_correction
        self.mean_correction += weight * difference
        self.correction_variance += weight * (other.correction_variance - self.correction_variance)
        self.correction_variance += weight * (1 - weight) * abs(difference) ** 2
        for name in ("mean_score", "mean_position", "mean_normal", "scale_sigma", "position_sigma_m"):
            setattr(self, name, getattr(self, name) + weight * (getattr(other, name) - getattr(self, name)))
        self.scale_sources += other.scale_sources
