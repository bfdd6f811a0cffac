import cv2
import pytest
import torch
from support import make_pavement
from torchvision.ops import complete_box_iou_loss
from training_support import EPSILON, make_config

from crack_perception.models.registry import build_network
from crack_perception.training.config import PatchConfig
from crack_perception.training.data.batch import IGNORED_LABEL, PADDING_LABEL
from crack_perception.training.data.samples import BatchDataset
from crack_perception.training.losses.boxes import compute_detection_losses
from crack_perception.training.losses.contrastive import PatchNetwork, contrastive_loss
from crack_perception.training.losses.iou import complete_iou_loss
from crack_perception.training.losses.objective import Objective
from crack_perception.training.losses.restoration import log_mse_loss
from crack_perception.training.patch_pretraining import pretrain_patch_network


@pytest.fixture
def config(dataset_directory, tmp_path):
    return make_config(dataset_directory, tmp_path, batch_size=8, loss={})


@pytest.fixture
def batch(config):
    return BatchDataset(config)[0]


@pytest.fixture
def prediction(config, batch):
    torch.manual_seed(0)
    return build_network(config.model.network, 1)(batch.degraded.float(), EPSILON, restore_count=2)


@pytest.fixture(scope="module")
def patch_network(dataset_directory):
    torch.manual_seed(0)
    network = PatchNetwork(PatchConfig(layers=4, size=16), pretrained=False)
    batches = BatchDataset(make_config(dataset_directory, "unused"))
    assert pretrain_patch_network(network, (batches[step] for step in range(120)), seed=0) > 0.85
    assert not any(parameter.requires_grad for parameter in network.parameters())
    return network


@pytest.mark.parametrize("is_vertical", [False, True])
def test_contrastive_gradient_lengthens_a_short_box(patch_network, is_vertical):
    image = torch.from_numpy(cv2.line(make_pavement(320, 160), (48, 80), (272, 80), (40, 40, 40), 3)).permute(2, 0, 1)
    images, axes = (image.mT[None], [1, 0, 3, 2]) if is_vertical else (image[None], [0, 1, 2, 3])
    short_box, full_box = torch.tensor([70.0, 56, 250, 104], requires_grad=True), torch.tensor([44.0, 56, 276, 104])
    loss = contrastive_loss(patch_network, images, short_box[None, axes])
    loss.backward()
    assert short_box.grad[0] > 0 > short_box.grad[2]  # gradient descent moves both ends outwards
    assert short_box.grad[[1, 3]].abs().max() == 0
    assert loss > 0
    assert contrastive_loss(patch_network, images, full_box[None, axes]) == 0


def test_total_loss_is_the_papers_weighted_sum(config, batch, prediction):
    losses, weights = Objective(config)(prediction, batch), config.loss
    primary = weights.box * losses["box"] + weights.classes * losses["classes"] + weights.mask * losses["mask"]
    auxiliary = 0.8 * losses["l1"] + 0.5 * losses["perceptual"] + weights.picture * losses["picture"]
    torch.testing.assert_close(losses["total"], primary + 0.1 * losses["contrastive"] + 0.1 * auxiliary)


def test_unlabelled_images_and_ignored_boxes_have_no_class_gradient(batch, prediction):
    ignored_index = int(batch.has_boxes.nonzero()[0])
    batch.labels[ignored_index] = PADDING_LABEL
    batch.labels[ignored_index, 0] = IGNORED_LABEL
    batch.boxes[ignored_index, 0] = torch.tensor([0.0, 0, 128, 128])
    losses = compute_detection_losses(prediction, batch)
    [gradient] = torch.autograd.grad(losses.classes, prediction.logits)
    expects_gradient = batch.has_boxes.clone()
    expects_gradient[ignored_index] = False
    assert torch.equal(gradient.abs().sum((1, 2)) > 0, expects_gradient)
    assert losses.box > 0


def test_complete_iou_loss_matches_torchvision():
    torch.manual_seed(0)
    top_left = torch.rand(2, 500, 2) * 100
    boxes, target_boxes = torch.cat([top_left, top_left + 1 + torch.rand(2, 500, 2) * 100], 2).requires_grad_()
    losses = [compute_loss(boxes, target_boxes) for compute_loss in (complete_iou_loss, complete_box_iou_loss)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), boxes) for loss in losses))


def test_log_mse_loss_weights_each_decibel_equally_and_discounts_an_offset():
    torch.manual_seed(0)
    clear, noise = torch.full((1, 3, 64, 64), 128.0), torch.randn(1, 3, 64, 64)
    losses = torch.stack([log_mse_loss(clear + sigma * noise, clear) for sigma in (20, 40, 80)])
    assert losses.diff().tolist() == pytest.approx([0.1 * 1.386] * 2, rel=0.03)  # 6 dB is a factor of e ** 1.386
    assert log_mse_loss(clear + 40, clear) == pytest.approx(losses[1] / 2, rel=0.02)
    assert log_mse_loss(clear, clear) == 0
