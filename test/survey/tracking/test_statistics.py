import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.survey.tracking.statistics import ViewStatistics

TRANSLATIONS = st.complex_numbers(max_magnitude=1)
VIEWS = st.lists(st.tuples(st.floats(0, 1), st.floats(-5, 5), TRANSLATIONS), min_size=1, max_size=5)


def accumulate_views(views):
    statistics = ViewStatistics()
    for score, sigma_m, correction in views:
        view_statistics = ViewStatistics(1, mean_score=score, position_sigma_m=sigma_m, mean_correction=correction)
        statistics.merge_statistics(view_statistics, translation=0, view_count=1)
    return statistics


@given(views=VIEWS, other_views=VIEWS, translation=TRANSLATIONS)
def test_merge_gives_the_statistics_of_all_views(views, other_views, translation):
    merged = accumulate_views(views)
    merged.merge_statistics(accumulate_views(other_views), translation, len(other_views))
    translated_views = [(score, sigma_m, correction + translation) for score, sigma_m, correction in other_views]
    samples = np.array(views + translated_views)
    means = merged.mean_score, merged.position_sigma_m, merged.mean_correction
    assert means == pytest.approx(samples.mean(axis=0), abs=1e-9)
    assert merged.correction_variance == pytest.approx(samples[:, 2].var(), abs=1e-9)
