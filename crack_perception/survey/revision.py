"""Surveys the early frames again when the estimates that located them have improved."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from itertools import count

from crack_perception.imaging.quality import Flaw
from crack_perception.models.defect_classes import DefectClass
from crack_perception.survey.config import SurveyConfig
from crack_perception.survey.draft import FrameContent, FrameOutcome, SurveyDraft
from crack_perception.survey.estimation.frame_locator import FrameLocator, FramePose
from crack_perception.survey.estimation.motion import compute_angle_rad
from crack_perception.survey.recorder import SurveyRecorder
from crack_perception.survey.spill import SpillDict

_MAX_JOURNAL_FRAMES = 6000
_MAX_JOURNAL_BYTES = 512 * 2**20  # of thumbnails
_MAX_JOURNAL_DURATION_S = 3600  # limits the locator's history while the camera is stationary
_MAX_STATIONARY_FRAMES = 30  # in the journal, for each pose and defect
_MAX_STATIONARY_DISTANCE_M = 0.1
_MAX_STATIONARY_ANGLE_RAD = math.radians(3)
_MAX_REVISION_RATE = 4  # revised frames per new frame
_MIN_REVISION_RATE = 1.5  # regardless of the time budget; above 1, so that a revision terminates
_MIN_PARALLAX_SAMPLES = 12  # with which the first planes are worth revising

PENDING_REVISION_WARNING = (
    "The revision of the earlier frames is incomplete, so their records lack the latest correction or refusal of "
    "the poses, and may be wrong."
)


class _StationaryFilter:
    """Identifies the frames of a stationary camera that add nothing to the earlier ones."""

    def __init__(self) -> None:
        self._reference: FramePose | None = None
        self._flaw: Flaw | None = None
        self._frame_counts: Counter[str | None] = Counter()  # since `_reference`, by defect id and by skip reason

    def is_redundant(self, pose: FramePose, flaw: Flaw | None, outcome: FrameOutcome) -> bool:
        """Count the next frame, and test whether enough frames had the same pose, flaw, skip reason and defects."""
        if flaw != self._flaw or not self._is_stationary(pose):
            self._reference, self._flaw, self._frame_counts = pose, flaw, Counter()
        keys = {outcome.skip_reason, *outcome.defect_ids}
        self._frame_counts.update(keys)
        return all(self._frame_counts[key] > _MAX_STATIONARY_FRAMES for key in keys)

    def _is_stationary(self, pose: FramePose) -> bool:
        if self._reference is None:
            return False
        first, second = self._reference.reported.map_from_camera, pose.reported.map_from_camera
        return (
            math.dist(first[:3, 3], second[:3, 3]) < _MAX_STATIONARY_DISTANCE_M
            and compute_angle_rad(first[:3, :3], second[:3, :3]) < _MAX_STATIONARY_ANGLE_RAD
        )


class SurveyReviser:
    """Keeps a journal of the frames in a temporary file until the calibration has settled.

    A revision builds a new draft from the journal, a few frames at a time, and replaces `draft` once it has caught up.
    """

    def __init__(self, config: SurveyConfig, defect_classes: Mapping[str, DefectClass], locator: FrameLocator) -> None:
        self._config, self._defect_classes, self._locator = config, defect_classes, locator
        self._track_ids = count(1)  # shared, so that no draft reuses an id for another defect
        self.draft = self._create_draft()
        self._draft_calibration = locator.calibration  # as when the latest draft was started
        self._draft_sample_count = 0
        self._applied_corrections = locator.calibration.list_corrections()  # to all frames of `draft`
        self._frame_count = 0
        self._last_stamp_s = -math.inf
        self._unrevised_frame_count = 0  # that preceded a correction for which there was no journal

        self._poses: list[FramePose] = []
        self._contents = SpillDict[int, FrameContent](max_idle_cycles=0)
        self._defect_ids: list[list[str]] = []  # of each frame, in `draft`
        self._journal_bytes = 0
        self._stationary_filter = _StationaryFilter()
        self._redundant_frame_counts: Counter[int] = Counter()  # by the index of the preceding journal frame
        self._revision_credit = 0.0  # the fraction of a frame that `_MIN_REVISION_RATE` carries over
        self._revision: SurveyDraft | None = None
        self._revised_ids: list[list[str]] = []  # of each frame so far, in `_revision`

    def add_frame(self, pose: FramePose, content: FrameContent) -> FrameOutcome:
        outcome = self.draft.add_frame(pose, content)
        self._frame_count += 1
        self._last_stamp_s = pose.header.stamp_s
        if not self._locator.has_history:
            return outcome
        if self._stationary_filter.is_redundant(pose, content.flaw, outcome):
            self._redundant_frame_counts[len(self._poses) - 1] += 1
        else:
            self._contents[len(self._poses)] = content
            self._poses.append(pose)
            self._defect_ids.append(outcome.defect_ids)
            self._journal_bytes += sum(observation.thumbnail.nbytes for observation in content.observations)
        return outcome

    def list_corrections(self) -> list[str]:
        """Return the calibration's corrections, except those that `draft` will have only after the revision."""
        corrections = self._locator.calibration.list_corrections()
        return [text for text in corrections if not self._revision or text in self._applied_corrections]

    def list_warnings(self) -> list[str]:
        """Return a warning if `draft` has frames that lack a correction or a refusal."""
        calibration = self._locator.calibration
        has_all_corrections = calibration.list_corrections() == self._applied_corrections
        if self._revision and (calibration.mount.contradiction or not has_all_corrections):
            return [PENDING_REVISION_WARNING]
        if self._unrevised_frame_count:
            return [
                f"The first {self._unrevised_frame_count} frames could not be revised, so their records lack the "
                "latest correction or refusal of the poses, and may be wrong."
            ]
        return []

    def advance_revision(self, frame_count: int, time_budget_s: float = math.inf) -> None:
        """Do the share of revision work that is due after `frame_count` new frames.

        After `time_budget_s`, only the frames that `_MIN_REVISION_RATE` requires are revised.
        """
        if not self._locator.has_history:
            if self._poses:
                self._discard_journal()
            self._count_unrevised_frames()
            return
        has_first_planes = self._draft_sample_count < _MIN_PARALLAX_SAMPLES <= self._locator.parallax_sample_count
        if self._is_calibration_stale() or (has_first_planes and not self._revision):
            self._start_revision()
        deadline_s = time.monotonic() + time_budget_s
        min_frame_count, self._revision_credit = divmod(self._revision_credit + _MIN_REVISION_RATE * frame_count, 1)
        self._revise_frames(min_frame_count)
        self._revise_frames(_MAX_REVISION_RATE * frame_count - min_frame_count, deadline_s)
        self._contents.end_cycle()
        if not self._revision and (self._locator.calibration.is_settled or self._is_journal_full()):
            self._draft_calibration = self._locator.calibration
            self._locator.release_history()

    def start_final_revision(self) -> bool:
        """Start a revision if `draft` lacks some of the evidence so far, and return whether one is in progress."""
        if not self._locator.has_history:
            return False
        self._locator.flush_motions()
        has_new_planes = self._draft_sample_count < min(_MIN_PARALLAX_SAMPLES, self._locator.parallax_sample_count)
        if self._is_calibration_stale() or has_new_planes:
            self._start_revision()
        return self._revision is not None

    def complete_revision(self) -> None:
        self._revise_frames(math.inf)

    def _is_journal_full(self) -> bool:
        return (
            len(self._poses) > _MAX_JOURNAL_FRAMES
            or self._journal_bytes > _MAX_JOURNAL_BYTES
            or self._last_stamp_s - self._poses[0].header.stamp_s > _MAX_JOURNAL_DURATION_S
        )

    def _count_unrevised_frames(self) -> None:
        """Count all frames so far as unrevised if the calibration has changed by more than a clock drift."""
        calibration, earlier = self._locator.calibration, self._draft_calibration
        has_new_mount = bool(calibration.mount.correction) != bool(earlier.mount.correction)
        if has_new_mount or (not earlier.is_settled and self._is_calibration_stale()):
            self._draft_calibration = calibration
            if calibration.list_corrections() or calibration.mount.contradiction:
                self._unrevised_frame_count = self._frame_count

    def _create_draft(self) -> SurveyDraft:
        return SurveyDraft(SurveyRecorder(self._config, self._defect_classes, self._track_ids), self._locator)

    def _is_calibration_stale(self) -> bool:
        return self._locator.calibration.differs_from(self._draft_calibration)

    def _start_revision(self) -> None:
        self._locator.revise_history()
        self._draft_calibration = self._locator.calibration
        self._draft_sample_count = self._locator.parallax_sample_count
        self._revision, self._revised_ids = self._create_draft(), []

    def _revise_frames(self, max_frame_count: float, deadline_s: float = math.inf) -> None:
        if self._revision is None:
            return
        start_index = len(self._revised_ids)
        for index in range(start_index, int(min(len(self._poses), start_index + max_frame_count))):
            if time.monotonic() >= deadline_s:
                break
            outcome = self._revision.add_frame(self._poses[index], self._contents[index])
            self._revised_ids.append(outcome.defect_ids)
            if outcome.skip_reason:
                self._revision.skipped_frame_counts[outcome.skip_reason] += self._redundant_frame_counts[index]
            else:
                self._revision.located_frame_count += self._redundant_frame_counts[index]
            self._contents.end_cycle()
        if len(self._revised_ids) == len(self._poses):
            self._replace_draft(self._revision)

    def _replace_draft(self, revision: SurveyDraft) -> None:
        id_pair_counts: Counter[tuple[str, str]] = Counter()
        for track_ids, earlier_ids in zip(self._revised_ids, self._defect_ids, strict=True):
            id_pair_counts.update(zip(track_ids, earlier_ids, strict=True))
        revision.inherit_ids(id_pair_counts)
        # A frame that the revision could not locate keeps its ids, for a later revision to inherit.
        self._defect_ids = [
            revision.convert_to_defect_ids(track_ids) if any(track_ids) else earlier_ids
            for track_ids, earlier_ids in zip(self._revised_ids, self._defect_ids, strict=True)
        ]
        self.draft, self._revision, self._revised_ids = revision, None, []
        self._applied_corrections = self._draft_calibration.list_corrections()

    def _discard_journal(self) -> None:
        self._contents = SpillDict(max_idle_cycles=0)
        self._poses, self._defect_ids, self._revision, self._revised_ids = [], [], None, []
