"""Helpers of the training tests."""

import csv
import json

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import TINY_NETWORK, make_training_config

from crack_perception.models.checkpoint import Checkpoint, ModelCard
from crack_perception.models.registry import build_network
from crack_perception.training.config import TrainingConfig
from crack_perception.training.trainer import Trainer

EPSILON = torch.tensor([50.0])
WITHOUT_VGG = {"perceptual": 0, "contrastive": 0}


def make_config(dataset_directory, output_directory, **overrides):
    """Build a tiny configuration. Unless `overrides` sets `loss`, it has no VGG16, which is slow to build."""
    overrides = {"loss": WITHOUT_VGG, **overrides}
    return TrainingConfig(**make_training_config(dataset_directory, output_directory, **overrides))


def make_model(classes=("crack",), **network):
    return {"classes": list(classes), "network": TINY_NETWORK | network}


def run_training(config):
    trainer = Trainer(config)
    trainer.run()
    return trainer


def write_config(dataset_directory, output_directory, **overrides):
    path = output_directory.with_suffix(".yaml")
    path.write_text(json.dumps(make_training_config(dataset_directory, output_directory, **overrides)))
    return path


def write_checkpoint(path, model, **card_fields):
    """Write a checkpoint with random weights, and return its path as a string."""
    card = ModelCard(**model, **card_fields)
    return str(Checkpoint.save(path, card, build_network(card.network, len(card.classes))).path)


def read_curves(path):
    with path.open() as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]


def edit_state_header(output_directory, edit):
    path = output_directory / "state.safetensors"
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["run"])
    edit(header)
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"run": json.dumps(header)})


def assert_same_state(output_directory, other_directory):
    states = [load_file(directory / "state.safetensors") for directory in (output_directory, other_directory)]
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert read_curves(output_directory / "curves.csv") == read_curves(other_directory / "curves.csv")


def run_until_step(config, step):
    """Train like a run that is interrupted right after it has saved `step`."""
    trainer = Trainer(config)
    save_state = trainer.state.save

    def save_and_interrupt():
        save_state()
        if trainer.state.step == step:
            raise KeyboardInterrupt

    trainer.state.save = save_and_interrupt
    try:
        trainer.run()
    except KeyboardInterrupt:
        return trainer
    raise AssertionError(f"the run saved no state at step {step}")
