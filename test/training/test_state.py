import lzma
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import FIXTURES_DIRECTORY
from training_support import edit_state_header, make_config, make_model, read_curves, run_training, write_checkpoint

from crack_perception.errors import CheckpointError, SettingError
from crack_perception.models.network import normalize_pixels
from crack_perception.training.config import load_config
from crack_perception.training.losses import objective
from crack_perception.training.trainer import Trainer


@pytest.fixture
def format_1_config(tmp_path, monkeypatch):
    """The configuration of a run that release 0.4.0 saved at step 2 of 4, in a copy of its working directory."""
    shutil.copytree(FIXTURES_DIRECTORY / "training_state_format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("run").mkdir()
    Path("run/state.safetensors").write_bytes(lzma.decompress(Path("state.safetensors.xz").read_bytes()))
    return load_config(Path("config.yaml"))


def compute_format_1_picture_loss(restored, clear):
    error = normalize_pixels(restored.float()) - normalize_pixels(clear)
    zero_mean_error = error - error.mean((2, 3), keepdim=True)
    return 0.3 * error.square().mean() + (zero_mean_error.square().mean((1, 2, 3)) + 0.003).sqrt().mean()


def test_format_1_state_reproduces_its_losses_under_its_objective(format_1_config, monkeypatch):
    """Step 3 depends on every migrated weight, and step 4 also on the optimizer's moments."""
    monkeypatch.setattr(objective, "log_mse_loss", compute_format_1_picture_loss)
    run_training(format_1_config.model_copy(update={"frozen_batch_norm": 0}))
    expected_rows = read_curves(Path("expected_curves.csv"))
    assert read_curves(Path("run/curves.csv")) == [pytest.approx(row, rel=1e-3) for row in expected_rows]


def test_format_1_state_resumes_with_its_unchanged_configuration(format_1_config):
    assert Trainer(format_1_config).state.step == 2
    run_training(format_1_config)
    state = Trainer(format_1_config).state
    assert [row["step"] for row in state.history] == [1, 2, 3, 4]
    assert state.is_batch_norm_frozen


def test_format_1_state_with_a_teacher_gets_adapters(format_1_config):
    teacher = write_checkpoint(Path("teacher.safetensors"), make_model(), licence="CC0")
    edit_state_header(Path("run"), lambda header: header["config"].update(teacher=teacher))
    trainer = run_training(format_1_config.model_copy(update={"teacher": teacher}))
    assert "modules/adapters.0.weight" in load_file("run/state.safetensors")
    assert "taught_maps" in trainer.state.history[-1]
    assert trainer.config.model.licence == "CC0"


def test_format_1_submodule_paths_in_frozen_are_migrated(format_1_config):
    frozen = ("backbone.stem", "mask_head.draw")
    edit_state_header(Path("run"), lambda header: header["config"].update(frozen=frozen))
    for path in ("mask_head.draw", "mask_head.predictor"):
        network = Trainer(format_1_config.model_copy(update={"frozen": ("backbone.stem", path)})).network
        assert not any(parameter.requires_grad for parameter in network.mask_head.predictor.parameters())


def test_run_with_other_settings_is_not_overwritten(dataset_directory, tmp_path):
    run_training(make_config(dataset_directory, tmp_path, steps=1))
    with pytest.raises(SettingError, match=r"other settings for seed \(stored: 0\)"):
        Trainer(make_config(dataset_directory, tmp_path, seed=1))


def test_newer_state_format_is_rejected(dataset_directory, tmp_path):
    config = run_training(make_config(dataset_directory, tmp_path, steps=1)).config
    edit_state_header(tmp_path, lambda header: header.update(format_version=99))
    with pytest.raises(CheckpointError, match="format 99"):
        Trainer(config)


def test_damaged_state_is_reported(dataset_directory, tmp_path):
    (tmp_path / "state.safetensors").write_bytes(b"truncated")
    with pytest.raises(CheckpointError, match=r"state\.safetensors is damaged"):
        Trainer(make_config(dataset_directory, tmp_path))
