"""A worker thread with a queue of one item, in which a new item replaces the pending one."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_ItemT = TypeVar("_ItemT")


class LatestItemWorker(Generic[_ItemT]):
    def __init__(self, handle_item: Callable[[_ItemT], None]) -> None:
        self._handle_item = handle_item
        self._condition = threading.Condition()
        self._pending_item: _ItemT | None = None
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, item: _ItemT) -> bool:
        """Queue `item`, and return whether it replaced a pending item."""
        with self._condition:
            has_replaced_item = self._pending_item is not None
            self._pending_item = item
            self._condition.notify()
        return has_replaced_item

    def stop(self, timeout_s: float | None = None) -> None:
        """Discard the pending item, and wait up to `timeout_s` for the one in progress."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_stopped or self._pending_item is not None)
                item, self._pending_item = self._pending_item, None
                if self._is_stopped or item is None:
                    return
            self._handle_item(item)
