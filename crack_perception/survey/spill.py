"""A dictionary that moves idle values to a temporary file, so that memory does not grow with a survey's size."""

import errno
import pickle
import tempfile
import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from io import FileIO
from typing import Any, NamedTuple, TypeVar

_KeyT = TypeVar("_KeyT", bound=Hashable)
_ValueT = TypeVar("_ValueT")


class _Slot(NamedTuple):
    offset: int
    size: int


class _SlotFile:
    """Stores bytes in reusable slots of a temporary file. It is unbuffered, so a full disk cannot fail a read."""

    def __init__(self) -> None:
        self._file: FileIO | None = None
        self._end_offset = 0
        self._free_offsets: dict[int, list[int]] = defaultdict(list)  # by capacity

    def write_slot(self, data: bytes) -> _Slot:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        capacity = _compute_capacity(len(data))
        free_offsets = self._free_offsets[capacity]
        if not free_offsets:
            free_offsets.append(self._end_offset)
            self._end_offset += capacity
        self._file.seek(free_offsets[-1])
        if self._file.write(data) < len(data):
            raise OSError(errno.ENOSPC, f"the temporary file has no space for {len(data)} bytes")
        return _Slot(free_offsets.pop(), len(data))

    def read_slot(self, slot: _Slot) -> bytes:
        assert self._file
        self._file.seek(slot.offset)
        return self._file.read(slot.size)

    def free_slot(self, slot: _Slot | None) -> None:
        if slot:
            self._free_offsets[_compute_capacity(slot.size)].append(slot.offset)


def _compute_capacity(size: int) -> int:
    """Round `size` up to a power of two."""
    return 1 << (size - 1).bit_length()


class SpillDict(MutableMapping[_KeyT, _ValueT]):
    """A value that is not accessed for `max_idle_cycles` calls of `end_cycle` is pickled, and reloaded on access.

    A reloaded value is a copy, so hold no reference to a mutable value across calls of `end_cycle`.
    """

    def __init__(self, max_idle_cycles: int, items: Iterable[tuple[_KeyT, _ValueT]] = ()) -> None:
        self._max_idle_cycles = max_idle_cycles
        self._cycle = 0
        self._loaded: OrderedDict[_KeyT, tuple[int, _ValueT]] = OrderedDict()  # with the last access, oldest first
        self._slots: dict[_KeyT, _Slot | None] = {}  # None while the value is loaded
        self._file = _SlotFile()
        self._lock = threading.RLock()
        self.update(items)

    def __getitem__(self, key: _KeyT) -> _ValueT:
        with self._lock:
            slot = self._slots[key]
            value: _ValueT = self._loaded[key][1] if slot is None else pickle.loads(self._file.read_slot(slot))
            self[key] = value
            return value

    def __setitem__(self, key: _KeyT, value: _ValueT) -> None:
        with self._lock:
            self._file.free_slot(self._slots.get(key))
            self._slots[key] = None
            self._loaded[key] = self._cycle, value
            self._loaded.move_to_end(key)

    def __delitem__(self, key: _KeyT) -> None:
        with self._lock:
            self._file.free_slot(self._slots.pop(key))
            self._loaded.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self._slots

    def __iter__(self) -> Iterator[_KeyT]:
        return iter(list(self._slots))

    def __len__(self) -> int:
        return len(self._slots)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._max_idle_cycles, list(self.items()))

    def end_cycle(self) -> None:
        """Spill the idle values. If the file cannot be written, as on a full disk, they stay in memory."""
        with self._lock, suppress(OSError):
            self._cycle += 1
            while self._loaded:
                key, (last_access_cycle, value) = next(iter(self._loaded.items()))
                if self._cycle - last_access_cycle <= self._max_idle_cycles:
                    return
                self._slots[key] = self._file.write_slot(pickle.dumps(value))
                del self._loaded[key]
