"""Data association: matches one frame's observations with existing tracks."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from crack_perception.geometry.planar import compute_bounds
from crack_perception.survey.charts import ChartView
from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.tracking.track import Match, Track, get_association_group

_MAX_AMBIGUOUS_POINTS = 40


class _Gate:
    """Selects the candidate observations for a track, by association group and bounding-box distance."""

    def __init__(self, observations: Sequence[SurfaceObservation], view: ChartView) -> None:
        self._observations = observations
        self._bounds = np.array([compute_bounds(observation.points) for observation in observations])
        self._margins_m = 2 * np.array(
            [view.compute_position_uncertainty_m(observation.points.mean()) for observation in observations]
        )

    def select_candidates(self, track: Track, max_distance_m: float) -> list[SurfaceObservation]:
        correction = track.pose_correction.real, track.pose_correction.imag
        track_min, track_max = np.reshape(track.bounds, (2, 2)) - correction
        gaps_m = np.maximum(track_min - self._bounds[:, 2:], self._bounds[:, :2] - track_max).max(axis=1)
        in_range = compress(self._observations, gaps_m <= max_distance_m + self._margins_m)
        return [
            observation for observation in in_range if get_association_group(observation) == track.association_group
        ]


def match_tracks(
    active_tracks: Sequence[Track],
    lost_tracks: Sequence[Track],
    observations: Sequence[SurfaceObservation],
    view: ChartView,
    max_drift_m: float,
) -> dict[Track, Match]:
    """Match active tracks by position, then lost tracks by shape. Return the matches in order of track id.

    Several tracks can match the same observation.
    """
    if not observations:
        return {}
    gate = _Gate(observations, view)
    matches: dict[Track, Match] = {}
    for track in active_tracks:
        candidates = gate.select_candidates(track, 0)
        if candidates and (match := track.associate(candidates, view)):
            matches[track] = match
    for track in lost_tracks:
        if match := _match_lost_track(track, lost_tracks, matches, gate, view, max_drift_m):
            matches[track] = match
    return {track: matches[track] for track in sorted(matches, key=lambda track: track.id)}


def _match_lost_track(
    track: Track,
    lost_tracks: Sequence[Track],
    matches: dict[Track, Match],
    gate: _Gate,
    view: ChartView,
    max_drift_m: float,
) -> Match | None:
    """Re-identify `track` by its shape, or else associate it by position."""
    candidates = gate.select_candidates(track, max_drift_m)
    if not candidates:
        return None
    lost_neighbors = [
        other
        for other in lost_tracks
        if other.id in track.covisible_ids and other not in matches and gate.select_candidates(other, max_drift_m)
    ]
    # The wider gate includes the observations of the lost neighbors.
    unassigned = _exclude_neighbor_observations(gate.select_candidates(track, 2 * max_drift_m), track, matches)
    if unassigned and (match := track.reidentify(unassigned, view, max_drift_m, lost_neighbors)):
        return match
    if lost_neighbors:
        candidates = [observation for observation in candidates if not _is_ambiguous(observation)]
    return track.associate(candidates, view) if candidates else None


def _exclude_neighbor_observations(
    observations: Sequence[SurfaceObservation], track: Track, matches: dict[Track, Match]
) -> list[SurfaceObservation]:
    """Remove the observations that are already matched with a track covisible with `track`."""
    neighbor_matches = [match for other, match in matches.items() if other.id in track.covisible_ids]
    assigned = {observation for match in neighbor_matches for observation in match.observations}
    return [observation for observation in observations if observation not in assigned]


def _is_ambiguous(observation: SurfaceObservation) -> bool:
    """Test whether an observation is so short and truncated that, after drift, it could belong to a neighbor."""
    return observation.is_truncated and len(observation.points) <= _MAX_AMBIGUOUS_POINTS
