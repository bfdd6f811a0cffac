"""Accumulates the regions of a surface in which a defect would have been recorded, by resolution."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from crack_perception.arrays import ComplexPoints, Float64Array
from crack_perception.geometry.planar import make_polygon, xy_to_complex
from crack_perception.geometry.plane import Plane
from crack_perception.survey.blocks import BlockIndex, list_blocks, make_block_polygon
from crack_perception.survey.charts import Chart, ChartView
from crack_perception.survey.measurement.width import MIN_RESOLVED_WIDTH_PX
from crack_perception.survey.records import CoverageKey, CoveragePatch
from crack_perception.survey.spill import SpillDict

_TOLERANCE_RATIO = 1 / 200  # of the camera's distance
_SAMPLE_COUNT = 17  # along each side of the image
_WIDTH_STEPS = (1, 1.5, 2, 3, 4, 6, 8)  # in each decade
_WIDTH_CLASSES_MM = [round(step * 10.0**exponent, 4) for exponent in range(-3, 6) for step in _WIDTH_STEPS]
_MAX_IDLE_SAVES = 30


class _PendingRegion(NamedTuple):
    geometry: shapely.Geometry
    plane: Plane


class CoverageAccumulator:
    """A point is covered once it has been in the footprints of `min_views` consecutive frames of one surface."""

    def __init__(self, chart: Chart, min_views: int) -> None:
        self._chart = chart
        self._recent_footprints: deque[shapely.Geometry] = deque(maxlen=min_views)
        self._pending_regions: defaultdict[float, list[_PendingRegion]] = defaultdict(list)  # by min_crack_width_mm
        self._tolerance_m = 0.0
        self._patches = SpillDict[tuple[BlockIndex, float], CoveragePatch](_MAX_IDLE_SAVES)

    def add_view(self, view: ChartView) -> None:
        self._recent_footprints.append(view.footprint)
        self._tolerance_m = view.distance_m * _TOLERANCE_RATIO
        if len(self._recent_footprints) == self._recent_footprints.maxlen:
            covered = shapely.intersection_all(list(self._recent_footprints))
            for min_crack_width_mm, region in _split_by_resolution(covered, view):
                if region.area:
                    self._pending_regions[min_crack_width_mm].append(_PendingRegion(region, view.plane))

    def pop_changed_patches(self) -> dict[CoverageKey, CoveragePatch]:
        """Return each patch that has grown since the last call."""
        changed_patches = {}
        for min_crack_width_mm, regions in self._pending_regions.items():
            regions_by_block = defaultdict(list)
            for region in regions:
                for block in list_blocks(region.geometry.bounds):
                    regions_by_block[block].append(region)
            for block, block_regions in regions_by_block.items():
                if patch := self._extend_patch(block, min_crack_width_mm, block_regions):
                    self._patches[block, min_crack_width_mm] = changed_patches[patch.key] = patch
        self._pending_regions.clear()
        self._patches.end_cycle()
        return changed_patches

    def _extend_patch(
        self, block: BlockIndex, min_crack_width_mm: float, regions: list[_PendingRegion]
    ) -> CoveragePatch | None:
        """Return the patch with `regions` added, or None if it covers them to within the tolerance, as in a hover."""
        union = shapely.union_all([region.geometry for region in regions]).simplify(self._tolerance_m).buffer(0)
        added = (union & make_block_polygon(block)).buffer(0)
        patch = self._patches.get((block, min_crack_width_mm))
        covered = patch.geometry if patch else shapely.Polygon()
        if not (added - covered.buffer(self._tolerance_m, quad_segs=1)).area:
            return None
        return CoveragePatch(
            chart=self._chart,
            block=block,
            min_crack_width_mm=min_crack_width_mm,
            plane=self._average_planes(regions + ([_PendingRegion(covered, patch.plane)] if patch else [])),
            geometry=(covered | added).buffer(0),
        )

    def _average_planes(self, regions: list[_PendingRegion]) -> Plane:
        centers = [
            self._chart.lift_points(xy_to_complex(shapely.get_coordinates(region.geometry.centroid)), region.plane)[0]
            for region in regions
        ]
        normal = np.mean([region.plane.axes[2] for region in regions], axis=0)
        return Plane.from_point(np.mean(centers, axis=0), tuple(normal.tolist()))


def _split_by_resolution(region: shapely.Geometry, view: ChartView) -> Iterator[tuple[float, shapely.Geometry]]:
    """Yield each class of crack width with the part of `region` in which the view resolves it. The parts are nested."""
    points, gsd_m = _sample_worst_gsd_m(view)
    is_valid, tolerance_m = np.isfinite(gsd_m), view.distance_m * _TOLERANCE_RATIO
    if not is_valid.any():
        return
    class_indices = np.searchsorted(_WIDTH_CLASSES_MM[:-1], (1000 * MIN_RESOLVED_WIDTH_PX * gsd_m).round(6))
    *finer_indices, coarsest_index = np.unique(class_indices[is_valid]).tolist()
    for class_index in finer_indices:
        resolved_region = _trace_samples(points, class_indices <= class_index, tolerance_m)
        yield _WIDTH_CLASSES_MM[class_index], region & resolved_region
    if not is_valid.all():  # towards the horizon, the GSD between the samples is unknown
        region &= _trace_samples(points, is_valid, tolerance_m)
    yield _WIDTH_CLASSES_MM[coarsest_index], region


def _trace_samples(points: ComplexPoints, mask: NDArray[np.bool_], tolerance_m: float) -> shapely.Geometry:
    """Return the polygon around the largest connected set of the grid `points` that `mask` selects."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    columns, rows = max(contours, key=cv2.contourArea)[:, 0].astype(int).T
    # The buffer keeps slivers along the footprint's edge out of the coarser classes.
    return make_polygon(points[rows, columns]).simplify(tolerance_m / 2).buffer(tolerance_m, join_style="mitre")


def _sample_worst_gsd_m(view: ChartView) -> tuple[ComplexPoints, Float64Array]:
    """Return a grid of chart points, and the GSD at each in its coarsest direction; NaN off the surface."""
    width, height = view.image_size
    pixels = np.stack(np.meshgrid(*(np.linspace(0, side - 1, _SAMPLE_COUNT) for side in (width, height))), axis=-1)
    samples = pixels + np.array([[0, 0], [1, 0], [0, 1]])[:, None, None]
    points, right, below = view.surface_view.project(samples.reshape(-1, 2)).reshape(3, _SAMPLE_COUNT, _SAMPLE_COUNT)
    x_step, y_step = right - points, below - points
    largest_singular_value = (abs(x_step + 1j * y_step) + abs(x_step - 1j * y_step)) / 2
    return view.convert_points(points), largest_singular_value
