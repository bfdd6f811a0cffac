"""Runs a node as a process. Imports no large module, so that signal handlers are installed immediately."""

import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from typing import TYPE_CHECKING, NoReturn

from crack_perception.errors import CrackPerceptionError, SettingError

if TYPE_CHECKING:
    from rclpy.node import Node

_POLL_INTERVAL_S = 0.05
_SPIN_TIMEOUT_S = 0.1
_JOIN_TIMEOUT_S = 1.0


class ShutdownRequested(Exception):  # noqa: N818
    """Raised in a callback to exit the process with status 0."""


def run_node(class_path: str) -> NoReturn:
    """Create the node "module:Class", and spin it until a signal (exit status 0) or an error (exit status 1).

    The node runs on a separate thread, so an import or a compilation neither delays a signal nor is interrupted by it.
    """
    thread = _NodeThread(class_path)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: thread.request_exit(0))
    thread.start()
    while thread.exit_status is None and thread.is_alive():
        time.sleep(_POLL_INTERVAL_S)
    thread.join(_JOIN_TIMEOUT_S)
    if node := thread.node:
        node.destroy_node()
        node.context.try_shutdown()  # releases shared memory and notifies the other participants
    sys.stdout.flush()
    sys.stderr.flush()
    # A normal exit aborts if a thread is still inside a compiler.
    os._exit(1 if thread.exit_status is None else thread.exit_status)


class _NodeThread(threading.Thread):
    def __init__(self, class_path: str) -> None:
        super().__init__(daemon=True)
        self._class_path = class_path
        self.node: Node | None = None
        self.exit_status: int | None = None

    def request_exit(self, status: int) -> None:
        """Set the exit status, unless an earlier request has set it."""
        if self.exit_status is None:
            self.exit_status = status

    def run(self) -> None:
        try:
            _initialize_rclpy()
            self.node = pkgutil.resolve_name(self._class_path)()
            self._spin_until_exit(self.node)
        except ShutdownRequested:
            self.request_exit(0)
        except Exception as error:
            if self.exit_status is None:
                is_user_error = isinstance(error, CrackPerceptionError)
                print(f"Error: {error}" if is_user_error else traceback.format_exc(), file=sys.stderr)
            self.request_exit(1)

    def _spin_until_exit(self, node: "Node") -> None:
        from rclpy.executors import SingleThreadedExecutor
        from rclpy.impl.implementation_singleton import rclpy_implementation

        executor = SingleThreadedExecutor()
        executor.add_node(node)
        while self.exit_status is None:
            try:
                executor.spin_once(timeout_sec=_SPIN_TIMEOUT_S)
            except (rclpy_implementation.RCLError, rclpy_implementation.InvalidHandle) as error:
                # rclpy raises these for an invalid client request, such as a transition that the state does not allow.
                node.get_logger().warning(str(error), throttle_duration_sec=1)


def _initialize_rclpy() -> None:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise SettingError(f"invalid ROS arguments: {error}") from error
