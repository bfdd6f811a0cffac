"""Orders unordered 2D points into connected components and polylines."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix, csgraph, csr_matrix
from scipy.spatial import KDTree

from crack_perception.arrays import Float64Array

_MIN_EDGE_LENGTH = 1e-9  # csgraph treats a zero as a missing edge


def find_connected_components(points: Float64Array, max_gap: float) -> list[NDArray[np.intp]]:
    """Return the point indices of each component, where points up to `max_gap` apart are connected."""
    return _list_components(_build_radius_graph(points, max_gap))


def extract_paths(points: Float64Array, max_gap: float, min_branch_length: float) -> Iterator[list[int]]:
    """Yield point indices along each component's longest path, then along its branches, longest first.

    The paths follow the minimum spanning tree. A branch ends at the point where it joins an earlier path.
    """
    forest = csgraph.minimum_spanning_tree(_build_radius_graph(points, max_gap))
    for component in _list_components(forest):
        for path in _decompose_tree(forest[component][:, component], min_branch_length):
            yield component[path].tolist()


def _build_radius_graph(points: Float64Array, radius: float) -> coo_matrix:
    first, second = KDTree(points).query_pairs(radius, output_type="ndarray").T
    edge_lengths = np.linalg.norm(points[first] - points[second], axis=1) + _MIN_EDGE_LENGTH
    return coo_matrix((edge_lengths, (first, second)), shape=(len(points), len(points)))


def _list_components(graph: coo_matrix) -> list[NDArray[np.intp]]:
    component_count, labels = csgraph.connected_components(graph, directed=False)
    return [np.flatnonzero(labels == label) for label in range(component_count)]


def _decompose_tree(tree: csr_matrix, min_branch_length: float) -> Iterator[list[int]]:
    """Yield the tree's longest path, and then every branch that is longer than `min_branch_length`."""
    # The farthest node from any node is an endpoint of the tree's longest path.
    root = int(csgraph.dijkstra(tree, directed=False, indices=0).argmax())
    depths, predecessors = csgraph.dijkstra(tree, directed=False, indices=root, return_predecessors=True)
    parents, visited, paths = predecessors.tolist(), {root}, []
    for leaf in np.argsort(-depths).tolist():
        if leaf not in visited:
            path = [leaf]
            while path[-1] not in visited:
                visited.add(path[-1])
                path.append(parents[path[-1]])
            paths.append((depths[leaf] - depths[path[-1]], path))
    for path_index, (length, path) in enumerate(sorted(paths, reverse=True)):
        if path_index == 0 or length > min_branch_length:
            yield path
