"""The state of one tracked defect that does not depend on its geometry type."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import shapely

from crack_perception.geometry.planar import Bounds, compute_bounds
from crack_perception.models.defect_classes import DefectClass
from crack_perception.survey.blocks import BlockIndex
from crack_perception.survey.charts import ChartView
from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.records import WidthStatus
from crack_perception.survey.tracking.best_views import BestViews, compute_view_quality
from crack_perception.survey.tracking.orientation import OrientationVotes
from crack_perception.survey.tracking.registration import Similarity2D
from crack_perception.survey.tracking.statistics import ViewStatistics

_TrackT = TypeVar("_TrackT", bound="Track")


class Match(NamedTuple):
    """One frame's observations of a track."""

    track_from_view: Similarity2D  # corrects the frame's pose error
    observations: list[SurfaceObservation]


class LineMeasurements(NamedTuple):
    length_m: float
    grid_resolution_m: float
    width_status: WidthStatus
    mean_width_m: float | None
    max_width_m: float | None
    stretch_width_m: float | None  # of the widest stretch
    supported_width_m: float  # of the widest stretch that has the evidence for a high grade, or 0
    hazard_geometry: shapely.Geometry | None  # those stretches that are at least as wide as `hazard_width_m`


class AreaMeasurements(NamedTuple):
    area_m2: float
    area_std_m2: float  # over the views that show all of it
    perimeter_m: float
    has_relief: bool


class DefectMeasurements(NamedTuple):
    """A line's or an area's measurements. Geometries are in the track's chart coordinates, with heights."""

    geometry: shapely.Geometry
    gsd_m: float
    is_truncated: bool
    line: LineMeasurements | None = None
    area: AreaMeasurements | None = None


def get_association_group(observation: SurfaceObservation) -> str | None:
    """Return the key that an observation must share with a track: an area's class name, or None for any line.

    Line classes are not distinguished, because a change of heading swaps longitudinal and transverse.
    """
    defect_class = observation.image_observation.defect_class
    return defect_class.name if defect_class.geometry == "area" else None


class Track(ABC):
    """A defect's fused geometry. Its coordinates are those of its first view; later views are registered to them."""

    def __init__(self, track_id: int, association_group: str | None, view: ChartView) -> None:
        self.id = track_id
        self.association_group = association_group
        self.first_seen_s = self.last_seen_s = view.stamp_s
        self.miss_count = 0  # frames that covered the track without detecting it, since its last view
        self.covisible_ids: set[int] = set()  # tracks seen in the same frame, which cannot be duplicates from drift
        self.pose_correction = 0j  # the translation from the last view's coordinates to the track's
        self.has_central_view = False
        self.chart = view.chart
        self.last_bounds: Bounds = (0, 0, 0, 0)  # of its last observations
        self.blocks: set[BlockIndex] = set()  # under which the tracker has indexed it
        self.orientation = OrientationVotes()
        self.statistics = ViewStatistics()
        self.best_views = BestViews()
        self._class_votes: Counter[DefectClass] = Counter()

    @property
    def view_count(self) -> int:
        return self.statistics.view_count

    @property
    def defect_class(self) -> DefectClass:
        """The class of the largest number of observed points."""
        return self._class_votes.most_common(1)[0][0]

    @property
    def is_truncated(self) -> bool:
        """Whether the track is an area with only truncated views, in which the end of a wide crack resembles one."""
        return False

    @property
    @abstractmethod
    def bounds(self) -> Bounds: ...

    def count_line_views(self, bounds: Bounds) -> int:
        """Return the number of views that showed the track as a line within `bounds`."""
        return 0

    @abstractmethod
    def associate(self, observations: Sequence[SurfaceObservation], view: ChartView) -> Match | None:
        """Match the observations that lie at the track's position, given its last pose correction."""

    @abstractmethod
    def reidentify(
        self,
        observations: Sequence[SurfaceObservation],
        view: ChartView,
        max_drift_m: float,
        lost_neighbors: Sequence["Track"],
    ) -> Match | None:
        """Match observations by shape, up to `max_drift_m` away. `lost_neighbors` are assumed to share the drift."""

    @abstractmethod
    def compute_measurements(self, hazard_width_m: float) -> DefectMeasurements | None:
        """Measure the fused geometry. Return None if too little of it is confirmed."""

    @abstractmethod
    def _update_geometry(self, match: Match, view: ChartView) -> None: ...

    @abstractmethod
    def _merge_geometry(self: _TrackT, other: _TrackT, translation: complex) -> None: ...

    def add_view(self, match: Match, view: ChartView, travel_axis: complex) -> None:
        """Update the track with one frame's observations of it. `travel_axis` is from `TravelEstimator`."""
        best = max(match.observations, key=compute_view_quality)
        center = complex(best.points.mean())
        self.pose_correction = complex(match.track_from_view.compute_displacement(center))
        points = np.concatenate([observation.points for observation in match.observations])
        self.last_bounds = compute_bounds(match.track_from_view.apply(points))
        self.last_seen_s = view.stamp_s
        self.miss_count = 0
        self.has_central_view |= best.is_central
        view_statistics = ViewStatistics.from_view(view, center, best.image_observation.score, self.pose_correction)
        self.statistics.merge_statistics(view_statistics, translation=0, view_count=1)
        self.best_views.add_view(match.observations)
        for observation in match.observations:
            self._class_votes[observation.image_observation.defect_class] += len(observation.points)
            self.orientation.add_tangents(observation.tangents, travel_axis)
        self._update_geometry(match, view)

    def merge_track(self: _TrackT, other: _TrackT, translation: complex) -> None:
        """Merge another track of the same defect. `translation` converts its coordinates to this track's."""
        self._merge_geometry(other, translation)
        # Covisible tracks are assumed to have all the frames of the shorter one in common, which count once.
        shared_view_count = min(self.view_count, other.view_count) if other.id in self.covisible_ids else 0
        self.statistics.merge_statistics(other.statistics, translation, other.view_count - shared_view_count)
        self.best_views.merge_views(other.best_views)
        self.orientation.merge_votes(other.orientation)
        self._class_votes += other._class_votes
        self.has_central_view |= other.has_central_view
        self.covisible_ids |= other.covisible_ids
