from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crack_perception.errors import ImageError
from crack_perception.messages.point_clouds import convert_point_cloud

DATATYPES = {"i2": 3, "u2": 4, "i4": 5, "f4": 7, "f8": 8}


def make_cloud(points, field_names="xyz", axis_type="f4", byte_order="<", height=1, row_padding_bytes=0):
    """Pack (N, 3) `points` without alignment. Fields other than x, y and z are uint16."""
    field_types = {name: axis_type if name in "xyz" else "u2" for name in field_names}
    packed = np.ones(len(points), [(name, byte_order + field_type) for name, field_type in field_types.items()])
    for axis, values in zip("xyz", points.T, strict=True):
        packed[axis] = values
    rows = np.pad(packed.view(np.uint8).reshape(height, -1), ((0, 0), (0, row_padding_bytes)))
    fields = [
        SimpleNamespace(name=name, offset=packed.dtype.fields[name][1], datatype=DATATYPES[field_type])
        for name, field_type in field_types.items()
    ]
    sizes = {"width": len(points) // height, "height": height, "point_step": packed.itemsize, "row_step": rows.shape[1]}
    return SimpleNamespace(fields=fields, is_bigendian=byte_order == ">", data=rows.tobytes(), **sizes)


@given(
    field_names=st.permutations("xyzir"),
    axis_type=st.sampled_from(list(DATATYPES)),
    byte_order=st.sampled_from("<>"),
    height=st.sampled_from([1, 3]),
    row_padding_bytes=st.integers(0, 5),
)
def test_any_layout_gives_the_same_points(**layout):
    points = np.arange(36.0).reshape(12, 3)
    np.testing.assert_array_equal(convert_point_cloud(make_cloud(points, **layout)), points)


def test_invalid_returns_are_dropped():
    points = np.array([[0, 0, 0], [np.nan, 1, 1], [1, np.inf, 1], [1, 2, 3]])
    assert convert_point_cloud(make_cloud(points)).tolist() == [[1, 2, 3]]


def test_empty_cloud_gives_no_points():
    assert convert_point_cloud(SimpleNamespace(width=0, height=1, fields=[])).shape == (0, 3)


def test_large_cloud_is_sampled_from_every_ring():
    points = np.ones((128_000, 3))
    points[:, 2] = np.arange(len(points)) % 16
    sample = convert_point_cloud(make_cloud(points))
    assert len(sample) == 8000
    assert np.bincount(sample[:, 2].astype(int), minlength=16).min() > 400


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [({"fields": []}, "needs numeric fields"), ({"data": b"1234"}, "4 bytes"), ({"point_step": 8}, "point_step 8")],
)
def test_inconsistent_cloud_raises_image_error(changes, expected_message):
    cloud = make_cloud(np.ones((4, 3)))
    vars(cloud).update(changes)
    with pytest.raises(ImageError, match=expected_message):
        convert_point_cloud(cloud)
