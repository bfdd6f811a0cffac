"""Square blocks of the surface. Indexing by block keeps the per-frame cost independent of the survey's size."""

from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

import shapely

from crack_perception.geometry.planar import Bounds

BlockIndex: TypeAlias = tuple[int, int]  # along u, along v

BLOCK_SIZE_M = 8.0


def get_block(point: complex) -> BlockIndex:
    return int(point.real // BLOCK_SIZE_M), int(point.imag // BLOCK_SIZE_M)


def list_blocks(bounds: Bounds) -> Iterator[BlockIndex]:
    """Return the blocks that intersect `bounds`."""
    min_u, min_v, max_u, max_v = (int(coordinate // BLOCK_SIZE_M) for coordinate in bounds)
    return product(range(min_u, max_u + 1), range(min_v, max_v + 1))


def make_block_polygon(block: BlockIndex) -> shapely.Polygon:
    min_u, min_v = (index * BLOCK_SIZE_M for index in block)
    return shapely.box(min_u, min_v, min_u + BLOCK_SIZE_M, min_v + BLOCK_SIZE_M)
