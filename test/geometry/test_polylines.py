import numpy as np

from crack_perception.geometry.polylines import extract_paths, find_connected_components

TRUNK = [(x, 0) for x in range(21)]  # indices 0 to 20
BRANCH = [(10, y) for y in range(1, 7)]  # 21 to 26
SPUR = [(5, 1), (5, 2)]


def test_paths_are_the_trunk_then_branches_above_the_minimum_length():
    trunk, branch = extract_paths(np.array(TRUNK + BRANCH + SPUR, float), max_gap=1.1, min_branch_length=3)
    assert trunk in (list(range(21)), list(range(20, -1, -1)))
    assert branch == [26, 25, 24, 23, 22, 21, 10]


def test_no_branch_is_dropped():
    trunk = [(x, 0) for x in range(1000)]
    branches = [(x, y) for x in range(10, 990, 5) for y in range(1, 7)]
    paths = list(extract_paths(np.array(trunk + branches, float), max_gap=1.1, min_branch_length=3))
    assert len(paths) == 1 + len(branches) // 6
    assert set().union(*paths) == set(range(len(trunk) + len(branches)))


def test_coincident_points_are_connected_and_a_gap_separates_components():
    components = find_connected_components(np.array([(0, 0), (0, 0), (5, 0), (6, 0)], float), max_gap=1.5)
    assert [component.tolist() for component in components] == [[0, 1], [2, 3]]
