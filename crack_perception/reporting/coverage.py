"""Merges a survey's coverage patches into one region for each surface and resolution."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from crack_perception.arrays import Float64Array
from crack_perception.geometry.planar import xy_to_complex
from crack_perception.survey.charts import Chart
from crack_perception.survey.records import CoveragePatch

# A polygon below both limits is a sliver between two resolutions, and is omitted.
_MAX_SLIVER_AREA_M2 = 0.05
_MAX_SLIVER_FRACTION = 0.01  # of the area that is covered at its resolution


class CoveredPolygon(NamedTuple):
    """A connected region whose best resolution is `min_crack_width_mm`."""

    chart: Chart
    min_crack_width_mm: float | None
    polygon: shapely.Polygon  # in the chart's coordinates
    area_m2: float  # on the surface
    patches: list[CoveragePatch]  # that it intersects

    def lift_points(self, points_uv: Float64Array) -> Float64Array:
        """Convert (N, 2) chart points to (N, 3) map points, each on the plane of the nearest patch."""
        tree = shapely.STRtree([patch.geometry for patch in self.patches])
        planes = [self.patches[index].plane for index in tree.nearest(shapely.points(points_uv))]
        points = xy_to_complex(points_uv)[:, None]
        return np.vstack([self.chart.lift_points(point, plane) for point, plane in zip(points, planes, strict=True)])


def merge_coverage(patches: Sequence[CoveragePatch]) -> list[CoveredPolygon]:
    """Return disjoint polygons, by surface and then from the finest resolution to the coarsest."""
    groups: defaultdict[Chart, defaultdict[float | None, list[CoveragePatch]]] = defaultdict(lambda: defaultdict(list))
    for patch in sorted(patches, key=lambda patch: (patch.chart.surface_id, patch.min_crack_width_mm or 0)):
        groups[patch.chart][patch.min_crack_width_mm].append(patch)
    polygons: list[CoveredPolygon] = []
    for patches_by_width in groups.values():
        finer_region = shapely.Polygon()
        for group in patches_by_width.values():
            region = shapely.union_all([patch.geometry for patch in group])
            min_area_m2 = min(_MAX_SLIVER_AREA_M2, _MAX_SLIVER_FRACTION * region.area)
            polygons += _split_region(region if finer_region.is_empty else region - finer_region, group, min_area_m2)
            finer_region |= region
    return polygons


def _split_region(
    region: shapely.Geometry, patches: list[CoveragePatch], min_area_m2: float
) -> Iterator[CoveredPolygon]:
    tree = shapely.STRtree([patch.geometry for patch in patches])
    chart, min_crack_width_mm = patches[0].chart, patches[0].min_crack_width_mm
    for polygon in shapely.get_parts(region):
        if polygon.area > min_area_m2:
            intersected = [patches[index] for index in tree.query(polygon, "intersects")]
            cosine = float(np.mean([chart.compute_cosine(patch.plane) for patch in intersected]))
            yield CoveredPolygon(chart, min_crack_width_mm, polygon, polygon.area / cosine, intersected)
