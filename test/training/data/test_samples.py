import cv2
import pytest
import torch
from training_support import make_config, make_model

from crack_perception.errors import SettingError
from crack_perception.models.architecture import PAD_VALUE
from crack_perception.training.data import samples
from crack_perception.training.data.batch import PADDING_LABEL
from crack_perception.training.data.samples import BatchDataset


@pytest.fixture
def make_batches(dataset_directory, tmp_path):
    def make_dataset(batch_size=12, classes=("crack",), process_index=0, **augmentation):
        overrides = {"model": make_model(classes), "augmentation": {"sizes": [[256, 256]], **augmentation}}
        return BatchDataset(make_config(dataset_directory, tmp_path, batch_size=batch_size, **overrides), process_index)

    return make_dataset


def test_batch_depends_only_on_step_and_process(make_batches):
    batch = make_batches(clutter=0.5)[3]
    assert torch.equal(batch.degraded, make_batches(clutter=0.5)[3].degraded)
    assert not torch.equal(batch.degraded, make_batches(clutter=0.5)[4].degraded)
    assert not torch.equal(batch.degraded, make_batches(clutter=0.5, process_index=1)[3].degraded)


def test_images_from_a_mask_dataset_have_valid_masks_and_no_box_labels(make_batches):
    batch = make_batches()[3]
    assert 0 < batch.has_boxes.sum() < 12
    assert batch.valid_masks[~batch.has_boxes].all()


@pytest.mark.parametrize("mosaics", [0, 1])
def test_weather_covers_the_content_but_not_the_padding(make_batches, mosaics):
    batch = make_batches(weather={"fog": 1}, mosaics=mosaics, recoloured=0)[3]
    is_padding, is_changed = (batch.clear == PAD_VALUE).all(1), (batch.degraded != batch.clear).any(1)
    assert is_padding.float().mean() > 0.4
    assert is_changed[is_padding].float().mean() < 0.001  # a few content pixels also equal PAD_VALUE
    assert is_changed[~is_padding].float().mean() > 0.9


@pytest.mark.parametrize(("key", "function_name"), [("recoloured", "jitter_colour"), ("clutter", "add_clutter")])
@pytest.mark.parametrize(("probability", "min_count", "max_count"), [(0, 0, 0), (0.25, 8, 24), (1, 64, 64)])
def test_augmentation_is_applied_with_its_probability(
    make_batches, monkeypatch, key, function_name, probability, min_count, max_count
):
    calls = []
    monkeypatch.setattr(samples, function_name, lambda value, _rng: calls.append(value) or value)
    make_batches(batch_size=64, sizes=[[64, 64]], **{key: probability})[0]
    assert min_count <= len(calls) <= max_count


def test_synthetic_cracks_are_dark_tightly_boxed_and_labelled_by_direction(make_batches):
    batch = make_batches(16, ["crack", "longitudinal", "transverse"], generated_surfaces=1, weather={"clear": 1})[0]
    assert set(batch.labels.flatten().tolist()) == {1, 2, PADDING_LABEL}
    for image, mask, boxes, labels in zip(batch.clear.float(), batch.masks, batch.boxes, batch.labels, strict=True):
        mask_outside_boxes = mask.clone()
        for (x0, y0, x1, y1), label in zip(boxes[labels >= 0].int().tolist(), labels[labels >= 0], strict=True):
            assert cv2.boundingRect(mask[y0:y1, x0:x1].numpy()) == (0, 0, x1 - x0, y1 - y0)
            assert label == (2 if x1 - x0 > y1 - y0 else 1)
            assert image[:, mask > 0].mean() < 0.85 * image[:, mask == 0].mean()
            mask_outside_boxes[y0:y1, x0:x1] = 0
        assert not mask_outside_boxes.any()


def test_crack_free_surface_has_no_box_and_a_valid_empty_mask(make_batches):
    batch = make_batches(generated_surfaces=1, crack_free_surfaces=1)[0]
    assert (batch.labels == PADDING_LABEL).all()
    assert batch.valid_masks.all()
    assert not batch.masks.any()


def test_synthetic_cracks_require_a_class_to_label_them(make_batches):
    with pytest.raises(SettingError, match="quarter_turn_swaps"):
        make_batches(classes=["crack", "pothole"], generated_cracks=0.1)
