"""A lazy, ordered, multithreaded map."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MAX_QUEUED_ITEMS = 2


def prefetch_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], thread_count: int
) -> Generator[_Result, None, None]:
    """Yield `function(item)` for each item in order, computed ahead by `thread_count` threads.

    Unlike `Executor.map`, it consumes `items` lazily. An exception from `items` is raised after the earlier results.
    """

    def submit_items(pool: ThreadPoolExecutor) -> Iterator[Future[_Result]]:
        try:
            yield from (pool.submit(function, item) for item in items)
        except Exception as error:
            failed_future: Future[_Result] = Future()
            failed_future.set_exception(error)
            yield failed_future

    with ThreadPoolExecutor(thread_count) as pool:
        futures = submit_items(pool)
        pending = deque(islice(futures, thread_count + _MAX_QUEUED_ITEMS))
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(futures, 1))
