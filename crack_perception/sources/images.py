"""An image file as a frame source."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crack_perception.arrays import ImageU8
from crack_perception.imaging.codecs import read_image
from crack_perception.sources.frame import Frame
from crack_perception.survey.frame_header import FrameHeader, FrameReference


@dataclass(frozen=True)
class ImageSource:
    path: Path
    localizer = None

    def read_frames(self) -> Iterator[Frame]:
        reference = FrameReference(source=str(self.path))
        yield Frame(FrameHeader(stamp_s=0.0, frame_id="", reference=reference), self._decode_image)

    def _decode_image(self, _min_side_px: int | None) -> tuple[ImageU8, tuple[int, int]]:
        image = read_image(self.path)
        height, width = image.shape[:2]
        return image, (width, height)
