"""Looks up rclpy message classes by type name, such as "vision_msgs/msg/Detection2D"."""

import pkgutil
from functools import cache
from typing import Any


@cache
def get_message_class(message_type: str) -> Any:
    return pkgutil.resolve_name(message_type.replace("/msg/", ".msg:"))


def create_message(message_type: str) -> Any:
    return get_message_class(message_type)()
