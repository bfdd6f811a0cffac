"""Reads ROS 1 and ROS 2 bags as one time-ordered message stream, without a ROS installation."""

import heapq
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore
from ruamel.yaml import YAML

from crack_perception.errors import BagError
from crack_perception.sources.bag.recovery import (
    Channel,
    RecoveredIndex,
    SerializedMessage,
    list_journal_files,
    scan_file,
    zstd,
)

_log = logging.getLogger(__name__)

_METADATA_FILENAME = "metadata.yaml"
# ROS 1 puts each split's start time before its index.
_SPLIT_FILENAME_PATTERN = re.compile(
    r"(?P<bag>.*?)(?:(?:\d{4}(?:-\d\d){5})?_(?P<split>\d+))?\.(?P<format>mcap|db3|bag)(?:\.active|\.zstd)?"
)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class TopicInfo(NamedTuple):
    message_type: str  # in ROS 2 notation, such as "sensor_msgs/msg/Image", also for ROS 1 bags
    message_count: int


class BagMessage(NamedTuple):
    topic: str
    log_time_ns: int
    message: Any


class BagReader:
    """Reads the bag at `path`: its directory, its metadata.yaml or one of its files. Never writes beside it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._topics_with_errors: set[str] = set()
        with ExitStack() as resources:
            try:
                self._splits, self._has_all_splits = _open_splits(path, resources)
            except OSError as error:
                raise BagError(f"{path} cannot be read: {error.strerror or error}") from error
            self._resources = resources.pop_all()
        self.topics = self._collect_topics()

    def __enter__(self) -> "BagReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def is_truncated(self) -> bool:
        """Whether part of the recording is lost. Damage behind a valid index is found only by reading."""
        return not self._has_all_splits or any(split.is_damaged for split in self._splits)

    def read_messages(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield the deserialized messages of `topics` in order of log time."""
        topic_types = {name: topic.message_type for name, topic in self.topics.items() if name in topics}
        streams = [self._deserialize_split(split, topic_types) for split in self._splits]
        merged = heapq.merge(*streams, key=lambda entry: entry.log_time_ns)
        return (entry for entry in merged if entry.message is not None)

    def _collect_topics(self) -> dict[str, TopicInfo]:
        """Sum the message counts of all splits. A topic with several message types keeps the first."""
        topics: dict[str, TopicInfo] = {}
        for split in self._splits:
            for channel, message_count in split.message_counts.items():
                if message_count == 0:
                    continue
                topic = topics.get(channel.topic, TopicInfo(channel.message_type, 0))
                if topic.message_type == channel.message_type:
                    topics[channel.topic] = TopicInfo(topic.message_type, topic.message_count + message_count)
                else:
                    warning = "%s: skipping %s messages on %s, whose type is %s"
                    _log.warning(warning, self.path, channel.message_type, channel.topic, topic.message_type)
        return topics

    def _deserialize_split(self, split: "_SplitFile", topic_types: dict[str, str]) -> Iterator[BagMessage]:
        # This sentinel keeps heapq.merge from loading the split before its start time.
        yield BagMessage("", split.start_ns, None)
        channels = {
            channel for channel in split.message_counts if topic_types.get(channel.topic) == channel.message_type
        }
        if not channels:
            return
        for channel, log_time_ns, data in split.read_messages(channels):
            try:
                message = _deserialize_message(channel, data)
            except Exception as error:  # corrupt data can raise any exception in a parser
                if channel.topic not in self._topics_with_errors:
                    self._topics_with_errors.add(channel.topic)
                    warning = "%s: skipping messages on %s that cannot be read as %s: %r"
                    _log.warning(warning, split.path, channel.topic, channel.message_type, error)
            else:
                yield BagMessage(channel.topic, log_time_ns, message)


class _SplitFile:
    """One file of a bag, read through its stored index while that is valid, and otherwise by scanning."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path = path
        self._resources = resources
        self._uncompressed_path, is_complete = path.resolve(), True
        if path.suffix == ".zstd":
            self._uncompressed_path, is_complete = _decompress_file(path, resources)
        self.is_damaged = not is_complete or bool(list_journal_files(self._uncompressed_path))
        self._index = self._open_index()
        self.message_counts = self._index.message_counts
        self.start_ns = self._index.start_ns
        if self.is_damaged and not self.message_counts.total():
            raise ValueError("it contains no complete message")

    def log_damage(self) -> None:
        warning = "%s is truncated or damaged; reading its %d complete messages"
        _log.warning(warning, self.path, self._index.message_counts.total())

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerializedMessage]:
        """Yield the messages of `channels`. If the stored index fails, scan the file and resume after those read."""
        delivered_counts: Counter[str] = Counter()
        if isinstance(self._index, _StoredIndex):
            with suppress(Exception):  # a valid index can point to corrupt data
                for message in self._index.read_messages(channels):
                    delivered_counts[message.channel.topic] += 1
                    yield message
                return
        try:
            if isinstance(self._index, _StoredIndex):
                self._index = scan_file(self._uncompressed_path, self._resources)
                self.is_damaged = True
                self.log_damage()
            for message in self._index.read_messages(channels):
                if delivered_counts[message.channel.topic] > 0:
                    delivered_counts[message.channel.topic] -= 1
                else:
                    yield message
        except Exception as error:
            raise BagError(f"{self.path} cannot be read: {error}") from error

    def _open_index(self) -> "_StoredIndex | RecoveredIndex":
        if not self.is_damaged:
            try:
                if stored_index := _open_stored_index(self._uncompressed_path, self._resources):
                    return stored_index
            except OSError:
                raise
            except Exception:
                self.is_damaged = True
        return scan_file(self._uncompressed_path, self._resources)


class _StoredIndex:
    """Adapts a rosbags reader to the interface of `RecoveredIndex`."""

    def __init__(self, reader: rosbag1.Reader | rosbag2.Reader) -> None:
        self._reader = reader
        self._channels: dict[int, Channel] = {}
        self.start_ns = reader.start_time
        self.message_counts: Counter[Channel] = Counter()
        is_ros1 = isinstance(reader, rosbag1.Reader)
        for connection in reader.connections:
            channel = Channel(connection.topic, connection.msgtype, connection.msgdef.data, is_ros1)
            self._channels[connection.id] = channel
            self.message_counts[channel] += connection.msgcount

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerializedMessage]:
        connections = [
            connection for connection in self._reader.connections if self._channels[connection.id] in channels
        ]
        for connection, log_time_ns, data in self._reader.messages(connections):
            yield SerializedMessage(self._channels[connection.id], log_time_ns, data)


def _open_stored_index(path: Path, resources: ExitStack) -> _StoredIndex | None:
    """Open `path` with rosbags. Return None for a valid file that rosbags cannot read in time order."""
    if path.suffix in (".bag", ".active"):
        return _StoredIndex(resources.enter_context(rosbag1.Reader(path)))
    try:
        reader = resources.enter_context(rosbag2.Reader(path))
    except KeyError:  # rosbags rejects the "unknown" encoding that rosbag2 stores for a type without a definition
        return None
    # rosbags cannot sort an MCAP file without a message index, such as one from the fastwrite preset.
    if isinstance(reader.storage, McapReader) and not any(chunk.channel_count for chunk in reader.storage.chunks):
        return None
    return _StoredIndex(reader)


def _decompress_file(path: Path, resources: ExitStack) -> tuple[Path, bool]:
    """Decompress a zstd file into a temporary file. Return its path, and whether the stream was complete."""
    output_path = Path(resources.enter_context(TemporaryDirectory()), path.stem)
    with zstd.open(path) as source, output_path.open("wb") as target, suppress(EOFError, zstd.ZstdError):
        target.writelines(iter(source.read1, b""))
        return output_path, True
    return output_path, False


def _open_splits(path: Path, resources: ExitStack) -> tuple[list[_SplitFile], bool]:
    """Open every readable split of the bag at `path`, with a warning for each that is damaged or missing.

    Also return whether the recording was closed and has no other split.
    """
    if not path.exists():
        raise BagError(f"{path} does not exist")
    bag_path = path.parent if path.name == _METADATA_FILENAME else path
    listed_names = _read_listed_names(bag_path)
    split_paths = _find_split_paths(bag_path, listed_names) if bag_path.is_dir() else [path]
    splits = _open_readable_splits(split_paths, resources)
    damaged_splits = [split for split in splits if split.is_damaged]
    for split in damaged_splits:
        split.log_damage()

    present_names = {split_path.name.removesuffix(".zstd") for split_path in split_paths}
    missing_names = sorted(listed_names - present_names)
    unlisted_names = sorted(name for name in present_names - listed_names if name.endswith((".mcap", ".db3")))
    has_warned = bool(damaged_splits) or len(splits) < len(split_paths)
    is_unclosed = bag_path.is_dir() and bool(unlisted_names)
    if missing_names:
        _log.warning("%s lacks %s, which its %s lists", bag_path, ", ".join(missing_names), _METADATA_FILENAME)
    elif is_unclosed and not has_warned:
        warning = "%s does not list %s; the recording may be truncated"
        _log.warning(warning, bag_path / _METADATA_FILENAME, ", ".join(unlisted_names))
    return splits, len(splits) == len(split_paths) and not missing_names and not is_unclosed


def _open_readable_splits(paths: list[Path], resources: ExitStack) -> list[_SplitFile]:
    splits, errors = [], []
    for path in paths:
        try:
            splits.append(_SplitFile(path, resources))
        except OSError:
            raise
        except Exception as error:
            errors.append(f"{path} cannot be read: {error}")
    if not splits:
        raise BagError("; ".join(errors))
    for message in errors:
        _log.warning("%s; skipping it", message)
    return splits


def _read_listed_names(directory: Path) -> set[str]:
    """Return the file names that metadata.yaml lists, without ".zstd", or none if it is missing or invalid."""
    with suppress(Exception):  # the splits are self-describing, so the metadata is optional
        metadata = YAML(typ="safe").load(directory / _METADATA_FILENAME)["rosbag2_bagfile_information"]
        return {Path(name).name.removesuffix(".zstd") for name in metadata["relative_file_paths"]}
    return set()


def _find_split_paths(directory: Path, listed_names: set[str]) -> list[Path]:
    """Return the splits in `directory` in recording order. Raise BagError unless they form exactly one bag."""
    names = sorted(path.name for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))
    # If both NAME and NAME.zstd exist, compression was interrupted and NAME is the complete one.
    names = [name for name in names if not (name.endswith(".zstd") and name.removesuffix(".zstd") in names)]
    matches = [match for name in names if (match := _SPLIT_FILENAME_PATTERN.fullmatch(name))]
    if not matches:
        nested_bags = {
            path.parent.name for path in directory.glob("*/*") if _SPLIT_FILENAME_PATTERN.fullmatch(path.name)
        }
        hint = f"; name a bag in it: {', '.join(sorted(nested_bags))}" if nested_bags else ""
        raise BagError(f"{directory} contains no bag file{hint}")

    bag_keys = {(match["bag"], match["format"], match["split"] is None) for match in matches}
    has_unique_indices = len({match["split"] for match in matches}) == len(matches)
    are_all_listed = all(match.string.removesuffix(".zstd") in listed_names for match in matches)
    if not (are_all_listed or (len(bag_keys) == 1 and has_unique_indices)):
        filenames = ", ".join(match.string for match in matches)
        raise BagError(f"{directory} contains several bags; name one of: {filenames}")
    matches.sort(key=lambda match: int(match["split"] or 0))
    return [directory / match.string for match in matches]


def _deserialize_message(channel: Channel, data: bytes) -> object:
    # No CDR message starts with the zstd magic number, so per-message compression is detectable without metadata.
    is_compressed = not channel.is_ros1 and data[:4] == _ZSTD_MAGIC
    return _create_deserializer(channel)(zstd.decompress(data) if is_compressed else data)


@cache
def _create_deserializer(channel: Channel) -> Callable[[bytes], object]:
    """Build a type store for `channel` alone, so that an invalid or conflicting definition affects no other."""
    try:
        typestore = get_typestore(Stores.EMPTY)
        _register_definition(typestore, channel)
        typestore.get_msgdef(channel.message_type)
    except Exception:  # sqlite3 bags from before Iron store no definitions
        typestore = get_typestore(Stores.ROS1_NOETIC if channel.is_ros1 else Stores.ROS2_HUMBLE)
    deserialize = typestore.deserialize_ros1 if channel.is_ros1 else typestore.deserialize_cdr
    return partial(deserialize, typename=channel.message_type)


def _register_definition(typestore: Typestore, channel: Channel) -> None:
    """Register the channel's message definition, which is in .msg or IDL format."""
    if not channel.definition.strip():
        return
    _, *idl_files = re.split(r"={80}\nIDL: .*\n", channel.definition)
    if not idl_files and not re.search(r"^module \w+\s*{", channel.definition, re.MULTILINE):
        typestore.register(get_types_from_msg(channel.definition, channel.message_type))
        return
    for idl in idl_files or [channel.definition]:
        typestore.register(get_types_from_idl(idl))
