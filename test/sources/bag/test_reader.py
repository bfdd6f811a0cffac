import shutil
import sqlite3
import struct
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from crack_perception.errors import BagError
from crack_perception.sources.bag.reader import BagReader, TopicInfo
from crack_perception.sources.bag.recovery import zstd

ROS1_TYPESTORE, ROS2_TYPESTORE = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
MESSAGE_TYPE = "std_msgs/msg/String"
LOG_TIMES = list(range(1, 41))
LARGE_PAYLOAD_SIZE = 60_000  # 40 messages of this size fill 3 chunks
FORMATS = ["mcap", "db3", "bag"]


def make_payload(time_ns, payload_size):
    return np.random.default_rng(time_ns).bytes(payload_size // 2).hex()


def write_bag(directory, storage_format, compression=None, log_times=LOG_TIMES, payload_size=20, extra_topics=()):
    """Write a bag with odd times on /odd and even ones on /even, and return its one data file."""
    if storage_format == "bag":
        directory.mkdir()
        store, serialize = ROS1_TYPESTORE, ROS1_TYPESTORE.serialize_ros1
        writer = rosbag1.Writer(directory / f"{directory.name}.bag")
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin = rosbag2.StoragePlugin["MCAP" if storage_format == "mcap" else "SQLITE3"]
        store, serialize = ROS2_TYPESTORE, ROS2_TYPESTORE.serialize_cdr
        writer = rosbag2.Writer(directory, version=9, storage_plugin=plugin)
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        topics = [writer.add_connection(name, MESSAGE_TYPE, typestore=store) for name in ("/even", "/odd", "/silent")]
        for topic, message_type, definition, data in extra_topics:
            digest = {"md5sum": "0" * 32} if storage_format == "bag" else {"rihs01": "RIHS01_" + "0" * 64}
            connection = writer.add_connection(topic, message_type, msgdef=definition, **digest)
            for serialized_message in data:
                writer.write(connection, 1, serialized_message)
        for time_ns in log_times:
            message = store.types[MESSAGE_TYPE](make_payload(time_ns, payload_size))
            writer.write(topics[time_ns % 2], time_ns, serialize(message, MESSAGE_TYPE))
    return next(directory.glob(f"*.{storage_format}*"))


def read_contents(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def read_log_times(path, payload_size=20):
    """Return the log log_times, after checking each payload, the message counts and that no file was modified."""
    directory = path if path.is_dir() else path.parent
    original_contents = read_contents(directory)
    with BagReader(path) as bag:
        messages = list(bag.read_messages(bag.topics))
    assert all(entry.message.data == make_payload(entry.log_time_ns, payload_size) for entry in messages)
    assert sum(topic.message_count for topic in bag.topics.values()) == len(messages)
    assert read_contents(directory) == original_contents
    return [entry.log_time_ns for entry in messages]


def assert_one_warning(caplog, name):
    assert [name in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("storage_format", "compression"),
    [
        *(("mcap", mode) for mode in (None, "FILE", "MESSAGE", "STORAGE")),
        *(("db3", mode) for mode in (None, "FILE", "MESSAGE")),
        *(("bag", mode) for mode in (None, "BZ2", "LZ4")),
    ],
)
def test_complete_bag_opens_by_file_directory_and_metadata_path(tmp_path, caplog, storage_format, compression):
    file = write_bag(tmp_path / "a flight", storage_format, compression, LOG_TIMES[::-1])
    for path in (file, file.parent, *file.parent.glob("metadata.yaml")):
        assert read_log_times(path) == LOG_TIMES
    with BagReader(file) as bag:
        assert bag.topics == {name: TopicInfo(MESSAGE_TYPE, 20) for name in ("/even", "/odd")}
        unfinished_iterator = bag.read_messages(["/even"])
        assert next(unfinished_iterator)[:2] == ("/even", 2)
        assert [entry.log_time_ns for entry in bag.read_messages(["/odd", "/absent"])] == LOG_TIMES[::2]
        assert not list(bag.read_messages([]))
        assert not bag.is_truncated
    assert not caplog.messages


@pytest.mark.parametrize("name", ["f_{}.mcap", "f_{}.db3", "f_{}.bag", "f_2025-01-01-10-00-{0:02}_{0}.bag"])
def test_splits_are_merged_and_an_empty_split_is_skipped(tmp_path, caplog, name):
    directory = tmp_path / "flight"
    directory.mkdir()
    for split in range(11):
        write_bag(tmp_path / str(split), name.split(".")[1], log_times=[split, split + 11]).rename(
            directory / name.format(split)
        )
    (directory / name.format(11)).touch()
    assert read_log_times(directory) == list(range(22))
    assert_one_warning(caplog, name.format(11))


@pytest.mark.parametrize("metadata", [None, "", "rosbag2_bagfile_information: {relative_file_paths: [f_0.mcap]}"])
def test_splits_missing_from_metadata_are_read_with_a_warning(tmp_path, caplog, metadata):
    directory = write_bag(tmp_path / "f_0", "mcap", "MESSAGE", [1]).parent
    write_bag(tmp_path / "f_1", "mcap", "MESSAGE", [2]).rename(directory / "f_1.mcap")
    (directory / "f_1.mcap.zstd").write_bytes(b"\x28\xb5")
    (directory / "metadata.yaml").unlink()
    if metadata is not None:
        (directory / "metadata.yaml").write_text(metadata)
    assert read_log_times(directory) == [1, 2]
    assert_one_warning(caplog, "f_1.mcap")
    with BagReader(directory) as bag:
        assert bag.is_truncated


@pytest.mark.parametrize("trailing_zero_count", [0, 2_000_000])
@pytest.mark.parametrize("storage_format", ["mcap", "bag"])
def test_truncated_file_yields_exactly_the_complete_messages(tmp_path, caplog, storage_format, trailing_zero_count):
    file = write_bag(tmp_path / "flight", storage_format, payload_size=LARGE_PAYLOAD_SIZE)
    data = file.read_bytes()
    file.write_bytes(
        data[: data.index(make_payload(30, LARGE_PAYLOAD_SIZE).encode()) + LARGE_PAYLOAD_SIZE - 9]
        + bytes(trailing_zero_count)
    )
    assert read_log_times(file.parent, LARGE_PAYLOAD_SIZE) == LOG_TIMES[:29]
    assert_one_warning(caplog, file.name)


@pytest.mark.parametrize(
    ("storage_format", "compression"),
    [("mcap", "STORAGE"), ("mcap", "FILE"), ("db3", None), ("db3", "FILE"), ("bag", "LZ4")],
)
@pytest.mark.parametrize("alignment", [1, 4096])
def test_truncated_compressed_chunk_or_database_yields_a_prefix(
    tmp_path, caplog, storage_format, compression, alignment
):
    file = write_bag(tmp_path / "flight", storage_format, compression, payload_size=LARGE_PAYLOAD_SIZE)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4 // alignment * alignment])
    log_times = read_log_times(file.parent, LARGE_PAYLOAD_SIZE)
    assert log_times == LOG_TIMES[: len(log_times)]
    assert 26 <= len(log_times) <= 30
    assert_one_warning(caplog, file.name)


def test_zero_filled_database_yields_no_partial_message(tmp_path, caplog):
    file = write_bag(tmp_path / "flight", "db3", payload_size=LARGE_PAYLOAD_SIZE)
    data = file.read_bytes()
    last_page = data.index(make_payload(30, LARGE_PAYLOAD_SIZE)[-20:].encode()) // 4096 * 4096
    file.write_bytes(data[:last_page].ljust(len(data), b"\0"))
    assert read_log_times(file, LARGE_PAYLOAD_SIZE) == LOG_TIMES[:29]
    assert_one_warning(caplog, file.name)


@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_active_ros1_bag_with_unfinished_chunk_is_recovered(tmp_path, caplog, compression):
    file = write_bag(tmp_path / "flight", "bag", compression, LOG_TIMES[::-1])
    data = bytearray(file.read_bytes())
    struct.pack_into("<Q", data, data.index(b"index_pos=") + 10, 0)
    length_offset = data.index(b"size=") + 9  # the last field of the chunk's header
    end = length_offset + 4 + struct.unpack_from("<I", data, length_offset)[0]
    struct.pack_into("<I", data, length_offset, 0)
    file.unlink()
    file.with_suffix(".bag.active").write_bytes(data[:end])
    assert read_log_times(file.parent) == LOG_TIMES
    assert_one_warning(caplog, "flight.bag.active")


def test_corrupt_chunk_with_valid_index_is_skipped(tmp_path, caplog):
    file = write_bag(tmp_path / "flight", "mcap", "STORAGE", payload_size=LARGE_PAYLOAD_SIZE)
    data = file.read_bytes()
    second_chunk = data.index(zstd.compress(b"")[:4], len(data) // 4)
    file.write_bytes(data[:second_chunk] + b"lost" + data[second_chunk + 4 :])
    with BagReader(file) as bag:
        assert [entry.log_time_ns for entry in bag.read_messages(bag.topics)] == LOG_TIMES[:18] + LOG_TIMES[36:]
        assert bag.is_truncated
    assert_one_warning(caplog, file.name)


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_journal_is_applied_in_a_read_only_directory(tmp_path, caplog, mode):
    file = write_bag(tmp_path / "live", "db3", log_times=LOG_TIMES[:-1], payload_size=5000)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(f"PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1")
        last_message = bytes(
            ROS2_TYPESTORE.serialize_cdr(ROS2_TYPESTORE.types[MESSAGE_TYPE](make_payload(40, 5000)), MESSAGE_TYPE)
        )
        database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, 40, ?)", [last_message])
        database.commit()
        database.execute("UPDATE messages SET data = zeroblob(5000)")  # never committed
        directory = shutil.copytree(file.parent, tmp_path / "flight")
    for path in (*directory.iterdir(), directory):
        path.chmod(0o555)
    assert read_log_times(directory, 5000) == LOG_TIMES
    assert_one_warning(caplog, file.name)


@pytest.mark.parametrize(
    "migration_sql",
    [
        "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3",
        "DROP TABLE message_definitions; DROP TABLE schema",
        "UPDATE message_definitions SET encoding = 'unknown', encoded_message_definition = ''",
        "UPDATE topics SET type = 'own/msg/Text'; UPDATE message_definitions SET topic_type = 'own/msg/Text',"
        f" encoding = 'ros2idl', encoded_message_definition = '{'=' * 80}\nIDL: own/msg/Text\n"
        "module own { module msg { struct Text { string data; }; }; };'",
    ],
    ids=["humble", "foxy", "unknown", "idl"],
)
def test_missing_and_idl_definitions_are_supported(tmp_path, caplog, migration_sql):
    file = write_bag(tmp_path / "flight", "db3")
    with closing(sqlite3.connect(file)) as database:
        database.executescript(migration_sql)
    assert read_log_times(file) == LOG_TIMES
    assert not caplog.messages


@pytest.mark.parametrize("storage_format", FORMATS)
def test_invalid_types_and_messages_do_not_affect_others(tmp_path, caplog, storage_format):
    serialized_seven = (b"" if storage_format == "bag" else b"\0\1\0\0") + struct.pack("<i", 7)
    extra_topics = [
        ("/broken", "own/msg/Bad", "?!", [serialized_seven] * 2),
        ("/own", "own/msg/N", "int32 n", [b"x", serialized_seven, b"x"]),
    ]
    with BagReader(write_bag(tmp_path / "flight", storage_format, extra_topics=extra_topics)) as bag:
        assert len(list(bag.read_messages(bag.topics))) == len(LOG_TIMES) + 1
        assert [entry.message.n for entry in bag.read_messages(["/own"])] == [7]
    assert len(caplog.messages) == 2
    assert "/broken" in caplog.text
    assert "/own" in caplog.text


@pytest.mark.parametrize("truncated_bytes", [0, 100])
def test_memory_does_not_grow_with_the_bag(tmp_path, truncated_bytes):
    file = write_bag(tmp_path / "flight", "mcap", log_times=range(100), payload_size=300_000)
    file.write_bytes(file.read_bytes()[: -truncated_bytes or None])
    tracemalloc.start()
    try:
        with BagReader(file) as bag:
            assert sum(1 for _ in bag.read_messages(bag.topics)) == 100
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("files", "relative_path", "expected_error"),
    [
        ({}, "absent.mcap", "does not exist"),
        ({}, "metadata.yaml", "does not exist"),
        ({}, "", "no bag file"),
        ({"notes.txt": b"hello"}, "notes.txt", "not an MCAP"),
        ({"a.db3": b"hello"}, "", "not an MCAP"),
        ({"a.bag": b""}, "a.bag", "empty"),
        ({"a.mcap": b"\x89MCAP0\r\n\1"}, "a.mcap", "no complete message"),
        ({"a.bag": b"", "b.bag": b""}, "", "several bags.*a.bag, b.bag"),
        ({"2025-01-01-10-00-00_0.bag": b"", "2025-01-02-10-00-00_0.bag": b""}, "", "several bags"),
        ({"a/a_0.mcap": b"", "b/b_0.db3": b""}, "", "name a bag in it: a, b"),
    ],
)
def test_path_that_is_not_one_bag_raises_bag_error(tmp_path, files, relative_path, expected_error):
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    with pytest.raises(BagError) as error:
        BagReader(tmp_path / relative_path)
    error.match(expected_error)
    assert str(tmp_path / relative_path) in str(error.value)
