"""The life cycle of tracks: creation, confirmation, merging and deletion."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import shapely

from crack_perception.geometry.planar import Bounds, expand_bounds
from crack_perception.survey.blocks import BlockIndex, list_blocks
from crack_perception.survey.charts import ChartView
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.spill import SpillDict
from crack_perception.survey.tracking.area_track import AreaTrack
from crack_perception.survey.tracking.association import match_tracks
from crack_perception.survey.tracking.line_track import LineTrack
from crack_perception.survey.tracking.orientation import TravelEstimator
from crack_perception.survey.tracking.registration import Similarity2D
from crack_perception.survey.tracking.track import Match, Track, get_association_group

_LOST_TIMEOUT_S = 1.0  # after this long without a view, the pose may have drifted
_MAX_MISS_COUNT = 4
_MAX_IDLE_FRAMES = 50  # out of range, before a track leaves memory
_MAX_TENTATIVE_AGE_FRAMES = 3000
_MAX_CONFLICT_BOUNDS_DIFFERENCE = 0.25  # as a fraction of the longest side
_MIN_LINE_TO_AREA_VIEW_RATIO = 2
_TRACK_TYPES = {"line": LineTrack, "area": AreaTrack}


def _are_conflicting(first: Track, second: Track) -> bool:
    """Test whether two tracks of different association groups are one defect, classified twice."""
    if first.association_group == second.association_group:
        return False
    bounds = np.array([first.bounds, second.bounds])
    tolerance_m = _MAX_CONFLICT_BOUNDS_DIFFERENCE * (bounds[:, 2:] - bounds[:, :2]).max()
    if np.ptp(bounds, axis=0).max() < tolerance_m:
        return True
    # Part of a wide crack can resemble an area, above all when only its end has entered the image.
    line, area = (first, second) if first.association_group is None else (second, first)
    min_ratio = _MIN_LINE_TO_AREA_VIEW_RATIO if area.has_central_view else 1
    return line.count_line_views(area.bounds) >= min_ratio * area.view_count


class DefectTracker:
    """Maintains one track per physical defect on one surface. A track is tentative until it has `min_views` views."""

    def __init__(self, config: SurveyConfig, id_generator: Iterator[int]) -> None:
        self.tracks = SpillDict[int, Track](_MAX_IDLE_FRAMES)
        self._min_views = config.min_views
        self._max_drift_m = config.max_drift_m
        self._id_generator = id_generator
        self._travel = TravelEstimator()
        self._frame_count = 0
        self._ids_by_block: defaultdict[BlockIndex, set[int]] = defaultdict(set)
        self._creation_frames: dict[int, int] = {}  # by track id, oldest first
        self._changed_ids: set[int] = set()

    def add_frame(self, observations: Sequence[SurfaceObservation], view: ChartView, count_misses: bool) -> list[int]:
        """Update the tracks with one frame, and return the track id of each observation.

        With `count_misses`, the frame is evidence against the tentative tracks that it covers but does not show.
        """
        self._frame_count += 1
        self.tracks.end_cycle()
        nearby_tracks = self._find_tracks_near(view.footprint.bounds, 2 * self._max_drift_m)
        active_tracks = [track for track in nearby_tracks if not self._is_lost(track, view)]
        lost_tracks = [track for track in nearby_tracks if self._is_lost(track, view)]
        matches = match_tracks(active_tracks, lost_tracks, observations, view, self._max_drift_m)

        assignments = self._merge_duplicate_tracks(matches)
        for observation in observations:
            if observation not in assignments:
                assignments[observation] = track = self._create_track(observation, view)
                matches[track] = Match(Similarity2D(), [observation])
        self._update_tracks(matches, view)
        if matches:  # a line's new view can outrank any area on it
            self._changed_ids.update(track.id for track in nearby_tracks if track.association_group is not None)

        if count_misses:
            self._prune_tentative_tracks([track for track in nearby_tracks if track not in matches], view)
        self._expire_tentative_tracks()
        return [assignments[observation].id for observation in observations]

    def is_reportable(self, track: Track) -> bool:
        """Test whether `track` is confirmed and outranks its conflicting tracks, by view count and then by age."""
        candidates = [track, *self._find_conflicting_tracks(track)]
        return self._is_confirmed(track) and track is max(candidates, key=lambda other: (other.view_count, -other.id))

    def pop_changed_ids(self) -> set[int]:
        """Return the ids whose records may have changed since the last call, including those of deleted tracks."""
        changed_ids, self._changed_ids = self._changed_ids, set()
        for track_id in [track_id for track_id in changed_ids if track_id in self.tracks]:
            changed_ids.update(other.id for other in self._find_conflicting_tracks(self.tracks[track_id]))
        return changed_ids

    def find_ids_near(self, bounds: Bounds, radius_m: float) -> list[int]:
        """Return the ids in the blocks within `radius_m` of `bounds`, oldest first. Some can be farther away."""
        blocks = list_blocks(expand_bounds(bounds, radius_m))
        return sorted({track_id for block in blocks for track_id in self._ids_by_block.get(block, ())})

    def _find_tracks_near(self, bounds: Bounds, radius_m: float) -> list[Track]:
        return [self.tracks[track_id] for track_id in self.find_ids_near(bounds, radius_m)]

    def _is_confirmed(self, track: Track) -> bool:
        return track.view_count >= self._min_views

    def _is_lost(self, track: Track, view: ChartView) -> bool:
        has_timed_out = abs(view.stamp_s - track.last_seen_s) > _LOST_TIMEOUT_S
        return self._max_drift_m > 0 and self._is_confirmed(track) and has_timed_out

    def _find_conflicting_tracks(self, track: Track) -> list[Track]:
        return [other for other in self._find_tracks_near(track.last_bounds, 0) if _are_conflicting(track, other)]

    def _merge_duplicate_tracks(self, matches: dict[Track, Match]) -> dict[SurfaceObservation, Track]:
        """Merge tracks that match the same observation into the oldest, and return each observation's track."""
        assignments: dict[SurfaceObservation, Track] = {}
        for track in list(matches):
            observations = matches[track].observations
            duplicates = {assignments[observation] for observation in observations if observation in assignments}
            oldest, *newer_tracks = sorted({track, *duplicates}, key=lambda duplicate: duplicate.id)
            for newer in newer_tracks:
                matches[oldest] = self._merge_tracks(oldest, matches[oldest], newer, matches.pop(newer))
            assignments.update(dict.fromkeys(matches[oldest].observations, oldest))
        return assignments

    def _merge_tracks(self, target: Track, target_match: Match, source: Track, source_match: Match) -> Match:
        """Merge `source` into `target`, and return the target's match with the observations of both."""
        point = source_match.observations[0].points.mean()
        target_correction = target_match.track_from_view.compute_displacement(point)
        source_correction = source_match.track_from_view.compute_displacement(point)
        target.merge_track(source, complex(target_correction - source_correction))
        self._index_track(target, source.blocks)
        self._delete_track(source)
        unique_observations = dict.fromkeys(target_match.observations + source_match.observations)
        return Match(target_match.track_from_view, list(unique_observations))

    def _create_track(self, observation: SurfaceObservation, view: ChartView) -> Track:
        track_type = _TRACK_TYPES[observation.image_observation.defect_class.geometry]
        track = track_type(next(self._id_generator), get_association_group(observation), view)
        self.tracks[track.id] = track
        self._creation_frames[track.id] = self._frame_count
        return track

    def _index_track(self, track: Track, blocks: Iterable[BlockIndex]) -> None:
        for block in blocks:
            track.blocks.add(block)
            self._ids_by_block[block].add(track.id)

    def _delete_track(self, track: Track) -> None:
        del self.tracks[track.id]
        for block in track.blocks:
            self._ids_by_block[block].discard(track.id)
        self._changed_ids.add(track.id)

    def _update_tracks(self, matches: dict[Track, Match], view: ChartView) -> None:
        travel_axis = self._travel.add_view(view)
        visible_ids = {track.id for track in matches}
        for track, match in matches.items():
            track.add_view(match, view, travel_axis)
            track.covisible_ids |= visible_ids - {track.id}
            self._index_track(track, list_blocks(track.last_bounds))
        self._changed_ids |= visible_ids

    def _prune_tentative_tracks(self, unmatched_tracks: Sequence[Track], view: ChartView) -> None:
        """Count a miss for each tentative or truncated track in the footprint, and delete those with too many."""
        for track in unmatched_tracks:
            is_confirmed = self._is_confirmed(track)
            if track.id not in self.tracks or (is_confirmed and not track.is_truncated):
                continue
            bounding_box = shapely.box(*track.bounds)
            if view.footprint.contains(bounding_box if is_confirmed else bounding_box.centroid):
                track.miss_count += 1
            if track.miss_count > _MAX_MISS_COUNT:
                self._delete_track(track)

    def _expire_tentative_tracks(self) -> None:
        """Delete the tracks that are still tentative at the maximum age, which bounds memory on a long flight."""
        while self._creation_frames:
            track_id, creation_frame = next(iter(self._creation_frames.items()))
            if self._frame_count - creation_frame < _MAX_TENTATIVE_AGE_FRAMES:
                return
            del self._creation_frames[track_id]
            track = self.tracks.get(track_id)
            if track and not self._is_confirmed(track):
                self._delete_track(track)
