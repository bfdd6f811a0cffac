import re

import pytest
import torch
from support import ROOT, TINY_NETWORK

from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.pcdetr.config import PcdetrConfig
from crack_perception.models.registry import build_network

PACKAGE_DIRECTORY = ROOT / "crack_perception"


def test_only_the_models_package_refers_to_a_specific_architecture():
    pattern = re.compile(r"models\.(auxcoformer|pcdetr)|\.architecture\b *==")
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if pattern.search(path.read_text())]
    assert {path.relative_to(PACKAGE_DIRECTORY).parts[0] for path in paths} == {"models"}


@pytest.mark.parametrize("config", [AuxcoformerConfig(**TINY_NETWORK), PcdetrConfig(frozen_backbones=False)])
@torch.no_grad()
def test_class_row_offsets_locate_every_class_dependent_row(config):
    network = build_network(config, 3).eval()
    with torch.device("meta"):
        single_class_tensors = build_network(config, 1).state_dict()
    tensors, offsets = network.state_dict(), network.get_class_row_offsets()
    assert offsets.keys() == {name for name in tensors if tensors[name].shape != single_class_tensors[name].shape}
    for name, offset in offsets.items():
        if name.endswith("bias"):
            tensors[name][offset + 1] = 100
    logits = network(torch.zeros(1, 3, 64, 64), torch.tensor([50.0])).logits
    assert (logits.argmax(2) == 1).all()
