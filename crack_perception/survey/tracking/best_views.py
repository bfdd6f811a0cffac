"""Selects the frames that show a defect best: they become its source frames, and the first its thumbnail."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from crack_perception.survey.measurement.projection import SurfaceObservation
from crack_perception.survey.records import SourceFrame

MAX_SOURCE_FRAMES = 10  # bounds the size of a record during a long hover
_JPEG_QUALITY = 80


class _RankedFrame(NamedTuple):
    quality: float
    source_frame: SourceFrame


def compute_view_quality(observation: SurfaceObservation) -> float:
    """Return the observation's extent in pixels times its score, doubled if it is not truncated."""
    image_observation = observation.image_observation
    extent_px = np.ptp(image_observation.points_px, axis=0).max()
    completeness = 1 if observation.is_truncated else 2
    return float(extent_px * (image_observation.score + 1e-6) * completeness)  # a score can be 0


class BestViews:
    def __init__(self) -> None:
        self.thumbnail_jpeg = b""
        self._ranked_frames: list[_RankedFrame] = []  # best first

    @property
    def source_frames(self) -> tuple[SourceFrame, ...]:
        return tuple(ranked.source_frame for ranked in self._ranked_frames)

    def add_view(self, observations: Sequence[SurfaceObservation]) -> None:
        """Rank one frame by the best of its `observations` of the defect."""
        best = max(observations, key=compute_view_quality)
        quality = compute_view_quality(best)
        if self._is_new_best(quality):
            _, jpeg = cv2.imencode(".jpg", best.image_observation.thumbnail, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            self.thumbnail_jpeg = jpeg.tobytes()
        boxes_xyxy = np.array([observation.image_observation.box_xyxy for observation in observations], float)
        x0, y0 = boxes_xyxy[:, :2].min(axis=0).round(1)
        x1, y1 = boxes_xyxy[:, 2:].max(axis=0).round(1)
        source_frame = SourceFrame(reference=best.image_observation.frame, box_xyxy=(x0, y0, x1, y1))
        self._insert_frames([_RankedFrame(quality, source_frame)])

    def merge_views(self, other: "BestViews") -> None:
        if other._ranked_frames and self._is_new_best(other._ranked_frames[0].quality):
            self.thumbnail_jpeg = other.thumbnail_jpeg
        self._insert_frames(other._ranked_frames)

    def _is_new_best(self, quality: float) -> bool:
        return not self._ranked_frames or quality > self._ranked_frames[0].quality

    def _insert_frames(self, ranked_frames: list[_RankedFrame]) -> None:
        """Keep the best entries, and only the best one of each frame."""
        by_reference = {}
        for ranked in sorted(self._ranked_frames + ranked_frames, key=lambda ranked: -ranked.quality):
            if ranked.source_frame.reference not in by_reference:
                by_reference[ranked.source_frame.reference] = ranked
        self._ranked_frames = list(by_reference.values())[:MAX_SOURCE_FRAMES]
