"""A video file as a frame source."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError
from crack_perception.limits import check_pixel_count
from crack_perception.sources.frame import Frame
from crack_perception.survey.frame_header import FrameHeader, FrameReference

_log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"})
_MIN_DECODED_FRACTION = 0.9  # of the declared frame count, which some containers only estimate


@dataclass(frozen=True)
class VideoSource:
    path: Path
    localizer = None

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames, stamped with their presentation time. Raise ImageError if none can be decoded."""
        capture = cv2.VideoCapture(str(self.path.absolute()))
        declared_frame_count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        frame_count = 0
        try:
            check_pixel_count(capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT), self.path)
            while True:
                has_frame, image = capture.read()
                if not has_frame:
                    break
                yield self._create_frame(np.asarray(image), frame_count, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                frame_count += 1
        finally:
            capture.release()
        if frame_count == 0:
            raise ImageError(f"{self.path} cannot be decoded as a video")
        if frame_count < _MIN_DECODED_FRACTION * declared_frame_count:
            warning = "%s ends after %d of its %d frames; it may be truncated"
            _log.warning(warning, self.path, frame_count, declared_frame_count)

    def _create_frame(self, image: ImageU8, frame_index: int, stamp_s: float) -> Frame:
        reference = FrameReference(source=str(self.path), stamp_ns=round(stamp_s * 1e9), index=frame_index)
        height, width = image.shape[:2]
        header = FrameHeader(stamp_s=stamp_s, frame_id="", reference=reference)
        return Frame(header, decode_image=lambda _: (image, (width, height)))
