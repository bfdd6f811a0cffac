"""The inputs and outputs that all back ends share."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.models.checkpoint import Checkpoint


class Heads(IntEnum):
    """The network heads that a graph runs. Each value includes the lower ones."""

    BOXES = 0
    MASK = 1
    RESTORED = 2

    @classmethod
    def from_flags(cls, mask: bool, restored: bool) -> "Heads":
        """Return the lowest value that includes the requested heads."""
        if restored:
            return cls.RESTORED
        return cls.MASK if mask else cls.BOXES


class NetworkOutputs(NamedTuple):
    """A graph's outputs, in canvas pixels. The next call to the runner from the same thread may overwrite them."""

    boxes: Float32Array  # (B, A, 4)
    scores: Float32Array  # (B, A, classes)
    mask: Float32Array | None = None  # (B, H, W), 0 to 1
    restored: Float32Array | None = None  # (B, H, W, 3), BGR, 0 to 255


@dataclass(frozen=True)
class EngineSpec:
    """The specification of one statically shaped graph."""

    checkpoint: Checkpoint
    canvas_size: tuple[int, int]  # width, height
    heads: Heads
    batch_size: int = 1
    stream_count: int = 1  # threads that may call its runner concurrently
    require_cache: bool = False  # raise a CacheError if the compiled graph cannot be stored

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        width, height = self.canvas_size
        return self.batch_size, height, width, 3

    @property
    def output_names(self) -> tuple[str, ...]:
        return NetworkOutputs._fields[: 2 + self.heads]

    def __str__(self) -> str:
        width, height = self.canvas_size
        heads = self.heads.name.lower()
        return f"{self.checkpoint.path.stem} for {width}x{height} (heads: {heads}, batch size {self.batch_size})"


NetworkRunner: TypeAlias = Callable[[ImageU8, float], NetworkOutputs]  # (canvases, epsilon)
