import pytest
import torch
from support import count_parameters

from crack_perception.models.architecture import PAD_VALUE
from crack_perception.models.pcdetr.config import PcdetrConfig
from crack_perception.models.registry import build_network

EPSILON = torch.zeros(1)


@pytest.mark.parametrize(("size", "parameter_count"), [("T", 48e6), ("S", 70e6), ("B", 108e6)])
def test_parameter_count_matches_the_paper(size, parameter_count):
    with torch.device("meta"):
        network = build_network(PcdetrConfig(size=size, frozen_backbones=False), 3)
    assert count_parameters(network) == pytest.approx(parameter_count, rel=0.05)
    assert len(network.encoder.layers) == len(network.decoder) == 3


@torch.no_grad()
def test_transformer_ignores_padded_cells():
    torch.manual_seed(0)
    network = build_network(PcdetrConfig(frozen_backbones=False), 2).eval()
    for name, parameter in network.named_parameters():
        if not name.startswith("backbone") and parameter.dim() > 1:
            parameter.normal_(std=0.03)  # zero-initialised branches would ignore all cells
    pixels = torch.full((1, 3, 128, 256), float(PAD_VALUE))
    pixels[..., :90, :160] = torch.rand(1, 3, 90, 160) * 255  # 3 x 5 cells
    fine_map, coarse_map, padding_mask = network.extract_features(pixels)
    assert (~padding_mask[0]).nonzero().amax(0).tolist() == [2, 4]

    def predict_valid_queries(features):
        prediction = network(features, EPSILON)
        assert (prediction.logits[:, 15:].sigmoid() == 0).all()
        return prediction.boxes[:, :15], prediction.logits[:, :15]

    expected = predict_valid_queries([fine_map, coarse_map, padding_mask])
    cropped = [fine_map[:, :6, :10], coarse_map[:, :3, :5], padding_mask[:, :3, :5]]
    torch.testing.assert_close(predict_valid_queries(cropped), expected, atol=1e-2, rtol=1e-3)

    noisy_maps = [5 * torch.randn_like(feature_map) for feature_map in (fine_map, coarse_map)]
    assert not torch.allclose(predict_valid_queries([*noisy_maps, padding_mask])[1], expected[1], atol=1e-2)
    noisy_maps[0][:, :6, :10], noisy_maps[1][:, :3, :5] = cropped[:2]  # noise now remains only in the padding
    torch.testing.assert_close(predict_valid_queries([*noisy_maps, padding_mask]), expected)
    assert network(torch.full_like(pixels, PAD_VALUE), EPSILON).logits.sigmoid().max() == 0
