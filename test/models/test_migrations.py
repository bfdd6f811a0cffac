"""Checkpoints of format 1, as release 0.4.0 wrote them."""

import lzma

import numpy as np
import pytest
import torch
from support import FIXTURES_DIRECTORY

from crack_perception.models.checkpoint import FORMAT_VERSION, Checkpoint
from crack_perception.models.migrations import migrate_tensor_name
from crack_perception.models.registry import build_network

FORMAT_1_DIRECTORY = FIXTURES_DIRECTORY / "checkpoint_format_1"


@pytest.fixture(scope="module", params=["auxcoformer", "pcdetr"])
def checkpoint(request, tmp_path_factory):
    path = FORMAT_1_DIRECTORY / f"{request.param}.safetensors"
    if not path.exists():
        compressed_path, path = path.with_suffix(".safetensors.xz"), tmp_path_factory.mktemp("checkpoint") / path.name
        path.write_bytes(lzma.decompress(compressed_path.read_bytes()))
    return Checkpoint.open(path)


@torch.no_grad()
def assert_outputs_match_fixture(checkpoint):
    pixels = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (1, 3, 64, 96))).float()
    prediction = checkpoint.load_network()(pixels, torch.tensor([checkpoint.card.epsilon]), restore_count=1)
    with np.load(FORMAT_1_DIRECTORY / f"{checkpoint.card.network.architecture}_outputs.npz") as expected_outputs:
        assert {"boxes", "logits"} <= expected_outputs.keys()
        for name, expected in expected_outputs.items():
            np.testing.assert_allclose(getattr(prediction, name), expected, rtol=1e-4, atol=1e-3, err_msg=name)


def test_format_1_checkpoint_gives_its_recorded_outputs(checkpoint):
    assert checkpoint.format_version == 1
    assert_outputs_match_fixture(checkpoint)


def test_format_1_checkpoint_saves_as_current_format_without_loss(checkpoint, tmp_path):
    Checkpoint.save(path := tmp_path / "migrated.safetensors", checkpoint.card, checkpoint.load_network())
    migrated = Checkpoint.open(path)
    assert (migrated.format_version, migrated.card) == (FORMAT_VERSION, checkpoint.card)
    assert_outputs_match_fixture(migrated)


def test_current_names_are_unchanged(checkpoint):
    config = checkpoint.card.network
    with torch.device("meta"):
        names = list(build_network(config, 1).state_dict())
    assert [migrate_tensor_name(name, config.architecture) for name in names] == names


def test_format_1_class_names_get_their_definitions():
    classes = Checkpoint.open(FORMAT_1_DIRECTORY / "auxcoformer.safetensors").card.classes
    geometries = {defect_class.name: defect_class.geometry for defect_class in classes}
    assert geometries == {"longitudinal": "line", "Pothole": "area", "spalling": "area"}


@pytest.mark.parametrize(
    ("architecture", "path", "expected"),
    [
        ("auxcoformer", "restoration.hand_back", "restoration.downsample"),
        ("auxcoformer", "backbone.stages.0.1.steps.2", "backbone.stages.0.1.bottlenecks.2"),
        ("auxcoformer", "backbone", "backbone"),
        ("pcdetr", "decoder.1.look.add", "decoder.1.cross_attn.residual"),
        ("pcdetr", "embed", "embedding"),
    ],
)
def test_submodule_paths_are_migrated(architecture, path, expected):
    assert migrate_tensor_name(path, architecture) == expected


def test_parameter_order_is_that_of_format_1(checkpoint):
    """Training states store optimiser moments by parameter index."""
    config = checkpoint.card.network
    format_1_names = (FORMAT_1_DIRECTORY / f"{config.architecture}_parameters.txt").read_text().split()
    with torch.device("meta"):
        names = [name for name, _ in build_network(config, 1).named_parameters()]
    assert names == [migrate_tensor_name(name, config.architecture) for name in format_1_names]
