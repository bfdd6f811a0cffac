"""Builds one survey from a sequence of frames and their detections."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import shapely

from crack_perception.arrays import Float64Array, ImageU8
from crack_perception.errors import SurveyError
from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.plane import Plane
from crack_perception.geometry.surface import Surface, SurfaceView
from crack_perception.geometry.transforms import LocalizationError
from crack_perception.imaging.quality import Flaw
from crack_perception.inference.engine import Detections
from crack_perception.models.defect_classes import DefectClass
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.draft import FrameContent, FrameOutcome, SurveyDraft
from crack_perception.survey.estimation.frame_locator import FrameLocator, FramePose, SensorReadings
from crack_perception.survey.estimation.patch_matching import TrackingImage
from crack_perception.survey.frame_header import FrameHeader
from crack_perception.survey.localizer import Localizer
from crack_perception.survey.measurement.observations import ImageObservation, extract_observations
from crack_perception.survey.records import CoverageKey, CoveragePatch, Defect, SurveyMetadata
from crack_perception.survey.revision import SurveyReviser
from crack_perception.survey.spill import SpillDict
from crack_perception.survey.store import DefectEntry, SurveyStore

SAVE_INTERVAL_S = 1.0
_MAX_POSE_LATENCY_S = 0.5
_MAX_PENDING_FRAMES = 256
_MAX_IDLE_SAVES = 10  # before a record leaves memory
_REVISION_TIME_BUDGET_S = 0.01  # in each call of `update_estimates`


class DetectorDescription(Protocol):
    """The part of a `Detector` that a survey reads."""

    @property
    def settings(self) -> Mapping[str, Any]: ...

    @property
    def defect_classes(self) -> Mapping[str, DefectClass]: ...


class _PendingFrame(NamedTuple):
    """A frame that is waiting for its pose. `update_estimates` reduces its image."""

    header: FrameHeader
    detection_count: int
    flaw: Flaw | None
    on_ids: Callable[[list[str]], None]
    skip_reason: str | None
    image_size: tuple[int, int]
    observations: list[ImageObservation]
    image: TrackingImage | None  # None with a `skip_reason`


class _PosedFrame(NamedTuple):
    """A surveyed frame that is waiting for `update_estimates`."""

    pose: FramePose
    readings: SensorReadings
    image: TrackingImage
    plane: Plane | None


class SurveyMapper:
    """Locates frames, tracks their defects and saves the records. One thread may add frames while another saves."""

    def __init__(
        self,
        config: SurveyConfig,
        detector: DetectorDescription,
        localizer: Localizer,
        store: SurveyStore | None = None,
        *,
        surface: Surface | None = None,
        expected_frame_count: int = 0,
        notes: Mapping[str, str] | None = None,
    ) -> None:
        """`surface` replaces the configured or estimated one. `notes` are stored with the detector's settings."""
        if store and not store.is_empty:
            raise SurveyError(f"{store.directory} already holds a survey; frames can only be added to a new one")
        self.config = config
        self.store = store
        self.last_view: SurfaceView | None = None
        self.last_skip_reason: str | None = None  # why the latest frame did not count as inspected
        self.is_recording_truncated = False
        self._detector = detector
        self._defect_classes = dict(detector.defect_classes)
        self._localizer = localizer
        self._notes = dict(notes or {})

        self._state_lock = threading.Lock()  # guards this group of fields
        self._pending_frames: deque[_PendingFrame] = deque()
        self._posed_frames: list[_PosedFrame] = []
        self._locator = FrameLocator(config, localizer, surface)
        self._reviser = SurveyReviser(config, self._defect_classes, self._locator)
        self._unposed_frame_counts: Counter[str] = Counter()  # by reason
        self._last_header: FrameHeader | None = None
        self._time_range_s: tuple[float, float] | None = None

        self._save_lock = threading.Lock()  # guards writes to this group of fields
        self.defects = SpillDict[int, Defect](_MAX_IDLE_SAVES)  # as of the last save, like `metadata`
        self.metadata = SurveyMetadata(
            min_views=config.min_views,
            expected_frame_count=expected_frame_count,
            survey_settings=config.model_dump(mode="json"),
            defect_classes=[defect_class.model_dump(mode="json") for defect_class in self._defect_classes.values()],
        )
        self._saved_draft = self._reviser.draft
        self._is_store_outdated = False  # whether it holds an earlier draft
        self._unsaved_defects: dict[int, DefectEntry | None] = {}
        self._unsaved_coverage: dict[CoverageKey, CoveragePatch] = {}
        with suppress(SurveyError):  # a full disk must not prevent the start of a flight; the next save raises again
            self.save()

    def add_frame(
        self, image: ImageU8 | None, detections: Detections, header: FrameHeader, on_ids: Callable[[list[str]], None]
    ) -> None:
        """Survey one frame, now or when its pose arrives.

        `on_ids` is then called, in frame order, with each detection's defect id, or "" where it has none.
        `image` is None if it was not decoded at full size because the localizer was missing an input.
        """
        self.update_estimates(time_budget_s=math.inf)  # so that a replay is deterministic
        skip_reason = self._get_skip_reason(image, header)
        image_size, observations, tracking_image = (0, 0), [], None
        if image is not None and not skip_reason:
            image_size, tracking_image = (image.shape[1], image.shape[0]), TrackingImage(image)
            observations = extract_observations(image, detections, self._defect_classes, header.reference)
        frame = _PendingFrame(
            header,
            len(detections.labels),
            detections.flaw,
            on_ids,
            skip_reason,
            image_size,
            observations,
            tracking_image,
        )
        with self._state_lock:
            self._last_header = header
            start_s, end_s = self._time_range_s or (header.stamp_s, header.stamp_s)
            self._time_range_s = min(start_s, header.stamp_s), max(end_s, header.stamp_s)
            self._pending_frames.append(frame)
            self._process_pending_frames(now_s=header.stamp_s)

    def update_estimates(self, time_budget_s: float = _REVISION_TIME_BUDGET_S) -> None:
        """Estimate the surface and the calibration from the frames so far, and revise the earlier ones.

        `add_frame` begins with this. Call it after publishing a frame's detections, so that it does not delay the next.
        After `time_budget_s`, the revision continues only at the minimum rate at which it terminates.
        """
        with self._state_lock:
            self._update_estimates(time_budget_s)

    def save(self, is_final: bool = False) -> None:
        """Update `defects` and `metadata`, and write the changes to the store.

        `is_final` stops waiting for poses. After a SurveyError, the next call writes the unsaved changes too.
        """
        with self._save_lock:
            georeference = self._localizer.compute_georeference(is_final)
            if is_final and self._start_final_revision():
                with suppress(SurveyError):  # the second save raises again
                    self._save_draft(georeference)  # first, because the process may be killed during a long revision
                with self._state_lock:
                    self._reviser.complete_revision()
            self._save_draft(georeference)

    def find_defects_near(self, map_point: Float64Array, radius_m: float) -> list[Defect]:
        """Return the saved defects within `radius_m` of a map point, horizontally."""
        with self._state_lock:
            defect_ids = self._reviser.draft.find_defect_ids_near(map_point, radius_m)
            defects = [self.defects[defect_id] for defect_id in defect_ids if defect_id in self.defects]
        return [defect for defect in defects if defect.geometry.dwithin(shapely.Point(map_point), radius_m)]

    def close(self) -> None:
        if self.store:
            self.store.close()

    def _start_final_revision(self) -> bool:
        """Process the remaining frames, and return whether a revision is in progress."""
        with self._state_lock:
            self._process_pending_frames(now_s=None)
            self._update_estimates()
            return self._reviser.start_final_revision()

    def _save_draft(self, georeference: Georeference | None) -> None:
        with self._state_lock:
            draft = self._reviser.draft
            track_ids = draft.recorder.pop_changed_ids()
            coverage = draft.recorder.pop_changed_coverage()
            self._update_metadata(georeference)
        if draft is not self._saved_draft:
            self._discard_saved_draft(kept_ids=set(map(draft.get_defect_id, track_ids)))
            self._saved_draft = draft
        self._unsaved_coverage |= coverage
        for track_id in track_ids:
            with self._state_lock:  # per record, so that a frame never waits for the whole save
                self._update_record(draft, track_id)
        self.defects.end_cycle()
        if self.store:
            self.store.save(self.metadata, self._unsaved_defects, self._unsaved_coverage, self._is_store_outdated)
        self._unsaved_defects, self._unsaved_coverage, self._is_store_outdated = {}, {}, False

    def _get_skip_reason(self, image: ImageU8 | None, header: FrameHeader) -> str | None:
        if missing_input := self._localizer.get_missing_input(header.frame_id):
            return missing_input
        if image is None:
            return "the image arrived before the first pose or calibration"
        last = self._last_header
        if last and (last.stamp_s, last.reference.source) == (header.stamp_s, header.reference.source):
            return "the image has the same stamp as the previous one"
        return None

    def _process_pending_frames(self, now_s: float | None) -> None:
        """Process frames in order, up to the first whose pose may still arrive. With `now_s` None, process all."""
        while self._pending_frames:
            frame = self._pending_frames[0]
            pose, skip_reason = None, frame.skip_reason
            if not skip_reason:
                try:
                    pose = self._locator.read_pose(frame.header, frame.image_size)
                except LocalizationError as error:
                    if now_s is not None and self._can_wait_for_pose(now_s - frame.header.stamp_s):
                        return
                    skip_reason = str(error)
            self._pending_frames.popleft()
            if pose and frame.image:
                outcome = self._record_frame(frame, pose, frame.image)
            else:
                self._unposed_frame_counts[str(skip_reason)] += 1
                outcome = FrameOutcome([""] * frame.detection_count, None, skip_reason)
            self.last_skip_reason = outcome.skip_reason
            self.last_view = outcome.view or self.last_view
            frame.on_ids(outcome.defect_ids)

    def _can_wait_for_pose(self, frame_age_s: float) -> bool:
        pose_timeout_s = self.config.max_pose_gap_s + _MAX_POSE_LATENCY_S
        pose_timeout_s += max(0, -self._locator.calibration.time_offset_s)
        return 0 <= frame_age_s <= pose_timeout_s and len(self._pending_frames) <= _MAX_PENDING_FRAMES

    def _record_frame(self, frame: _PendingFrame, pose: FramePose, image: TrackingImage) -> FrameOutcome:
        readings = self._locator.read_sensors(pose)
        content = FrameContent(frame.observations, frame.detection_count, frame.flaw, readings)
        outcome = self._reviser.add_frame(pose, content)
        self._posed_frames.append(_PosedFrame(pose, readings, image, outcome.view.plane if outcome.view else None))
        return outcome

    def _update_estimates(self, time_budget_s: float = math.inf) -> None:
        posed_frames, self._posed_frames = self._posed_frames, []
        for posed_frame in posed_frames:
            self._locator.add_image(*posed_frame)
        if posed_frames:
            self._reviser.advance_revision(len(posed_frames), time_budget_s)
        # Reducing an image releases its memory. A single pending image can wait, if it may not be needed.
        for frame in list(self._pending_frames)[-2:]:
            if frame.image and (len(self._pending_frames) > 1 or self._locator.needs_image(frame.header)):
                frame.image.prepare_pixels()

    def _update_metadata(self, georeference: Georeference | None) -> None:
        start_s, end_s = self._time_range_s or (None, None)
        draft, calibration = self._reviser.draft, self._locator.calibration
        changes = {
            "map_frame": self._localizer.map_frame,
            "georeference": georeference,
            "is_recording_truncated": self.is_recording_truncated,
            "start_s": start_s,
            "end_s": end_s,
            "located_frame_count": draft.located_frame_count,
            "skipped_frame_counts": dict(self._unposed_frame_counts + draft.skipped_frame_counts),
            "warnings": (*self._locator.list_warnings(), *self._reviser.list_warnings()),
            "corrections": tuple(self._reviser.list_corrections()),
            "time_offset_s": calibration.time_offset_s,
            "time_offset_sigma_s": calibration.time_offset_sigma_s,
            "detector_settings": {**self._detector.settings, **self._notes},
        }
        self.metadata = self.metadata.model_copy(update=changes)

    def _discard_saved_draft(self, kept_ids: set[int]) -> None:
        """Drop the previous draft's records, but for `kept_ids`, which stay visible until they are rebuilt."""
        with self._state_lock:
            for defect_id in set(self.defects) - kept_ids:
                del self.defects[defect_id]
        self._unsaved_defects, self._unsaved_coverage, self._is_store_outdated = {}, {}, True

    def _update_record(self, draft: SurveyDraft, track_id: int) -> None:
        """Rebuild the track's record, or delete it if the track no longer has one."""
        defect_id = draft.get_defect_id(track_id)
        if entry := draft.build_entry(track_id, self.metadata.georeference):
            self.defects[defect_id] = entry.defect
            self._unsaved_defects[defect_id] = entry
        elif self.defects.pop(defect_id, None):
            self._unsaved_defects[defect_id] = None
