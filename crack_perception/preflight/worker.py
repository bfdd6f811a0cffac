"""A subprocess for calls that may crash, or leave the CUDA context unusable."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import TypeVar

from crack_perception.errors import CrackPerceptionError

_Result = TypeVar("_Result")


class WorkerError(CrackPerceptionError):
    """A call in the worker process raised an exception, or the process died."""


class WorkerProcess:
    """Runs one call at a time, and starts a new process after a failure, so that one failure cannot cause another."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None

    def run(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Return `function(*arguments)`, or raise WorkerError."""
        self._executor = self._executor or ProcessPoolExecutor(1, get_context("spawn"))
        try:
            return self._executor.submit(function, *arguments).result()
        except Exception as error:  # drivers and compilers raise arbitrary types
            self.close()
            raise WorkerError(_format_error(error)) from error

    def close(self) -> None:
        """Stop the process and release its memory. The next call starts a new one."""
        if self._executor:
            self._executor.shutdown()
        self._executor = None


def _format_error(error: Exception) -> str:
    if isinstance(error, BrokenProcessPool):
        return "the process crashed, or was killed for lack of memory"
    return str(error) if isinstance(error, CrackPerceptionError) else f"{type(error).__name__}: {error}"
