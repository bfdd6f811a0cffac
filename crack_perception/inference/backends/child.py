"""Graph compilation in a child process: it imports torch, whose 800 MB the parent process could never release.

multiprocessing is not used: fork is unsafe with threads, and spawn would re-run a user's unguarded script.
"""

import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

from crack_perception.errors import CrackPerceptionError
from crack_perception.inference.backends.base import EngineSpec

_log = logging.getLogger(__name__)


def compile_in_child(compile_graph: Callable[[EngineSpec], bytes], spec: EngineSpec) -> bytes:
    """Call the module-level function `compile_graph` in a child process, and forward its log records and errors.

    If the child cannot start or crashes, `compile_graph` is called in this process, which also exposes the cause.
    """
    code = f"import sys; sys.path = sys.argv[1:]; from {__name__} import run_child; run_child()"
    command = [sys.executable, "-c", code, *sys.path]
    with (
        suppress(OSError, EOFError, pickle.PickleError),
        Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as child,
    ):
        assert child.stdin
        assert child.stdout
        _send_message(child.stdin, (compile_graph, spec))
        return _receive_result(child.stdout)
    _log.debug("The child process returned no result for %s; compiling in this process", spec)
    return compile_graph(spec)


def run_child() -> None:
    """Run the child process: read the request from stdin, and write log records and then the result to stdout."""
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # output from libraries must not corrupt the pipe
    compile_graph, spec = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logger = logging.getLogger("crack_perception")
    logger.setLevel(logging.INFO)
    logger.addHandler(_PipeHandler(pipe))
    try:
        _send_message(pipe, compile_graph(spec))
    except CrackPerceptionError as error:
        _send_message(pipe, error)
    os._exit(0)  # skips torch's slow teardown


class _PipeHandler(logging.Handler):
    """Sends each log record to the parent process as (logger name, level, message)."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        _send_message(self._pipe, (record.name, record.levelno, record.getMessage()))


def _send_message(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _receive_result(pipe: IO[bytes]) -> bytes:
    while True:
        match pickle.load(pipe):
            case (logger_name, level, text):
                logging.getLogger(logger_name).log(level, "%s", text)
            case CrackPerceptionError() as error:
                raise error
            case bytes() as compiled_graph:
                return compiled_graph


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)
