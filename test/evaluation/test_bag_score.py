import json

import pytest

from crack_perception.evaluation.bag_score import read_stamped_labels


@pytest.mark.parametrize(
    "image",
    [
        {"stamp": 1800000000.5},
        {"stamp": 1800000000500000000},
        {"stamp": 1.8000000005e18},
        {"stamp": "1800000000_500000000"},
        {"file_name": "frames/camera_1800000000.5.jpg"},
    ],
)
def test_stamp_is_parsed_from_seconds_or_nanoseconds(tmp_path, image):
    coco = {"images": [{"id": 1, **image}], "categories": [], "annotations": []}
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    assert list(read_stamped_labels(tmp_path / "labels.json")) == [1800000000500000000]
