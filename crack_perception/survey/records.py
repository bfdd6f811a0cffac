"""The stored schema of a survey. It does not depend on the settings classes, so these can change freely.

A new field with a default needs no migration. Any other change needs one in `migrations.py`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias
from uuid import uuid4

import shapely
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from crack_perception.geometry.georeference import Georeference
from crack_perception.geometry.map_shapes import project_geometry
from crack_perception.geometry.plane import Plane
from crack_perception.survey.blocks import BlockIndex
from crack_perception.survey.charts import Chart
from crack_perception.survey.frame_header import FrameReference

Severity: TypeAlias = Literal["low", "medium", "high", "ungraded"]
WidthStatus: TypeAlias = Literal["measured", "unresolved", "not measured"]
CoverageKey: TypeAlias = tuple[int, BlockIndex, float | None]  # surface id, block, min_crack_width_mm
# Stored as hexadecimal WKB, which is many times faster to write than WKT.
StoredGeometry: TypeAlias = Annotated[
    shapely.Geometry,
    PlainValidator(lambda value: value if isinstance(value, shapely.Geometry) else shapely.from_wkb(str(value))),
    PlainSerializer(lambda geometry: geometry.wkb.hex(), return_type=str),
]


class _Record(BaseModel):
    # A later release may add fields. Those of a record are written back; those of a nested dataclass are ignored.
    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class SourceFrame(_Record):
    """A frame that shows a defect."""

    reference: FrameReference
    box_xyxy: tuple[float, float, float, float]  # encloses the defect's detections, in the frame's pixels


class Defect(_Record):
    """One physical defect. A `sigma` is a standard deviation; format 1 has one for the position only."""

    id: int
    class_name: str
    confidence: float
    view_count: int
    first_seen_s: float
    source_frames: tuple[SourceFrame, ...]  # the best views, starting with the thumbnail's; empty from format 1
    chart: Chart  # of its surface
    plane: Plane  # the mean of its views' local planes
    geometry: StoredGeometry  # the centerline or the outline, in 3D map coordinates
    is_truncated: bool | None  # whether it may continue beyond what was seen; None from format 1
    scale_source: str
    position_std_m: float  # over its views
    position_sigma_m: float  # in the map frame
    gsd_mm: float
    length_m: float | None = None
    length_sigma_m: float | None = None
    width_status: WidthStatus = "not measured"
    width_mm: float | None = None
    width_sigma_mm: float | None = None
    max_width_mm: float | None = None
    stretch_width_mm: float | None = None  # of the widest stretch of any branch
    area_m2: float | None = None
    area_sigma_m2: float | None = None
    diameter_mm: float | None = None
    severity: Severity
    severity_rule: str
    can_be_hazard: bool
    hazard_geometry: StoredGeometry | None = None  # the part of `geometry` that a wheel can drop into

    @property
    def plane_geometry(self) -> shapely.Geometry:
        """The geometry in the 2D coordinates of `plane`."""
        return project_geometry(self.geometry, self.plane.axes)


class CoveragePatch(_Record):
    """The part of one block in which a crack of `min_crack_width_mm` could have been measured."""

    chart: Chart
    block: BlockIndex
    min_crack_width_mm: float | None  # None from format 1
    plane: Plane  # the mean of its views' local planes
    geometry: StoredGeometry  # in the chart's coordinates

    @property
    def key(self) -> CoverageKey:
        return self.chart.surface_id, self.block, self.min_crack_width_mm


class SurveyMetadata(_Record):
    id: str = Field(default_factory=lambda: str(uuid4()))
    min_views: int
    map_frame: str = ""
    georeference: Georeference | None = None
    start_s: float | None = None
    end_s: float | None = None
    expected_frame_count: int = 0  # in the recording; 0 for a live camera
    located_frame_count: int = 0
    skipped_frame_counts: dict[str, int] = Field(default_factory=dict)  # by reason
    is_recording_truncated: bool = False
    warnings: tuple[str, ...] = ()  # sentences for the top of every output
    corrections: tuple[str, ...] = ()  # sentences that say how the inputs were corrected
    time_offset_s: float | None = None
    time_offset_sigma_s: float | None = None
    # Provenance, as plain JSON that is never validated against the current settings classes:
    detector_settings: dict[str, Any] = Field(default_factory=dict)
    survey_settings: dict[str, Any] = Field(default_factory=dict)
    defect_classes: list[dict[str, Any]] = Field(default_factory=list)  # empty from format 1

    @property
    def skipped_frame_count(self) -> int:
        return sum(self.skipped_frame_counts.values())

    @property
    def unread_frame_count(self) -> int:
        """The number of frames in the recording that did not reach the survey."""
        return max(0, self.expected_frame_count - self.located_frame_count - self.skipped_frame_count)


@dataclass(frozen=True)
class Survey:
    metadata: SurveyMetadata
    defects: list[Defect]  # in order of id
    thumbnails: dict[int, bytes]  # JPEG, by defect id
    coverage: list[CoveragePatch]  # patches of different resolutions overlap
