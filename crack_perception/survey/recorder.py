"""Turns located frames into defect records and coverage, on any number of surfaces."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from crack_perception.arrays import Float64Array
from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.surface import SurfaceView
from crack_perception.models.defect_classes import DefectClass
from crack_perception.survey.charts import Atlas, Chart
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.coverage import CoverageAccumulator
from crack_perception.survey.measurement.observations import ImageObservation
from crack_perception.survey.measurement.projection import project_observation
from crack_perception.survey.record_builder import RecordBuilder
from crack_perception.survey.records import CoverageKey, CoveragePatch
from crack_perception.survey.store import DefectEntry
from crack_perception.survey.tracking.tracker import DefectTracker


class _SurfaceState(NamedTuple):
    tracker: DefectTracker
    coverage: CoverageAccumulator


class SurveyRecorder:
    """Keeps the tracks and the coverage of each surface. Track ids are unique across surfaces. Not thread-safe."""

    def __init__(
        self, config: SurveyConfig, defect_classes: Mapping[str, DefectClass], track_ids: Iterator[int]
    ) -> None:
        self._config = config
        self._record_builder = RecordBuilder(config, defect_classes)
        self._atlas = Atlas()
        self._surfaces: dict[Chart, _SurfaceState] = {}
        self._track_ids = track_ids

    def add_view(
        self, view: SurfaceView, observations: Sequence[ImageObservation], detection_count: int, is_inspected: bool
    ) -> list[str]:
        """Add one frame, and return each detection's track id, or "" where it has none.

        Only a frame that `is_inspected` adds coverage, and is evidence against the defects that it does not show.
        """
        chart_view = self._atlas.assign_view(view)
        if chart_view.chart not in self._surfaces:
            self._surfaces[chart_view.chart] = _SurfaceState(
                DefectTracker(self._config, self._track_ids),
                CoverageAccumulator(chart_view.chart, self._config.min_views),
            )
        tracker, coverage = self._surfaces[chart_view.chart]
        if is_inspected:
            coverage.add_view(chart_view)

        candidates = (project_observation(observation, chart_view) for observation in observations)
        projected = [observation for observation in candidates if observation]
        track_ids = tracker.add_frame(projected, chart_view, count_misses=is_inspected)
        detection_ids = [""] * detection_count
        # In order of length, so that a detection with several observations gets the id of the longest.
        for index in sorted(range(len(projected)), key=lambda index: len(projected[index].points)):
            for detection_index in projected[index].image_observation.detection_indices:
                detection_ids[detection_index] = str(track_ids[index])
        return detection_ids

    def pop_changed_ids(self) -> set[int]:
        """Return the ids whose records may have changed since the last call, including those of deleted tracks."""
        return {track_id for tracker, _ in self._surfaces.values() for track_id in tracker.pop_changed_ids()}

    def pop_changed_coverage(self) -> dict[CoverageKey, CoveragePatch]:
        patches: dict[CoverageKey, CoveragePatch] = {}
        for _, coverage in self._surfaces.values():
            patches |= coverage.pop_changed_patches()
        return patches

    def build_entry(self, track_id: int, georeference: Georeference | None) -> DefectEntry | None:
        """Return the track's record and thumbnail, or None if it has no record."""
        for tracker, _ in self._surfaces.values():
            if (track := tracker.tracks.get(track_id)) and tracker.is_reportable(track):
                defect = self._record_builder.build_record(track, georeference)
                return DefectEntry(defect, track.best_views.thumbnail_jpeg) if defect else None
        return None

    def find_track_ids_near(self, map_point: Float64Array, radius_m: float) -> list[int]:
        """Return, in order, the ids of the tracks within `radius_m` of `map_point`. Some can be farther away."""
        track_ids = []
        for chart, (tracker, _) in self._surfaces.items():
            point = complex(chart.project_points(map_point))
            track_ids += tracker.find_ids_near((point.real, point.imag, point.real, point.imag), radius_m)
        return sorted(track_ids)
