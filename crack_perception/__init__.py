"""Real-time crack detection for inspection drones and robots, including in adverse weather."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crack_perception.inference.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `--help` and the node's signal handler setup do not wait for NumPy and OpenCV.
    if name == "Detector":
        from crack_perception.inference.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
