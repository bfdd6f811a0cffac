import pytest
import torch
from ruamel.yaml import YAML
from support import ROOT, TINY_NETWORK, count_parameters
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.auxcoformer.fusion import CrossAttention
from crack_perception.models.auxcoformer.heads import upsample_by_matmul
from crack_perception.models.auxcoformer.network import Auxcoformer
from crack_perception.models.migrations import migrate_tensor_name

EPSILON = torch.tensor([50.0])


@pytest.mark.parametrize("factor", [4, 16])
def test_matmul_upsampling_equals_bilinear_interpolation(factor):
    features = torch.rand(2, 3, 5, 7, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(features, scale_factor=factor, mode="bilinear")
    torch.testing.assert_close(upsample_by_matmul(features, factor), expected)


def test_paper_configuration_has_the_published_parameter_and_flop_counts():
    config = AuxcoformerConfig(**YAML(typ="safe").load(ROOT / "config/training/paper.yaml")["model"]["network"])
    network = Auxcoformer(config, 1).eval().requires_grad_(False)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # fused attention is not counted
        network(torch.zeros(1, 3, 640, 640), EPSILON, restore_count=1)
    assert count_parameters(network) == pytest.approx(69.5e6, rel=0.1)
    assert counter.get_total_flops() == pytest.approx(238.5e9, rel=0.1)


def test_width_scales_the_channel_counts():
    full_network, half_network = (Auxcoformer(AuxcoformerConfig(width=width), 1) for width in (1, 0.5))
    assert count_parameters(half_network.detection) < 0.35 * count_parameters(full_network.detection)
    assert half_network(torch.zeros(2, 3, 64, 96), EPSILON, restore_count=1).restored.shape == (1, 3, 64, 96)


@pytest.mark.parametrize("backbone", ["mobilenetv3_large_100", "resnet18", "convnext_atto"])
def test_timm_backbone_has_strides_4_to_32_and_keeps_its_tensor_names(backbone):
    network = Auxcoformer(AuxcoformerConfig(backbone=backbone), 1).eval()
    features = network.extract_features(torch.zeros(1, 3, 64, 96))
    assert [96 // feature_map.shape[3] for feature_map in features] == [1, 4, 8, 16, 32]
    assert network(features, EPSILON).mask_logits.shape == (1, 64, 96)
    names = list(network.state_dict())
    assert [migrate_tensor_name(name, "auxcoformer") for name in names] == names


@pytest.mark.parametrize(
    ("switches", "uses_epsilon", "has_restored_image"),
    [
        ({}, True, True),
        ({"restoration": False}, False, False),
        ({"frequency_augmentation": False}, False, True),
        ({"fusion": "concatenation"}, True, True),
    ],
)
def test_ablation_switches(switches, uses_epsilon, has_restored_image):
    torch.manual_seed(0)
    config = AuxcoformerConfig(**TINY_NETWORK, **switches)
    network = Auxcoformer(config, 2)
    pixels = torch.rand(2, 3, 96, 128) * 255
    low, high = (network(pixels, torch.tensor([epsilon]), restore_count=2) for epsilon in (10.0, 10_000.0))
    assert (not torch.equal(low.boxes, high.boxes)) == config.abilities.epsilon == uses_epsilon
    assert (low.restored is not None) == config.abilities.restored_image == has_restored_image
    assert low.mask_logits.shape == (2, 96, 128)
    attention_count = sum(isinstance(module, CrossAttention) for module in network.modules())
    assert attention_count == (0 if "fusion" in switches else 3)


def test_fusion_takes_queries_from_restoration_and_keys_and_values_from_detection():
    torch.manual_seed(0)
    fusion = CrossAttention(8, 16, pool_size=1).eval()
    restoration_map, detection_map = torch.randn(1, 8, 4, 6), torch.randn(1, 16, 4, 6)
    projections = fusion.query(restoration_map), fusion.key(detection_map), fusion.value(detection_map)
    query, key, value = (projection[0].flatten(1).T for projection in projections)
    attended = ((query @ key.T / 4).softmax(1) @ value).T.reshape(detection_map.shape)
    expected = detection_map + projections[0] + fusion.output(attended)
    torch.testing.assert_close(fusion(restoration_map, detection_map), expected)
