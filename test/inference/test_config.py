import pickle
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from crack_perception.errors import SettingError
from crack_perception.inference.config import DETECTOR_SETTINGS, DetectorConfig
from crack_perception.models.checkpoint import list_bundled_models


def test_defaults_are_the_documented_ones():
    expected = {
        "model": "road",
        "input_size": 640,
        "confidence": None,
        "epsilon": None,
        "backend": "auto",
        "tile": False,
    }
    assert asdict(DetectorConfig()) == {name: spec.default for name, spec in DETECTOR_SETTINGS.items()} == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model", 7),
        ("input_size", 0),
        ("input_size", None),
        ("input_size", "640"),
        ("confidence", 2),
        ("confidence", True),
        ("epsilon", float("nan")),
        ("backend", "gpu"),
        ("tile", "no"),
    ],
)
def test_invalid_value_error_names_the_setting_and_the_value(name, value):
    with pytest.raises(SettingError, match=f"^{name} must be .*, got {value!r}$"):
        DetectorConfig(**{name: value})


def test_values_are_converted_to_their_declared_types():
    config = DetectorConfig(
        Path("model.safetensors"), np.int64(320), confidence=1, epsilon=np.float32(5), tile=np.True_
    )
    assert [type(value) for value in asdict(config).values()] == [
        spec.value_type for spec in DETECTOR_SETTINGS.values()
    ]
    assert pickle.loads(pickle.dumps(config)) == config


def test_model_description_lists_the_bundled_models():
    listed_names = DETECTOR_SETTINGS["model"].description.split("(")[1].split(")")[0].split(", ")
    assert sorted(listed_names) == list_bundled_models()


def test_import_loads_no_large_library():
    script = """
import sys
import crack_perception.inference.config
print(sorted({"cv2", "numpy", "pydantic", "torch"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
