"""Forwards the package's Python log records to a node's logger."""

import logging

from rclpy.node import Node


class RosLogHandler(logging.Handler):
    """Installs itself as the only handler of the `crack_perception` logger."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._ros_logger = node.get_logger()
        self.last_warning = ""
        package_logger = logging.getLogger("crack_perception")
        package_logger.handlers = [self]
        package_logger.propagate = False
        package_logger.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy requires a separate call site for each severity.
        if record.levelno >= logging.WARNING:
            self.last_warning = record.getMessage()
            self._ros_logger.warning(self.last_warning)
        else:
            self._ros_logger.info(record.getMessage())
