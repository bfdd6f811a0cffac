"""The types through which every input reaches the frame processor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from crack_perception.arrays import ImageU8
from crack_perception.survey.frame_header import FrameHeader

if TYPE_CHECKING:
    from crack_perception.survey.localizer import Localizer

# Maps min_side_px to the BGR image and its full (width, height), or raises ImageError. Unless min_side_px is None,
# the image may be reduced to a longer side of at least that.
ImageDecoder: TypeAlias = Callable[[int | None], tuple[ImageU8, tuple[int, int]]]

# Passes recorded sensor messages to the source's localizer. Sources are read ahead of the survey, so the processor
# applies each update in recording order, and the survey does not depend on the prefetch depth.
LocalizerUpdate: TypeAlias = Callable[[], None]


@dataclass(frozen=True)
class Frame:
    """One camera image. Decoding is deferred, so that it runs on a worker thread and at the resolution needed."""

    header: FrameHeader
    decode_image: ImageDecoder
    log_time_ns: int = 0  # when a recorder received it
    update_localizer: LocalizerUpdate | None = None  # with the sensor messages since the previous frame


class FrameSource(Protocol):
    """A recording: its frames in order, and the localizer for them."""

    @property
    def localizer(self) -> "Localizer | None":
        """None if the recording has no camera poses."""

    def read_frames(self) -> Iterator[Frame | LocalizerUpdate]:
        """Yield each frame, and a separate update for sensor messages that are attached to no frame."""
