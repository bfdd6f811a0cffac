"""Finds image and video files, and reads a list of them as one frame source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crack_perception.errors import ImageError
from crack_perception.files import IMAGE_SUFFIXES, list_files
from crack_perception.sources.frame import Frame
from crack_perception.sources.images import ImageSource
from crack_perception.sources.video import VIDEO_SUFFIXES, VideoSource


def find_media_files(paths: Sequence[Path], output_directories: Sequence[Path] = ()) -> list[Path]:
    """Expand the directories in `paths` recursively, keeping order and skipping duplicates and `output_directories`."""
    excluded_directories = {directory.resolve() for directory in output_directories}
    files_by_absolute_path: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise ImageError(f"{path} does not exist")
        if excluded_directories & {path.resolve(), *path.resolve().parents}:
            raise ImageError(f"the input {path} would be overwritten by output images; choose another --out directory")
        files = list_files(path, IMAGE_SUFFIXES | VIDEO_SUFFIXES) if path.is_dir() else [path]
        if not files:
            raise ImageError(f"{path} contains no images or videos")
        for file in files:
            if excluded_directories.isdisjoint(file.resolve().parents):
                files_by_absolute_path.setdefault(file.absolute(), file)
    return list(files_by_absolute_path.values())


@dataclass(frozen=True)
class MediaFilesSource:
    """The frames of several files in order. A file that cannot be opened is passed to `on_error` and skipped."""

    paths: Iterable[Path]
    on_error: Callable[[ImageError], None]
    localizer = None

    def read_frames(self) -> Iterator[Frame]:
        for path in self.paths:
            source = VideoSource(path) if path.suffix.lower() in VIDEO_SUFFIXES else ImageSource(path)
            try:
                yield from source.read_frames()
            except ImageError as error:
                self.on_error(error)
