"""Reads and writes survey.db. Each save is one SQLite transaction, so a crash leaves the previous save intact."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import shapely
from pydantic import ValidationError

from crack_perception.errors import SurveyError
from crack_perception.settings import format_validation_error
from crack_perception.survey.migrations import FORMAT_VERSION, migrate_database, read_format_version
from crack_perception.survey.records import CoverageKey, CoveragePatch, Defect, Survey, SurveyMetadata

DATABASE_FILENAME = "survey.db"
CSV_FILENAME = "cracks.csv"
DEFECTS_GEOJSON_FILENAME = "cracks.geojson"
COVERAGE_GEOJSON_FILENAME = "coverage.geojson"
REPORT_FILENAME = "report.html"
DETECTIONS_BAG_NAME = "detections"
_SURVEY_FILENAMES = (
    DATABASE_FILENAME,
    CSV_FILENAME,
    DEFECTS_GEOJSON_FILENAME,
    COVERAGE_GEOJSON_FILENAME,
    REPORT_FILENAME,
    DETECTIONS_BAG_NAME,
)
_SCHEMA_STATEMENTS = (
    "CREATE TABLE flight (id INTEGER PRIMARY KEY, json TEXT)",
    "CREATE TABLE cracks (id INTEGER PRIMARY KEY, json TEXT, jpeg BLOB)",
    "CREATE TABLE coverage (key TEXT PRIMARY KEY, json TEXT)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class DefectEntry(NamedTuple):
    defect: Defect
    thumbnail_jpeg: bytes


class SurveyStore:
    """Write access to one survey. Get one from `create` or `open`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / DATABASE_FILENAME
        self._connection = sqlite3.connect(self._path, check_same_thread=False)

    @classmethod
    def create(cls, directory: Path) -> "SurveyStore":
        """Create a survey in `directory` or, if that has one, in its first unused subdirectory survey-2, survey-3..."""
        candidates = chain([directory], (directory / f"survey-{suffix}" for suffix in count(2)))
        return cls(next(filter(_reserve_directory, candidates)))

    @classmethod
    def open(cls, directory: Path) -> "SurveyStore":
        """Reopen a survey for writing. An earlier format is migrated in place by the first `save`."""
        load_survey(directory)  # raises SurveyError for a survey that must not be written to
        return cls(directory)

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been saved in this survey."""
        return self._path.stat().st_size == 0

    def save(
        self,
        metadata: SurveyMetadata,
        defects: Mapping[int, DefectEntry | None],
        coverage: Mapping[CoverageKey, CoveragePatch],
        replace_all: bool = False,
    ) -> None:
        """Replace the metadata and the given defects and patches, atomically.

        An entry of None deletes that defect. `replace_all` deletes every defect and patch that is not given.
        """
        try:
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                self._prepare_schema()
                connection.execute("REPLACE INTO flight VALUES (1, ?)", [metadata.model_dump_json()])
                if replace_all:
                    connection.execute("DELETE FROM cracks")
                    connection.execute("DELETE FROM coverage")
                for defect_id, entry in defects.items():
                    self._write_defect(defect_id, entry)
                coverage_rows = [(json.dumps(key), patch.model_dump_json()) for key, patch in coverage.items()]
                connection.executemany("REPLACE INTO coverage VALUES (?, ?)", coverage_rows)
        except sqlite3.Error as error:
            raise SurveyError(f"{self._path} cannot be written: {error}") from error

    def close(self) -> None:
        self._connection.close()

    def _prepare_schema(self) -> None:
        if read_format_version(self._connection) == 0:
            for statement in _SCHEMA_STATEMENTS:
                self._connection.execute(statement)
        migrate_database(self._connection)

    def _write_defect(self, defect_id: int, entry: DefectEntry | None) -> None:
        if entry is None:
            self._connection.execute("DELETE FROM cracks WHERE id = ?", [defect_id])
        else:
            row = defect_id, entry.defect.model_dump_json(), entry.thumbnail_jpeg
            self._connection.execute("REPLACE INTO cracks VALUES (?, ?, ?)", row)


def load_survey(directory: Path) -> Survey:
    """Read the last save of a survey, also while it is being written. An earlier format is migrated in memory."""
    path = directory / DATABASE_FILENAME
    if not path.is_file():
        raise SurveyError(f"{directory} contains no {DATABASE_FILENAME}")
    with _wrap_read_errors(path), closing(sqlite3.connect(":memory:")) as snapshot:
        _copy_database(path, snapshot)
        migrate_database(snapshot)
        return _read_survey(snapshot)


def require_no_survey(directory: Path) -> None:
    if _contains_survey(directory):
        raise SurveyError(f"{directory} already holds a survey, which is never overwritten; choose another directory")


def _contains_survey(directory: Path) -> bool:
    return any((directory / name).exists() for name in _SURVEY_FILENAMES)


def _reserve_directory(directory: Path) -> bool:
    """Create an empty survey.db in `directory`. Return False if it already contains a survey."""
    if _contains_survey(directory):
        return False
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / DATABASE_FILENAME).touch(exist_ok=False)
    except OSError as error:
        if _contains_survey(directory):  # another process created it after the first check
            return False
        raise SurveyError(f"a survey cannot be saved in {directory}: {error.strerror}") from error
    return True


def _copy_database(path: Path, destination: sqlite3.Connection) -> None:
    """Copy a consistent snapshot of `path`, if this release supports its format."""
    # Not mode=ro: after a crash, SQLite needs write access to roll back the interrupted save.
    with closing(sqlite3.connect(path)) as source:
        source.execute("PRAGMA query_only = true")
        source.execute("BEGIN")
        version = read_format_version(source)
        if version > FORMAT_VERSION:
            raise SurveyError(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}; upgrade crack_perception"
            )
        if version < 1:
            raise ValueError(f"user_version is {version}, expected 1 to {FORMAT_VERSION}")
        source.backup(destination)


def _read_survey(connection: sqlite3.Connection) -> Survey:
    [[metadata_json]] = connection.execute("SELECT json FROM flight")
    defect_rows = connection.execute("SELECT json FROM cracks ORDER BY id")
    coverage_rows = connection.execute("SELECT json FROM coverage ORDER BY key")
    return Survey(
        metadata=SurveyMetadata.model_validate_json(metadata_json),
        defects=[Defect.model_validate_json(defect_json) for (defect_json,) in defect_rows],
        thumbnails=dict(connection.execute("SELECT id, jpeg FROM cracks")),
        coverage=[CoveragePatch.model_validate_json(patch_json) for (patch_json,) in coverage_rows],
    )


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    message = f"{path} is damaged, or is not a survey"
    try:
        yield
    except ValidationError as error:
        raise SurveyError(f"{message}: {format_validation_error(error)}") from error
    except KeyError as error:
        raise SurveyError(f"{message}: the field {error} is missing") from error
    except (sqlite3.Error, ValueError, TypeError, shapely.errors.ShapelyError) as error:
        raise SurveyError(f"{message}: {error}") from error
