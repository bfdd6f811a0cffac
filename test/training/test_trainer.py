import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import COMMAND, run_cli
from training_support import (
    WITHOUT_VGG,
    assert_same_state,
    make_config,
    make_model,
    read_curves,
    run_training,
    write_checkpoint,
    write_config,
)

from crack_perception.errors import CrackPerceptionError, LabelError, SettingError
from crack_perception.training.trainer import Trainer
from crack_perception.training.validation import Validator

SAVE_EACH_RANK = """
import os, sys, torch
from crack_perception.cli.__main__ import app
from crack_perception.training.trainer import Trainer

def run_and_save(self, run=Trainer.run):
    run(self)
    torch.save((self.state.modules.state_dict(), self.batches[0].clear), f"{sys.argv[2]}.{os.environ['RANK']}")

Trainer.run = run_and_save
app()
"""


@pytest.fixture
def val(dataset_directory):
    return {"images": dataset_directory / "images", "boxes": dataset_directory / "coco.json"}


def test_training_learns_to_detect_cracks(dataset_directory, val, tmp_path):
    overrides = {
        "model": make_model(width=0.25),
        "augmentation": {"sizes": [[160, 128]], "scale": [1, 1], "weather": {"clear": 1}},
        "optimiser": {"learning_rate": 0.005, "warmup_steps": 10},
        "loss": {"perceptual": 0},
    }
    run_training(make_config(dataset_directory, tmp_path, val=val, steps=200, save_every=50, **overrides))
    first_row, *_, last_row = read_curves(tmp_path / "curves.csv")
    assert last_row["val AP50"] > 50
    assert last_row["mask"] < first_row["mask"] / 2
    assert {"best.safetensors", "last.safetensors", "curves.png"} <= set(os.listdir(tmp_path))


@pytest.mark.parametrize(
    ("overrides", "absent_losses"),
    [
        ({"loss": {"auxiliary": 0}}, {"l1", "picture", "perceptual"}),
        ({"loss": {"contrastive": 0}}, {"contrastive"}),
        ({"loss": {}, "model": make_model(restoration=False)}, {"l1", "picture", "perceptual"}),
        ({"optimiser": {"name": "sgd", "learning_rate": 0.01}}, set(WITHOUT_VGG)),
    ],
)
def test_ablations_and_sgd_update_the_weights(dataset_directory, tmp_path, overrides, absent_losses):
    trainer = Trainer(make_config(dataset_directory, tmp_path, steps=2, **overrides))
    initial_weight = trainer.network.backbone.stem[0].weight.clone()
    trainer.run()
    assert not torch.equal(initial_weight, trainer.network.backbone.stem[0].weight)
    [row] = read_curves(tmp_path / "curves.csv")
    assert {"box", "classes", "mask", "contrastive", "l1", "picture", "perceptual"} - row.keys() == absent_losses


def test_frozen_submodule_keeps_its_weights_and_statistics(dataset_directory, tmp_path):
    trainer = Trainer(make_config(dataset_directory, tmp_path, steps=2, frozen=["backbone.stem"]))
    initial = {name: tensor.clone() for name, tensor in trainer.network.backbone.state_dict().items()}
    trainer.run()
    final = trainer.network.backbone.state_dict()
    unchanged_names = {name for name in initial if torch.equal(initial[name], final[name])}
    assert unchanged_names == {name for name in initial if name.startswith("stem.")}


def test_cpu_without_bfloat16_trains_in_float32(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    assert Trainer(make_config(dataset_directory, tmp_path, precision="bf16")).accelerator.mixed_precision == "no"


def test_killed_run_resumes_exactly(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # GPU kernels are not deterministic
    uninterrupted_config, killed_config = (
        write_config(dataset_directory, tmp_path / name, steps=16, save_every=4, precision="bf16")
        for name in ("uninterrupted", "killed")
    )
    assert run_cli("train", uninterrupted_config).returncode == 0
    with subprocess.Popen([*COMMAND, "train", killed_config], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Step 4" in line)
        process.kill()
    assert read_curves(tmp_path / "killed/curves.csv")[-1]["step"] < 16
    assert "Resuming" in run_cli("train", killed_config).stderr
    assert_same_state(tmp_path / "uninterrupted", tmp_path / "killed")


def test_two_processes_train_one_model_with_shared_adapters_and_statistics(dataset_directory, tmp_path):
    script = tmp_path / "save_each_rank.py"
    script.write_text(SAVE_EACH_RANK)
    teacher = write_checkpoint(tmp_path / "teacher.safetensors", make_model(width=0.25, restoration=False))
    config = write_config(dataset_directory, tmp_path / "run", teacher=teacher, frozen_batch_norm=0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([*torchrun, script, "train", config], check=True, timeout=600, env=environment)

    (tensors, images), (other_tensors, other_images) = (torch.load(f"{config}.{rank}") for rank in (0, 1))
    assert "adapters.0.weight" in tensors
    torch.testing.assert_close(tensors, other_tensors, atol=0, rtol=0)
    assert not torch.equal(images, other_images)
    assert [row["step"] for row in read_curves(tmp_path / "run/curves.csv")] == [4]


def test_each_validation_set_is_scored_separately(dataset_directory, val, tmp_path):
    coco = json.loads(val["boxes"].read_text())
    for annotation in coco["annotations"]:
        annotation["bbox"] = [0, 0, 5, 5]
    (tmp_path / "wrong.json").write_text(json.dumps(coco))
    overrides = {"model": {"classes": ["crack"]}, "start_from": "surface", "steps": 1, "frozen_batch_norm": 1}
    sets = [val, val | {"boxes": tmp_path / "wrong.json"}]
    run_training(make_config(dataset_directory, tmp_path, val=sets, **overrides))
    [row] = read_curves(tmp_path / "curves.csv")
    for metric in ("AP50", "AP50:95"):
        correct_ap, wrong_ap = (row[f"val {index} ({val['images']}) {metric}"] for index in (1, 2))
        assert correct_ap > wrong_ap == 0
        assert row[f"val {metric}"] == pytest.approx(correct_ap / 2)


def test_best_checkpoint_has_the_highest_mean_ap(dataset_directory, val, tmp_path, monkeypatch):
    checkpoints = []

    def score_checkpoint(_validator, path):
        checkpoints.append({name: tensor.clone() for name, tensor in load_file(path).items()})
        return {"val AP50:95": [10, 30, 20][len(checkpoints) - 1]}

    monkeypatch.setattr(Validator, "score_checkpoint", score_checkpoint)
    run_training(make_config(dataset_directory, tmp_path, val=[val, val], steps=3, validate_every=1))
    torch.testing.assert_close(load_file(tmp_path / "best.safetensors"), checkpoints[1], atol=0, rtol=0)


def test_divergence_is_reported_before_saving(dataset_directory, tmp_path):
    config = make_config(dataset_directory, tmp_path, optimiser={"name": "sgd", "learning_rate": 1e30})
    with pytest.raises(CrackPerceptionError, match="diverged"):
        run_training(config)
    assert not (tmp_path / "last.safetensors").exists()


def test_validation_set_without_boxes_is_rejected(dataset_directory, val, tmp_path):
    without_boxes = {"images": dataset_directory / "images", "masks": dataset_directory / "masks"}
    with pytest.raises(LabelError, match=r"val: .*images: there are no labelled boxes"):
        Trainer(make_config(dataset_directory, tmp_path, val=[val, without_boxes]))


def test_unknown_class_and_unknown_frozen_submodule_are_rejected(dataset_directory, tmp_path):
    with pytest.raises(LabelError, match="class 'crack' is not in"):
        Trainer(make_config(dataset_directory, tmp_path, model={"classes": ["pothole"]}))
    with pytest.raises(SettingError, match="no submodule 'trunk'"):
        Trainer(make_config(dataset_directory, tmp_path, frozen=["trunk"]))
