import pickle
import resource
import tempfile
import weakref

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.survey.spill import SpillDict

OPERATIONS = st.lists(st.tuples(st.sampled_from(["append", "replace", "delete", "cycle"]), st.integers(0, 3)))


@given(operations=OPERATIONS)
def test_behaves_like_a_dict_of_mutable_values(operations):
    expected, actual = {}, SpillDict(max_idle_cycles=0)
    for index, (operation, key) in enumerate(operations):
        for mapping in (expected, actual):
            if operation == "append":
                mapping.setdefault(key, []).append(index)
            elif operation == "replace":
                mapping[key] = [index]
            elif operation == "delete":
                mapping.pop(key, None)
        if operation == "cycle":
            actual.end_cycle()
    assert list(pickle.loads(pickle.dumps(actual)).items()) == list(actual.items()) == list(expected.items())


def test_only_idle_values_leave_memory():
    values = SpillDict(2, [("idle", np.arange(3)), ("used", np.arange(4))])
    references = {key: weakref.ref(value) for key, value in values.items()}
    for _ in range(3):
        assert len(values["used"]) == 4
        values.end_cycle()
    assert (references["idle"](), references["used"]() is values["used"]) == (None, True)
    assert values["idle"].tolist() == [0, 1, 2]


def test_values_stay_in_memory_if_the_file_cannot_be_opened(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    value = [1]
    values = SpillDict(0, [("key", value)])
    values.end_cycle()
    assert values["key"] is value


def test_values_stay_readable_when_the_file_cannot_grow():
    expected = {key: bytes([key]) * 5000 for key in range(200)}
    values = SpillDict(0, expected.items())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        values.end_cycle()
        actual = dict(values)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert actual == expected
