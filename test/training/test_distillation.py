import cv2
import numpy as np
import pytest
import torch
from training_support import (
    EPSILON,
    WITHOUT_VGG,
    assert_same_state,
    make_config,
    make_model,
    run_training,
    run_until_step,
    write_checkpoint,
)

from crack_perception.errors import SettingError
from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.checkpoint import Checkpoint, ModelCard
from crack_perception.models.registry import build_network
from crack_perception.simulation.flight import SimulatedFlight
from crack_perception.training.data.samples import BatchDataset
from crack_perception.training.distillation import Teacher
from crack_perception.training.losses.distillation import TeacherTargets, compute_distillation_losses
from crack_perception.training.pruning import initialize_from_teacher
from crack_perception.training.trainer import Trainer

NO_DISTILLATION = WITHOUT_VGG | {"taught_box": 0, "taught_classes": 0, "taught_maps": 0}


@pytest.fixture(scope="module")
def pixels():
    flight = SimulatedFlight()
    frames = [cv2.resize(flight.render_frame(index), (256, 128)) for index in range(0, 96, 6)]
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2).float()


@pytest.fixture
def rainy_batch(dataset_directory, tmp_path):
    augmentation = {"sizes": [[128, 128]], "weather": {"rain": 1}}
    return BatchDataset(make_config(dataset_directory, tmp_path, batch_size=8, augmentation=augmentation))[0]


@torch.no_grad()
def test_sorting_channels_preserves_the_features(pixels):
    network = Checkpoint.open("road").load_network()
    expected_features = network.extract_features(pixels)
    unsorted_weight = network.backbone.blocks[1][0].conv_pw.weight.clone()
    network.sort_channels(pixels)
    assert not torch.equal(unsorted_weight, network.backbone.blocks[1][0].conv_pw.weight)
    torch.testing.assert_close(network.extract_features(pixels), expected_features, atol=0.01, rtol=0.001)


@torch.no_grad()
def test_pruned_network_is_close_to_its_teacher_in_both_modes(pixels):
    teacher = Checkpoint.open("road").load_network()
    student = build_network(Checkpoint.open("road-fast").card.network, 5)
    teacher_prediction = teacher(pixels, EPSILON)

    def compute_feature_loss(network):
        prediction = network(pixels, EPSILON)
        pairs = zip(teacher_prediction.feature_maps, prediction.feature_maps, strict=True)
        leading_maps = [teacher_map[:, : student_map.shape[1]] for teacher_map, student_map in pairs]
        targets = TeacherTargets(teacher_prediction._replace(feature_maps=leading_maps), torch.arange(5))
        return compute_distillation_losses(prediction, targets)["taught_maps"].item()

    random_loss = compute_feature_loss(student)
    initialize_from_teacher(student, teacher, pixels, EPSILON)
    assert student.training
    eval_loss = compute_feature_loss(student.eval())
    assert eval_loss < random_loss / 2
    assert compute_feature_loss(student.train()) == pytest.approx(eval_loss, abs=0.02)


def test_thin_copy_is_pruned_from_a_teacher_with_reordered_classes(dataset_directory, tmp_path):
    classes = ["pothole", "crack"]
    teacher = write_checkpoint(tmp_path / "teacher.safetensors", make_model(classes[::-1], width=0.25))
    config = make_config(dataset_directory, tmp_path, model=make_model(classes), teacher=teacher, loss=NO_DISTILLATION)
    trainer = Trainer(config)
    teacher_network = Checkpoint.open(teacher).load_network()
    pixels = trainer.batches[0].degraded.float()
    with torch.no_grad():
        expected_logits = teacher_network(pixels, EPSILON).logits.flip(2)
        logits = trainer.network.cpu().eval()(pixels, EPSILON).logits
    torch.testing.assert_close(logits.mean((0, 1)), expected_logits.mean((0, 1)), atol=1e-4, rtol=0)
    assert trainer.teacher is None


def test_teacher_sees_the_clear_image_and_fills_only_unknown_mask_pixels(rainy_batch):
    rainy_batch.valid_masks[:, :64] = False
    batch, targets = Teacher("surface", ModelCard(classes=["crack"]))(rainy_batch)
    with torch.no_grad():
        expected = Checkpoint.open("surface").load_network()(rainy_batch.clear.float(), EPSILON)
    torch.testing.assert_close(targets.prediction.logits, expected.logits)
    is_valid = rainy_batch.valid_masks
    torch.testing.assert_close(batch.masks[is_valid], rainy_batch.masks[is_valid].float())
    torch.testing.assert_close(batch.masks[~is_valid], 255 * expected.mask_logits.sigmoid()[~is_valid])
    assert batch.valid_masks.all()


def test_only_shared_classes_are_distilled_by_name(rainy_batch):
    _, targets = Teacher("road", ModelCard(classes=["spalling", "pothole", "longitudinal"]))(rainy_batch)
    with torch.no_grad():
        prediction = Checkpoint.open("road").load_network()(rainy_batch.clear.float(), EPSILON)
    logits = prediction.logits[..., [1, 3, 0]]  # the first is arbitrary: the teacher has no `spalling`
    losses = compute_distillation_losses(prediction._replace(logits=logits), targets)
    assert max(losses.values()) < 1e-3
    assert compute_distillation_losses(prediction._replace(logits=logits.flip(2)), targets)["taught_classes"] > 0.01


def test_student_and_adapters_learn_from_a_teacher_with_another_backbone(dataset_directory, tmp_path):
    model = {"classes": ["crack"], "network": {"backbone": "convnext_atto", "restoration": False}}
    teacher = write_checkpoint(tmp_path / "teacher.safetensors", model)
    settings = {"loss": WITHOUT_VGG | {"taught_maps": 50}, "save_every": 10, "steps": 30, "batch_size": 2}
    settings["optimiser"] = {"learning_rate": 0.005, "warmup_steps": 2}
    trainer = Trainer(make_config(dataset_directory, tmp_path / "run", teacher=teacher, **settings))
    initial_weights = [adapter.weight.clone() for adapter in trainer.student.adapters]
    trainer.run()
    assert [adapter.out_channels for adapter in trainer.student.adapters] == [48, 96, 144]
    assert not any(map(torch.equal, initial_weights, trainer.student.adapters.parameters()))
    first_row, _, last_row = trainer.state.history
    assert last_row["taught_maps"] < 0.9 * first_row["taught_maps"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
def test_distillation_resumes_exactly(dataset_directory, tmp_path):
    teacher = write_checkpoint(tmp_path / "teacher.safetensors", make_model(width=0.25, restoration=False))
    uninterrupted_config, config = (
        make_config(dataset_directory, tmp_path / name, teacher=teacher, save_every=2)
        for name in ("uninterrupted", "interrupted")
    )
    run_training(uninterrupted_config)
    run_until_step(config, 2)
    run_training(config)
    assert_same_state(uninterrupted_config.out, config.out)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"teacher": "road"}, r"none of which is in model\.classes \['crack'\]"),
        ({"teacher": "pcdetr"}, "unordered set"),
        ({"teacher": "surface", "loss": NO_DISTILLATION}, "no effect.*not a thinner copy"),
    ],
)
def test_unusable_teacher_is_rejected(dataset_directory, tmp_path, overrides, message):
    with pytest.raises(SettingError, match=message):
        Trainer(make_config(dataset_directory, tmp_path, **overrides))


@pytest.mark.parametrize(
    ("channel_counts", "message"), [([16] * 3, "needs 14 values"), ([0] * 14, "takes 1 to 64"), ([999] * 14, "got 999")]
)
def test_invalid_backbone_hidden_is_rejected(channel_counts, message):
    with pytest.raises(SettingError, match=message):
        build_network(AuxcoformerConfig(backbone_hidden=channel_counts), 1)
