import pytest
from support import ROOT, run_cli
from training_support import make_config, write_config

from crack_perception.errors import SettingError
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.training.config import load_config

CONFIG_DIRECTORY = ROOT / "config/training"


def test_unknown_key_is_reported_without_a_traceback(dataset_directory, tmp_path):
    result = run_cli("train", write_config(dataset_directory, tmp_path / "run", optimiser={"learning_rat": 1}))
    assert result.returncode == 1
    assert "optimiser.learning_rat" in result.stderr
    assert "Traceback" not in result.stderr


def test_duplicate_key_is_rejected(tmp_path):
    (tmp_path / "duplicate.yaml").write_text("steps: 1\nsteps: 2\n")
    with pytest.raises(SettingError, match='duplicate key "steps"'):
        load_config(tmp_path / "duplicate.yaml")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"augmentation": {"scale": [2, 1]}}, r"min <= max, got \[2.0, 1.0\]"),
        ({"augmentation": {"weather": {"rain": 0}}}, "at least one weight above 0"),
        ({"frozen_batch_norm": 1.5}, "frozen_batch_norm"),
        ({"stored_samples": 8}, "stored_samples requires"),
    ],
)
def test_invalid_value_is_rejected(dataset_directory, tmp_path, overrides, message):
    with pytest.raises(SettingError, match=message):
        load_config(write_config(dataset_directory, tmp_path / "run", **overrides))


def test_val_accepts_none_one_dataset_or_a_list(dataset_directory, tmp_path):
    dataset = {"images": "val", "boxes": "val.json"}
    counts = [len(make_config(dataset_directory, tmp_path, val=val).val) for val in (None, dataset, [dataset] * 2)]
    assert counts == [0, 1, 2]


@pytest.mark.parametrize("name", ["road", "road-fast", "surface", "pcdetr"])
def test_configuration_describes_its_bundled_model(name):
    card, bundled_card = load_config(CONFIG_DIRECTORY / f"{name}.yaml").model, Checkpoint.open(name).card
    # A checkpoint's licence also includes those of `start_from` and `teacher`.
    assert card.model_dump(exclude={"licence"}) == bundled_card.model_dump(exclude={"licence"})
