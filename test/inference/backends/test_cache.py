from dataclasses import replace

import pytest

from crack_perception.errors import BackendError, CacheError
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.inference.backends.cache import load_or_compile
from crack_perception.models.checkpoint import Checkpoint

SPEC = EngineSpec(Checkpoint.open("road"), (256, 128), Heads.BOXES)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "crack_perception"


def load_graph_bytes(compiled_graph, spec=SPEC, runtime_key="v1"):
    """Return the cached bytes on a hit, and `compiled_graph` on a miss."""
    return load_or_compile(spec, runtime_key, lambda _: compiled_graph, lambda _, loaded_graph: loaded_graph)


def test_second_load_uses_the_cache(cache_directory):
    assert [
        load_graph_bytes(b"first"),
        load_graph_bytes(b"second"),
        load_graph_bytes(b"third", replace(SPEC, stream_count=2)),
    ] == [b"first"] * 3


@pytest.mark.parametrize(
    "changes",
    [
        {"runtime_key": "v2"},
        {"spec": replace(SPEC, checkpoint=Checkpoint.open("surface"))},
        {"spec": replace(SPEC, canvas_size=(128, 256))},
        {"spec": replace(SPEC, heads=Heads.MASK)},
        {"spec": replace(SPEC, batch_size=4)},
    ],
    ids=["runtime", "weights", "canvas", "heads", "batch"],
)
def test_cache_key_includes_each_input(cache_directory, changes):
    assert [load_graph_bytes(b"first"), load_graph_bytes(b"second", **changes)] == [b"first", b"second"]


def test_damaged_entry_is_recompiled_and_replaced(cache_directory, caplog):
    load_graph_bytes(b"first")
    [entry_path] = cache_directory.iterdir()
    entry_path.write_bytes(entry_path.read_bytes()[:-1])
    assert [load_graph_bytes(b"second"), load_graph_bytes(b"third")] == [b"second"] * 2
    assert "checksum mismatch" in caplog.text


def test_unwritable_cache_is_logged(cache_directory, caplog):
    cache_directory.write_text("a file, not a directory")
    assert load_graph_bytes(b"first") == b"first"
    assert "cannot be cached" in caplog.text


def test_unwritable_cache_raises_if_required(cache_directory):
    cache_directory.write_text("a file, not a directory")
    with pytest.raises(CacheError, match="cannot be cached"):
        load_graph_bytes(b"first", replace(SPEC, require_cache=True))


def test_graph_that_fails_verification_is_not_cached(cache_directory, monkeypatch):
    from crack_perception.inference.backends import openvino, reference

    monkeypatch.setattr(reference, "measure_deviations", lambda *_: {"boxes": reference.Deviation(1, tolerance=0.05)})
    spec = EngineSpec(Checkpoint.open("road-fast"), (64, 64), Heads.BOXES)
    with pytest.raises(BackendError, match="differs from the reference"):
        load_or_compile(spec, "v1", openvino.compile_graph, lambda *_: pytest.fail("the graph was loaded"))
    assert not cache_directory.exists()
