"""The on-disk cache of compiled graphs."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from crack_perception.errors import CacheError
from crack_perception.files import atomic_write
from crack_perception.inference.backends.base import EngineSpec, NetworkRunner

_log = logging.getLogger(__name__)
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_GRAPH_SOURCE_PATTERNS = "models/**/*.py", "inference/backends/*.py", "geometry/boxes_torch.py"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return user_cache_path("crack_perception")


def load_or_compile(
    spec: EngineSpec,
    runtime_key: str,
    compile_graph: Callable[[EngineSpec], bytes],
    load_graph: Callable[[EngineSpec, bytes], NetworkRunner],
) -> NetworkRunner:
    """Load the cached graph for `spec`. If it is missing or damaged, compile and store it.

    `compile_graph` must verify its result. `runtime_key` names everything besides `spec` that the compiled graph
    depends on: library versions, device and precision.
    """
    path = _compute_entry_path(spec, runtime_key)
    try:
        return load_graph(spec, _read_entry(path))
    except (FileNotFoundError, NotADirectoryError):
        _log.info("Compiling %s; later starts reuse it", spec)
    except (OSError, ValueError, RuntimeError) as error:
        _log.warning("Rebuilding the cache entry %s: %s", path, error)

    compiled_graph = compile_graph(spec)
    try:
        _write_entry(path, compiled_graph)
    except OSError as error:
        message = f"the compiled graph cannot be cached in {path.parent}, so every start compiles it again: {error}"
        if spec.require_cache:
            raise CacheError(message) from error
        _log.error("%s", message)
    return load_graph(spec, compiled_graph)


def _compute_entry_path(spec: EngineSpec, runtime_key: str) -> Path:
    key = hashlib.sha256(f"{runtime_key} {spec.input_shape} {spec.heads.name}".encode())
    source_paths = sorted(path for pattern in _GRAPH_SOURCE_PATTERNS for path in _PACKAGE_DIRECTORY.glob(pattern))
    for path in (spec.checkpoint.path, *source_paths):
        key.update(path.read_bytes())
    return get_cache_directory() / key.hexdigest()[:32]


def _read_entry(path: Path) -> bytes:
    """Read a compiled graph and verify its checksum: runtimes crash on a damaged graph, or run it unchecked."""
    entry = path.read_bytes()
    checksum, compiled_graph = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if hashlib.sha256(compiled_graph).digest() != checksum:
        raise ValueError("checksum mismatch")
    return compiled_graph


def _write_entry(path: Path, compiled_graph: bytes) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(hashlib.sha256(compiled_graph).digest() + compiled_graph)
