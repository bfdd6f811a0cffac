import numpy as np
from support import make_pavement

from crack_perception.inference.tracing import compute_local_darkness, find_darkest_path


def test_darkest_path_follows_a_crack_past_a_darker_stain():
    grey = make_pavement(80, 200)[..., 0].copy()
    rows = np.arange(200)
    expected_columns = np.round(30 + 10 * np.sin(rows / 25)).astype(int)
    grey[rows, expected_columns] = grey[rows, expected_columns + 1] = 90
    grey[100:104, 60:64] = 0
    assert abs(find_darkest_path(compute_local_darkness(grey)) - expected_columns).max() <= 2
