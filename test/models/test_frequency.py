import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from crack_perception.inference.preprocess import Letterbox
from crack_perception.models.auxcoformer.frequency import GROUP_SIZE, PATCH_SIZE, FrequencyAugmentation, match_patches
from crack_perception.models.checkpoint import Checkpoint

EPSILON = torch.tensor([50.0])
MAX_EPSILON = torch.tensor([10_000.0])


def sample_patches(count):
    return 32 * torch.randn(1, count, 2, PATCH_SIZE**2, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize("signed_threshold", [False, True])
@pytest.mark.parametrize("patch_count", [1, 3, 20])
def test_block_matches_a_scipy_implementation_of_the_equations(patch_count, signed_threshold):
    block, patches = FrequencyAugmentation(4, 2, signed_threshold), sample_patches(patch_count)
    coefficients, aggregation_weights = block.transform_groups(patches)
    amplified = coefficients * (1 + block.compute_amplification_mask(coefficients, EPSILON))
    result = block.invert_groups(amplified, aggregation_weights)

    planes = patches[0].numpy().reshape(patch_count, 2, PATCH_SIZE, PATCH_SIZE)
    vectors = planes.reshape(patch_count, -1)
    estimate_sums, estimate_counts = np.zeros_like(planes), np.zeros((patch_count, 1, 1, 1))
    for index, members in enumerate(cdist(vectors, vectors).argsort(1)[:, :GROUP_SIZE]):
        spectrum = scipy.fft.dctn(planes[members], norm="ortho", axes=(0, 2, 3))
        np.testing.assert_allclose(coefficients[0, index].reshape(spectrum.shape), spectrum, atol=1e-3)
        is_doubled = (spectrum if signed_threshold else abs(spectrum)) >= EPSILON.item()
        is_doubled[0, :, 0, 0] = False
        estimate_sums[members] += scipy.fft.idctn(spectrum * (1 + is_doubled), norm="ortho", axes=(0, 2, 3))
        estimate_counts[members] += 1
    np.testing.assert_allclose(result[0].reshape(planes.shape), estimate_sums / estimate_counts, atol=1e-2)


@given(st.integers(1, 50), st.integers(1, 50))
def test_transform_is_the_identity_at_any_size_without_amplification(height, width):
    torch.manual_seed(0)
    block, features = FrequencyAugmentation(4, 2, signed_threshold=False).eval(), torch.randn(2, 4, height, width)
    expected = features + block.expand(block.reduce(features).clamp(-4, 4))
    torch.testing.assert_close(block(features, MAX_EPSILON), expected, atol=1e-4, rtol=0)


def test_patch_matching_is_exact_under_autocast():
    patches = sample_patches(20).flatten(2).half()
    expected = match_patches(patches.float())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(match_patches(patches), expected)


@pytest.mark.parametrize("model", ["road", "surface"])
@torch.no_grad()
def test_bundled_model_amplifies_coefficients_at_default_epsilon_and_none_at_maximum(model, cracked_frame):
    network = Checkpoint.open(model).load_network()
    block, block_inputs = network.restoration.frequency, []
    block.register_forward_pre_hook(lambda _, inputs: block_inputs.append(inputs[0]))
    canvas = torch.from_numpy(Letterbox.from_size(1280, 720, 640).make_canvas(cracked_frame))
    network(canvas.permute(2, 0, 1)[None].float(), EPSILON)
    coefficients, _ = block.transform_groups(block.extract_patches(block_inputs[0]))
    is_amplified = block.compute_amplification_mask(coefficients, EPSILON)
    ac_energy = coefficients.square() * block.ac_mask
    assert 0.002 < is_amplified.mean() < 0.5
    assert (ac_energy * is_amplified).sum() / ac_energy.sum() > 0.2
    assert block.compute_amplification_mask(coefficients, MAX_EPSILON).sum() == 0
