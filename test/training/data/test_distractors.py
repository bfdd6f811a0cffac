import numpy as np
import pytest
from numpy.random import default_rng
from support import make_pavement

from crack_perception.training.data.distractors import add_tree_shadow, render_cover, render_hose
from crack_perception.training.data.samples import add_clutter
from crack_perception.training.data.transforms import Scene

SEEDS = range(30)


def test_tree_shadow_only_darkens_and_attenuates_red_most():
    image = np.full((192, 256, 3), 200, np.uint8)
    shadows = np.stack([add_tree_shadow(image, default_rng(seed)) for seed in SEEDS])
    assert shadows.max() == 200
    assert shadows.min() >= 0.19 * 200
    assert (shadows[..., 0] >= shadows[..., 2]).all()
    assert shadows[..., 0].mean() > shadows[..., 2].mean()
    assert 0.05 < np.median((shadows[..., 1] < 180).mean((1, 2))) < 0.5


@pytest.mark.parametrize("render_object", [render_hose, render_cover])
def test_opaque_object_changes_only_the_pixels_under_it(render_object):
    image = make_pavement(512, 384)
    for seed in SEEDS:
        overlay = render_object(image, default_rng(seed))
        is_changed = (overlay.blend_onto(image) != image).any(2)
        assert 0.001 < is_changed.mean() < 0.6
        assert not is_changed[overlay.alpha == 0].any()
        assert overlay.alpha.max() == pytest.approx(1, abs=0.05)


def test_clutter_is_labelled_background_and_spares_boxes_and_padding():
    image, content, box_region = make_pavement(320, 320), np.s_[20:300, :280], np.s_[100:200, 100:200]
    opaque_count = 0
    for seed in SEEDS:
        mask, valid_mask = np.full((320, 320), 255, np.uint8), np.zeros((320, 320), bool)
        scene = Scene(image.copy(), np.float32([[100, 100, 200, 200]]), np.array([0]), mask, valid_mask, content)
        add_clutter(scene, default_rng(seed))
        np.testing.assert_array_equal(scene.valid_mask, scene.mask == 0)
        assert scene.valid_mask[box_region].mean() < 0.09
        opaque_count += scene.valid_mask.any()
        scene.image[content] = image[content]
        np.testing.assert_array_equal(scene.image, image)
    assert 5 < opaque_count < 25  # the others got a shadow, which leaves the labels unchanged
