"""Splitting of a large image into full-resolution tiles, and merging of the tiles' detections."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.geometry.boxes import box_area, box_intersection_area, box_size
from crack_perception.inference.postprocess import ScoredBoxes, batched_nms

TILES_PER_BATCH = 4
_MAX_UNTILED_SIZE = 1920, 1088  # 1080p, as video encoders pad it
_MIN_TILE_OVERLAP_FRACTION = 0.1
_MIN_SEAM_OVERLAP_FRACTION = 0.4  # of the smaller box, within the overlap of two tiles
_MIN_CONTAINED_FRACTION = 0.6  # of the smaller box
_MIN_ELONGATION = 2  # the aspect ratio above which a box is horizontal or vertical
_CELL_PX = 8
_MAX_TILE_DETECTIONS = 3000  # merging is quadratic in this


class _MaskComponents(NamedTuple):
    """The longest mask component inside each of N boxes."""

    boxes: Float32Array  # (N, 4); zeros where a box contains no mask
    is_touching: NDArray[np.bool_]  # (N, N): whether two components share a cell


def needs_tiling(image_size: tuple[int, int], input_size: int, tile: bool | None) -> bool:
    """Decide whether an image is tiled. `tile=None` selects images above 1080p, in either orientation."""
    long_side, short_side = max(image_size), min(image_size)
    if tile is None:
        tile = long_side > _MAX_UNTILED_SIZE[0] or short_side > _MAX_UNTILED_SIZE[1]
    return tile and long_side > input_size


def compute_tile_windows(width: int, height: int, tile_size: int) -> NDArray[np.intp]:
    """Return xyxy windows (N, 4) of equal size that overlap and cover a `width` x `height` image."""

    def compute_spans(image_side: int) -> list[tuple[int, int]]:
        tile_side = min(tile_size, image_side)
        max_step = tile_size * (1 - _MIN_TILE_OVERLAP_FRACTION)
        tile_count = 1 + math.ceil((image_side - tile_side) / max_step)
        starts = np.linspace(0, image_side - tile_side, tile_count).round().astype(int).tolist()
        return [(start, start + tile_side) for start in starts]

    return np.array([(x0, y0, x1, y1) for (y0, y1), (x0, x1) in product(compute_spans(height), compute_spans(width))])


def merge_tile_detections(
    overview: ScoredBoxes,
    overview_mask: ImageU8 | None,
    tiles: Sequence[ScoredBoxes],
    merged_mask: ImageU8,
    windows: NDArray[np.intp],
    is_line_class: Sequence[bool],
) -> ScoredBoxes:
    """Merge the detections of the downscaled image (`overview`) and of each tile into one box per defect.

    All inputs are in source pixels. `merged_mask` is the union of `overview_mask` and the tiles' masks.
    """
    tiles = _limit_detection_count(tiles)
    detections = ScoredBoxes.concatenate([overview, *tiles])
    if not len(detections.scores):
        return detections
    from_overview, from_tiles = slice(len(overview.scores)), slice(len(overview.scores), None)
    tile_boxes = detections.boxes[from_tiles]
    box_windows = np.repeat(windows, [len(tile.scores) for tile in tiles], axis=0)
    is_line = np.take(is_line_class, detections.class_ids)
    components = _find_mask_components(detections.boxes, merged_mask)
    tile_components = _MaskComponents(components.boxes[from_tiles], components.is_touching[from_tiles, from_tiles])

    adjacency = np.zeros_like(components.is_touching)
    adjacency[from_tiles, from_tiles] = _match_across_seams(
        tile_boxes, box_windows, tile_components, is_line[from_tiles]
    )
    adjacency[from_overview, from_tiles] = _match_to_overview(
        overview.boxes, tile_boxes, overview_mask, components.is_touching[from_overview, from_tiles]
    )
    return batched_nms(_merge_groups(detections, adjacency & _find_compatible_pairs(detections, is_line)))


def _limit_detection_count(tiles: Sequence[ScoredBoxes]) -> Sequence[ScoredBoxes]:
    """Keep the _MAX_TILE_DETECTIONS top-scoring detections over all tiles."""
    scores = np.sort(np.concatenate([tile.scores for tile in tiles]))
    if len(scores) <= _MAX_TILE_DETECTIONS:
        return tiles
    max_dropped_score = scores[-_MAX_TILE_DETECTIONS - 1]
    return [tile.select(tile.scores > max_dropped_score) for tile in tiles]


def _find_mask_components(boxes: Float32Array, mask: ImageU8) -> _MaskComponents:
    """Find the longest connected component of `mask` inside each box, on a grid of _CELL_PX."""
    from scipy.sparse import csr_matrix  # slow to import, and most runs do not tile

    kernel = np.ones((2 * _CELL_PX, 2 * _CELL_PX), np.uint8)
    cells = np.ascontiguousarray(cv2.dilate(mask, kernel)[::_CELL_PX, ::_CELL_PX], np.uint8)
    component_boxes = np.zeros_like(boxes)
    cell_indices = []
    for index, (x0, y0, x1, y1) in enumerate((boxes // _CELL_PX).astype(int)):
        rows, columns = _find_longest_component(cells[y0 : y1 + 1, x0 : x1 + 1])
        rows, columns = rows + y0, columns + x0
        cell_indices.append(rows * cells.shape[1] + columns)
        if len(rows):
            component_boxes[index] = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    row_starts = np.cumsum([0, *map(len, cell_indices)])
    membership = csr_matrix(
        (np.ones(row_starts[-1], bool), np.concatenate(cell_indices), row_starts), shape=(len(boxes), cells.size)
    )
    return _MaskComponents(component_boxes * _CELL_PX, (membership @ membership.T).toarray())


def _find_longest_component(mask: ImageU8) -> tuple[NDArray[np.intp], ...]:
    """Return the rows and columns of the component with the largest width plus height; empty if there is none."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    lengths = stats[1:, cv2.CC_STAT_WIDTH] + stats[1:, cv2.CC_STAT_HEIGHT]  # label 0 is the background
    return np.nonzero(labels == 1 + (lengths.argmax() if len(lengths) else 0))


def _match_across_seams(
    boxes: Float32Array, windows: NDArray[np.intp], components: _MaskComponents, is_line: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return (N, N): whether two boxes from different tiles are parts of one defect. `windows[i]` is box i's tile."""
    window_boxes = windows.astype(np.float32)
    area_in_tile = box_intersection_area(boxes, window_boxes)
    min_overlap = _MIN_SEAM_OVERLAP_FRACTION * np.minimum(area_in_tile, area_in_tile.T)
    boxes_match = box_intersection_area(boxes, boxes) > min_overlap
    # A diagonal crack's box is mostly background, so the masks decide where each extends into the other's tile.
    mask_enters_tile = (box_intersection_area(components.boxes, window_boxes) > 0) & is_line[:, None]
    is_match = np.where(mask_enters_tile & mask_enters_tile.T, components.is_touching, boxes_match)
    return np.asarray(is_match & (windows[:, None] != windows).any(2))


def _match_to_overview(
    overview_boxes: Float32Array,
    tile_boxes: Float32Array,
    overview_mask: ImageU8 | None,
    is_touching: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Return (overview boxes, tile boxes): whether a tile's box is part of an overview box's defect."""
    min_overlap = _MIN_CONTAINED_FRACTION * np.minimum(box_area(tile_boxes), box_area(overview_boxes)[:, None])
    is_contained = box_intersection_area(overview_boxes, tile_boxes) > min_overlap
    if overview_mask is not None:
        # A hairline beside a diagonal crack is inside that crack's box, but absent from the overview's mask.
        is_contained &= np.array([overview_mask[y0:y1, x0:x1].any() for x0, y0, x1, y1 in tile_boxes.astype(int)], bool)
    is_connected = is_contained & is_touching
    return np.where(is_connected.any(0), is_connected, is_contained)


def _find_compatible_pairs(detections: ScoredBoxes, is_line: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return (N, N): whether two boxes may merge. They have one class, or are lines that are not perpendicular."""
    widths, heights = box_size(detections.boxes).T
    is_horizontal = widths > _MIN_ELONGATION * heights
    is_vertical = heights > _MIN_ELONGATION * widths
    is_perpendicular = (is_horizontal[:, None] & is_vertical) | (is_vertical[:, None] & is_horizontal)
    is_same_class = detections.class_ids[:, None] == detections.class_ids
    return np.asarray(is_same_class | (is_line[:, None] & is_line & ~is_perpendicular))


def _merge_groups(detections: ScoredBoxes, adjacency: NDArray[np.bool_]) -> ScoredBoxes:
    """Replace each connected group by its bounding box, with its top score and its dominant class."""
    from scipy.sparse.csgraph import connected_components

    group_count, group_ids = connected_components(adjacency, directed=False)
    groups = [detections.select(group_ids == group_id) for group_id in range(group_count)]
    boxes = [[*group.boxes[:, :2].min(0), *group.boxes[:, 2:].max(0)] for group in groups]
    scores = [group.scores.max() for group in groups]
    class_ids = [np.bincount(group.class_ids, group.scores * box_area(group.boxes)).argmax() for group in groups]
    return ScoredBoxes(np.array(boxes, np.float32), np.array(scores), np.array(class_ids))
