"""Recovers messages from a bag file without its index, which recorders write last and a power loss omits."""

import bz2
import shutil
import sqlite3
import struct
import sys
from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np
from lz4.frame import LZ4FrameDecompressor
from rosbags.rosbag1.reader import Header, RecordType, normalize, read_uint32
from rosbags.rosbag2.storage_mcap import read_string
from rosbags.typesys.msg import normalize_msgtype

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


class Channel(NamedTuple):
    topic: str
    message_type: str
    definition: str
    is_ros1: bool


class SerializedMessage(NamedTuple):
    channel: Channel
    log_time_ns: int
    data: bytes


_Entry: TypeAlias = tuple[int, int, bytes]  # channel id, log time in ns, data

_MCAP_MAGIC, _ROS1_MAGIC, _SQLITE_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0"
_MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK = 3, 4, 5, 6
_MAX_RECORD_BYTES = 2**30  # bounds the allocation for a corrupt length field
_MAX_CONSECUTIVE_CORRUPT_ROWS = 5000
_DECOMPRESSORS = {"zstd": zstd.ZstdDecompressor, "lz4": LZ4FrameDecompressor, "bz2": bz2.BZ2Decompressor}


class RecoveredIndex(ABC):
    """A message index built in one pass over a file's blocks: chunks, top-level records or table rows."""

    def __init__(self, first_position: int) -> None:
        self._channels: dict[int, Channel] = {}
        index = array("Q")
        position: int | None = first_position
        while position is not None:
            entries, next_position = self._read_block(position)
            for entry_index, (channel_id, log_time_ns, _) in enumerate(entries):
                index.extend((log_time_ns, channel_id, position, entry_index))
            position = next_position
        rows = np.frombuffer(index, np.uint64).reshape(-1, 4)
        self._index = rows[np.argsort(rows[:, 0], kind="stable")]
        self.start_ns = int(self._index[0, 0]) if index else 0
        self.message_counts: Counter[Channel] = Counter()
        for channel_id, channel in self._channels.items():
            self.message_counts[channel] += int((rows[:, 1] == channel_id).sum())

    @abstractmethod
    def _read_block(self, position: int) -> tuple[list[_Entry], int | None]:
        """Return the block's complete messages and the next block's position, and register its channels."""

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerializedMessage]:
        read_block = lru_cache(maxsize=4)(self._read_block)  # chunks can overlap in time
        channel_ids = [channel_id for channel_id, channel in self._channels.items() if channel in channels]
        for row in self._index[np.isin(self._index[:, 1], channel_ids)]:
            log_time_ns, channel_id, position, entry_index = row.tolist()
            entries, _ = read_block(position)
            _, _, data = entries[entry_index]
            yield SerializedMessage(self._channels[channel_id], log_time_ns, data)


class _RecordIndex(RecoveredIndex):
    def __init__(self, file: BinaryIO, first_position: int) -> None:
        self._file = file
        super().__init__(first_position)

    @abstractmethod
    def _read_record(self, source: BinaryIO) -> Iterator[_Entry]:
        """Yield the messages of the next record. Raise if the record is incomplete."""

    def _read_block(self, position: int) -> tuple[list[_Entry], int | None]:
        self._file.seek(position)
        entries: list[_Entry] = []
        try:
            for entry in self._read_record(self._file):
                entries.append(entry)
        except Exception:  # corrupt data can raise any exception in a parser
            return entries, None
        return entries, self._file.tell()

    def _read_chunk(self, compression: str, data: bytes) -> Iterator[_Entry]:
        with suppress(Exception):  # scanning continues after a corrupt chunk
            if compression not in ("", "none"):
                decompressor = _DECOMPRESSORS[compression]()  # incremental, so a truncated stream is accepted
                data = decompressor.decompress(data)
                while not decompressor.eof and (buffered_data := decompressor.decompress(b"", max_length=2**22)):
                    data += buffered_data
            source = BytesIO(data)
            while source.tell() < len(data):
                yield from self._read_record(source)


def _read_flushed_bytes(source: BinaryIO, size: int) -> bytes:
    """Read `size` bytes, stripping the trailing zeros that a file system leaves for data that was never flushed."""
    data = source.read(min(size, _MAX_RECORD_BYTES))
    next_bytes = source.read(4)  # no record starts with four zeros
    source.seek(-len(next_bytes), 1)
    is_last_record = len(data) < size or next_bytes == bytes(4)
    return data.rstrip(b"\0") if is_last_record else data


class _McapIndex(_RecordIndex):
    def __init__(self, file: BinaryIO) -> None:
        self._schemas: dict[int, tuple[str, str]] = {}
        super().__init__(file, len(_MCAP_MAGIC))

    def _read_record(self, source: BinaryIO) -> Iterator[_Entry]:
        opcode, size = struct.unpack("<BQ", source.read(9))
        data = _read_flushed_bytes(source, size)
        body = BytesIO(data)
        if opcode == _MCAP_CHUNK:
            body.seek(28)  # skips the start time, end time, uncompressed size and CRC
            compression = read_string(body)
            yield from self._read_chunk(compression, body.read(*struct.unpack("<Q", body.read(8))))
        elif not opcode or len(data) < size:
            raise EOFError
        elif opcode == _MCAP_SCHEMA:
            (schema_id,) = struct.unpack("<H", body.read(2))
            message_type, _encoding, definition = (read_string(body) for _ in range(3))
            self._schemas[schema_id] = message_type, definition
        elif opcode == _MCAP_CHANNEL:
            channel_id, schema_id = struct.unpack("<HH", body.read(4))
            self._channels[channel_id] = Channel(read_string(body), *self._schemas.get(schema_id, ("", "")), False)
        elif opcode == _MCAP_MESSAGE:
            channel_id, log_time_ns = struct.unpack("<H4xQ8x", body.read(22))
            yield channel_id, log_time_ns, body.read()


class _Ros1Index(_RecordIndex):
    def _read_record(self, source: BinaryIO) -> Iterator[_Entry]:
        header, size = Header.read(source), read_uint32(source)
        opcode = header.get_uint8("op")
        if opcode == RecordType.CHUNK:
            # An unfinished chunk has size 0 and extends to the end of the file.
            yield from self._read_chunk(
                header.get_string("compression"), _read_flushed_bytes(source, size or sys.maxsize)
            )
        elif len(data := _read_flushed_bytes(source, size)) < size:
            raise EOFError
        elif opcode == RecordType.CONNECTION:
            fields = Header.read(BytesIO(struct.pack("<I", size) + data))
            topic, message_type = normalize(header.get_string("topic")), normalize_msgtype(fields.get_string("type"))
            definition = fields.get_string("message_definition")
            self._channels[header.get_uint32("conn")] = Channel(topic, message_type, definition, True)
        elif opcode == RecordType.MSGDATA:
            yield header.get_uint32("conn"), header.get_time("time"), data


def list_journal_files(database: Path) -> list[Path]:
    """Return the non-empty SQLite journals of `database`, which indicate an unclean shutdown."""
    paths = (Path(f"{database}{suffix}") for suffix in ("-wal", "-journal"))
    return [path for path in paths if path.is_file() and path.stat().st_size]


def _count_flushed_pages(database: Path, page_size: int) -> int:
    """Count the pages up to the last one that is not all zeros."""
    with database.open("rb") as file:
        for page in reversed(range(database.stat().st_size // page_size)):
            file.seek(page * page_size)
            if file.read(page_size) != bytes(page_size):
                return page + 1
    return 0


class _SqliteIndex(RecoveredIndex):
    def __init__(self, path: Path, page_size: int, resources: ExitStack) -> None:
        uri = f"{path.resolve().as_uri()}?immutable=1"
        flushed_bytes = _count_flushed_pages(path, page_size) * page_size
        # Use a copy: applying a journal modifies the file, and zero-filled trailing pages must be truncated.
        if list_journal_files(path) or flushed_bytes < path.stat().st_size:
            temporary_directory = Path(resources.enter_context(TemporaryDirectory()))
            for original in (path, *list_journal_files(path)):
                shutil.copyfile(original, temporary_directory / original.name)
            with (temporary_directory / path.name).open("r+b") as copy:
                copy.truncate(flushed_bytes)
            uri = (temporary_directory / path.name).as_uri()
        self._database = resources.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))
        self._database.execute("PRAGMA writable_schema = ON")  # accepts a file shorter than its header says
        self._last_valid_row_id = 0
        super().__init__(0)

    def _register_channels(self) -> None:
        definitions: dict[str, str] = {}
        with suppress(sqlite3.DatabaseError):  # this table was added in Iron
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
            definitions.update(self._database.execute(query))
        for topic_id, name, message_type in self._database.execute("SELECT id, name, type FROM topics"):
            self._channels[topic_id] = Channel(name, message_type, definitions.get(message_type, ""), False)

    def _read_block(self, position: int) -> tuple[list[_Entry], int | None]:
        if not self._channels:
            self._register_channels()
        # Query one row at a time, so that a corrupt page loses only its own rows.
        query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id >= ? ORDER BY id LIMIT 1"
        try:
            row = self._database.execute(query, (position,)).fetchone()
        except sqlite3.DatabaseError:
            can_continue = position < self._last_valid_row_id + _MAX_CONSECUTIVE_CORRUPT_ROWS
            return [], (position + 1 if can_continue else None)
        if row is None or row[0] < position:
            return [], None
        row_id, topic_id, log_time_ns, data = row
        self._last_valid_row_id = row_id
        entries = [] if data is None else [(topic_id, log_time_ns, data)]
        return entries, row_id + 1


def scan_file(path: Path, resources: ExitStack) -> RecoveredIndex:
    """Index the recoverable messages of a bag file, which stays open until `resources` is closed."""
    file = resources.enter_context(path.open("rb"))
    file_header = file.read(18)
    if file_header.startswith(_MCAP_MAGIC):
        return _McapIndex(file)
    if file_header.startswith(_ROS1_MAGIC):
        return _Ros1Index(file, len(_ROS1_MAGIC))
    if file_header.startswith(_SQLITE_MAGIC):
        page_size = int.from_bytes(file_header[16:], "big")
        return _SqliteIndex(path, page_size if page_size > 1 else 2**16, resources)  # SQLite stores 65536 as 1
    raise ValueError("it is not an MCAP, sqlite3 or ROS 1 bag" if any(file_header) else "it is empty")
