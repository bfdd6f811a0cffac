from itertools import count, islice

import pytest

from crack_perception.prefetch import prefetch_map


def test_results_are_ordered_and_prefetching_is_bounded():
    source = count()
    assert list(islice(prefetch_map(str, source, 2), 3)) == ["0", "1", "2"]
    assert next(source) < 10


def test_source_error_is_raised_after_earlier_results():
    results = prefetch_map(abs, (6 // divisor for divisor in (3, 2, 1, 0)), 2)
    assert list(islice(results, 3)) == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)
