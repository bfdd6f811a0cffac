"""One version of a survey: the records, coverage and frame counts that one sequence of views gives."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from crack_perception.arrays import Float64Array
from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.surface import SurfaceView
from crack_perception.geometry.transforms import LocalizationError
from crack_perception.imaging.quality import Flaw
from crack_perception.survey.estimation.frame_locator import FrameLocator, FramePose, SensorReadings
from crack_perception.survey.measurement.observations import ImageObservation
from crack_perception.survey.recorder import SurveyRecorder
from crack_perception.survey.store import DefectEntry


class FrameContent(NamedTuple):
    """What was extracted from a frame's image and from the sensors, none of which depends on an estimate."""

    observations: Sequence[ImageObservation]
    detection_count: int
    flaw: Flaw | None
    readings: SensorReadings


class FrameOutcome(NamedTuple):
    defect_ids: list[str]  # for each detection; "" where it has none
    view: SurfaceView | None
    skip_reason: str | None  # why the frame does not count as inspected


class SurveyDraft:
    """A defect's id is its track's, unless `inherit_ids` gave it the one that an earlier draft published."""

    def __init__(self, recorder: SurveyRecorder, locator: FrameLocator) -> None:
        self.recorder = recorder
        self.located_frame_count = 0
        self.skipped_frame_counts: Counter[str] = Counter()
        self._locator = locator
        self._inherited_ids: dict[str, str] = {}  # by track id

    def add_frame(self, pose: FramePose, content: FrameContent) -> FrameOutcome:
        """Locate and record a frame. A flawed frame is tracked, but counts as skipped."""
        try:
            view = self._locator.compute_view(pose, content.readings)
        except LocalizationError as error:
            self.skipped_frame_counts[str(error)] += 1
            return FrameOutcome([""] * content.detection_count, None, str(error))
        skip_reason = f"the image is too {content.flaw} to count as inspected" if content.flaw else None
        if skip_reason:
            self.skipped_frame_counts[skip_reason] += 1
        else:
            self.located_frame_count += 1
        track_ids = self.recorder.add_view(view, content.observations, content.detection_count, not content.flaw)
        return FrameOutcome(self.convert_to_defect_ids(track_ids), view, skip_reason)

    def inherit_ids(self, id_pair_counts: Counter[tuple[str, str]]) -> None:
        """Give tracks earlier ids, one to one. `id_pair_counts` counts detections by track id and earlier id."""
        used_ids = set()
        for (track_id, earlier_id), _ in id_pair_counts.most_common():
            if track_id and earlier_id and track_id not in self._inherited_ids and earlier_id not in used_ids:
                self._inherited_ids[track_id] = earlier_id
                used_ids.add(earlier_id)

    def convert_to_defect_ids(self, track_ids: Sequence[str]) -> list[str]:
        return [self._inherited_ids.get(track_id, track_id) for track_id in track_ids]

    def get_defect_id(self, track_id: int) -> int:
        return int(self._inherited_ids.get(str(track_id), track_id))

    def build_entry(self, track_id: int, georeference: Georeference | None) -> DefectEntry | None:
        entry = self.recorder.build_entry(track_id, georeference)
        return entry and entry._replace(defect=entry.defect.model_copy(update={"id": self.get_defect_id(track_id)}))

    def find_defect_ids_near(self, map_point: Float64Array, radius_m: float) -> list[int]:
        return sorted(map(self.get_defect_id, self.recorder.find_track_ids_near(map_point, radius_m)))
