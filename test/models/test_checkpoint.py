import json

import pytest
import torch
from safetensors.torch import save_file
from support import TINY_NETWORK

from crack_perception.errors import CheckpointError
from crack_perception.models.checkpoint import FORMAT_VERSION, Checkpoint, ModelCard
from crack_perception.models.registry import build_network

CARD = ModelCard(classes=["crack"], network=TINY_NETWORK)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", ["road", "road-fast", "surface"])
def test_bundled_auxcoformer_is_small_unablated_and_states_its_licence(name):
    checkpoint = Checkpoint.open(name)
    assert checkpoint.path.stat().st_size < 10e6
    assert checkpoint.card.network.fusion == "cross_attention"
    assert checkpoint.load_network().restoration.frequency is not None
    assert ("non-commercial" in checkpoint.card.licence) == (name == "surface")


def test_card_and_weights_round_trip(path):
    declared_class = {"name": "stain", "geometry": "area", "severity": None, "can_be_hazard": False}
    card = ModelCard(classes=["fissure é", "Potholes", declared_class], network=TINY_NETWORK, confidence=0.4)
    network = build_network(card.network, 3)
    Checkpoint.save(path, card, network)
    checkpoint = Checkpoint.open(path)
    assert checkpoint.card == card
    torch.testing.assert_close(checkpoint.load_network().state_dict(), network.state_dict(), atol=1e-3, rtol=1e-3)


def test_unknown_model_error_lists_the_bundled_models():
    with pytest.raises(CheckpointError, match=r"'raod' .* pcdetr, road, road-fast, surface"):
        Checkpoint.open("raod")


def test_truncated_file_is_rejected(path):
    path.write_bytes(Checkpoint.open("road").path.read_bytes()[:100_000])
    with pytest.raises(CheckpointError, match="damaged"):
        Checkpoint.open(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ([], "damaged"),
        (7, "damaged"),
        ({}, "damaged"),
        ({"format_version": 99}, "format 99"),
        ({"format_version": FORMAT_VERSION, "classes": ["crack"], "new_key": 1}, "newer release: new_key"),
    ],
)
def test_invalid_header_is_rejected(path, header, message):
    save_file({}, path, {"crack_perception": json.dumps(header)})
    with pytest.raises(CheckpointError, match=message):
        Checkpoint.open(path)


@pytest.mark.parametrize(("value", "message"), [(0, "do not match the network"), (torch.nan, "'bias' contains NaN")])
def test_invalid_tensors_are_rejected(path, value, message):
    header = json.dumps({"format_version": FORMAT_VERSION, **CARD.model_dump()})
    save_file({"bias": torch.full((1,), value)}, path, {"crack_perception": header})
    with pytest.raises(CheckpointError, match=message):
        Checkpoint.open(path).load_network()


def test_checksum_detects_one_flipped_bit(path):
    checkpoint = Checkpoint.save(path, CARD, build_network(CARD.network, 1))
    data = bytearray(path.read_bytes())
    data[-1000] ^= 1
    path.write_bytes(data)
    with pytest.raises(CheckpointError, match="checksum"):
        checkpoint.load_network()
