"""Resolution of the file names in labels to files on disk."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from unicodedata import normalize
from urllib.parse import unquote

from crack_perception.errors import LabelError

_UPLOAD_PREFIX = re.compile(r"^(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)")  # Label Studio's hash; excludes dates


class FileIndex:
    """Finds a file by its stem and, where stems repeat, by its parent directories and suffix."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = list(paths)
        self._claimed_names: dict[Path, Path | str] = {}
        self._paths_by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.paths:
            self._paths_by_stem[normalize("NFC", path.stem)].append(path)

    def find_file(self, name: Path | str) -> Path | None:
        """Return the file that `name` refers to, or None. `name` may be a Label Studio URL."""
        return self._match_path(str(name)) or self._match_path(unquote(str(name)).rpartition("?d=")[2])

    def claim_file(self, name: Path | str, error_prefix: str = "no image matches") -> Path:
        """Return the file that `name` refers to. Raise a LabelError if there is none, or it is already claimed."""
        path = self.find_file(name)
        if path is None:
            raise LabelError(f"{error_prefix} {name}")
        if path in self._claimed_names:
            raise LabelError(f"{self._claimed_names[path]} and {name} both match {path}")
        self._claimed_names[path] = name
        return path

    def _match_path(self, name: str) -> Path | None:
        # PureWindowsPath accepts both separators. macOS stores file names in NFD.
        query = PureWindowsPath(normalize("NFC", name))
        stem = query.stem if query.stem in self._paths_by_stem else _UPLOAD_PREFIX.sub("", query.stem)
        matches = self._paths_by_stem.get(stem, [])
        for depth, directory in enumerate(reversed(query.parent.parts), 2):
            matches = [path for path in matches if normalize("NFC", path.parts[-depth:][0]) == directory] or matches
        if len(matches) > 1:
            matches = [path for path in matches if path.suffix == query.suffix] or matches
        if len(matches) > 1:
            raise LabelError(f"{name} is ambiguous: it matches {matches[0]} and {matches[1]}")
        return matches[0] if matches else None
