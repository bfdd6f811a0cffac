"""Identifies a frame in time, in the tf tree and in its recording. Imports only the standard library."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class FrameReference:
    """What is needed to read a frame again. survey.db stores these fields, so changing one needs a migration."""

    source: str = ""  # the path of the bag, video or image file; empty for a live camera
    topic: str = ""  # for a bag or a live camera
    stamp_ns: int = 0  # the stamp in the frame's header
    index: int | None = None  # the frame's position in its source, from 0


class FrameHeader(NamedTuple):
    stamp_s: float
    frame_id: str  # the camera's optical frame
    reference: FrameReference
