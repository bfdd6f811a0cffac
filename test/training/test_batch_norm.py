import copy

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from training_support import EPSILON, assert_same_state, make_config, make_model, run_training, run_until_step

from crack_perception.training.batch_norm import BatchNormSchedule
from crack_perception.training.trainer import Trainer

requires_determinism = pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")


def record_frozen_steps(trainer):
    """Run `trainer`, and return the zero-based steps in which the stem's batch norm was in eval mode."""
    frozen_steps = []
    run_step = trainer._run_step

    def record_and_run_step(batch):
        if not trainer.network.backbone.stem[1].training:
            frozen_steps.append(trainer.state.step)
        return run_step(batch)

    trainer._run_step = record_and_run_step
    trainer.run()
    return frozen_steps


def get_statistics(network):
    return {name: tensor.clone() for name, tensor in network.state_dict().items() if ".running_" in name}


def test_last_15_percent_of_steps_are_frozen_by_default(dataset_directory, tmp_path):
    trainer = Trainer(make_config(dataset_directory, tmp_path, steps=20, batch_size=2))
    assert record_frozen_steps(trainer) == [17, 18, 19]


def test_final_phase_starts_from_the_ema_and_trains_all_but_the_statistics(dataset_directory, tmp_path):
    config = make_config(dataset_directory, tmp_path, steps=6, save_every=4, frozen_batch_norm=1 / 3)
    interrupted = run_until_step(config, 4)
    ema_network = interrupted.ema_network
    assert not torch.equal(interrupted.network.backbone.stem[1].running_var, ema_network.backbone.stem[1].running_var)

    trainer = Trainer(config)
    trainer._update_batch_norm_mode()
    torch.testing.assert_close(trainer.network.state_dict(), ema_network.state_dict(), atol=0, rtol=0)
    trainer.run()
    torch.testing.assert_close(get_statistics(trainer.network), get_statistics(ema_network), atol=0, rtol=0)
    assert not torch.equal(trainer.network.backbone.stem[1].weight, ema_network.backbone.stem[1].weight)


@requires_determinism
@pytest.mark.parametrize("interrupted_step", [2, 3, 4])  # before the phase, at its boundary, and within it
def test_run_resumes_exactly_around_the_phase_boundary(dataset_directory, tmp_path, interrupted_step):
    settings = {"steps": 6, "save_every": interrupted_step, "frozen_batch_norm": 0.5, "batch_size": 2}
    run_training(make_config(dataset_directory, tmp_path / "uninterrupted", **settings))
    config = make_config(dataset_directory, tmp_path / "interrupted", **settings)
    run_until_step(config, interrupted_step)
    run_training(config)
    assert_same_state(tmp_path / "uninterrupted", tmp_path / "interrupted")


@pytest.mark.parametrize(
    ("new_step_count", "expected_frozen_steps"), [(6, [4, 5]), (12, [6, 7, 8, 9, 10, 11])], ids=["stays", "unfreezes"]
)
def test_phase_moves_when_a_finished_run_is_extended(
    dataset_directory, tmp_path, new_step_count, expected_frozen_steps
):
    settings = {"frozen_batch_norm": 0.5, "batch_size": 2}
    run_training(make_config(dataset_directory, tmp_path, steps=4, **settings))
    trainer = Trainer(make_config(dataset_directory, tmp_path, steps=new_step_count, **settings))
    assert record_frozen_steps(trainer) == expected_frozen_steps


def test_phase_starts_at_once_when_steps_is_reduced_past_it(dataset_directory, tmp_path):
    settings = {"frozen_batch_norm": 0.5, "batch_size": 2, "save_every": 4}
    run_until_step(make_config(dataset_directory, tmp_path, steps=100, **settings), 4)
    assert record_frozen_steps(Trainer(make_config(dataset_directory, tmp_path, steps=6, **settings))) == [4, 5]


@requires_determinism
def test_extended_run_resumes_exactly(dataset_directory, tmp_path):
    settings = {"frozen_batch_norm": 0.5, "batch_size": 2, "save_every": 3}
    for name, interrupted_steps in (("uninterrupted", []), ("interrupted", [3, 6])):
        run_training(make_config(dataset_directory, tmp_path / name, steps=2, **settings))
        extended_config = make_config(dataset_directory, tmp_path / name, steps=8, **settings)
        for step in interrupted_steps:
            run_until_step(extended_config, step)
        run_training(extended_config)
    assert_same_state(tmp_path / "uninterrupted", tmp_path / "interrupted")


def test_unfreezing_leaves_frozen_submodules_in_eval_mode(dataset_directory, tmp_path):
    network = nn.Sequential(nn.BatchNorm2d(1).eval(), nn.BatchNorm2d(1))
    schedule = BatchNormSchedule(network, make_config(dataset_directory, tmp_path))
    schedule.set_frozen(True)
    schedule.set_frozen(False)
    assert [norm.training for norm in network] == [False, True]


@torch.no_grad()
def count_false_positives(network, image, is_training):
    """Count the anchors and mask pixels that `network` labels as crack in a crack-free `image`."""
    pixels = torch.from_numpy(image).permute(2, 0, 1).float().expand(2, -1, -1, -1)
    prediction = copy.deepcopy(network).cpu().train(is_training)(pixels, EPSILON)
    return int((prediction.logits[0].sigmoid() > 0.25).sum() + (prediction.mask_logits[0] > 0).sum())


def test_frozen_statistics_remove_false_positives_that_batch_statistics_hide(dataset_directory, tmp_path):
    checkerboard = np.dstack([(np.indices((64, 64)) // 6).sum(0) % 2 * 255] * 3).astype(np.uint8)
    (tmp_path / "rare").mkdir()
    cv2.imwrite(str(tmp_path / "rare/0.png"), checkerboard)
    (tmp_path / "rare/0.txt").touch()
    pavement_set = {key: dataset_directory / key for key in ("images", "masks")}
    pavement_set["boxes"] = dataset_directory / "coco.json"
    rare_set = {"images": tmp_path / "rare", "boxes": tmp_path / "rare", "weight": 3}

    def make_trainer(name, scale, learning_rate, **overrides):
        overrides["augmentation"] = {"sizes": [[64, 64]], "scale": scale, "weather": {"clear": 1}}
        overrides["optimiser"] = {"learning_rate": learning_rate, "warmup_steps": 5}
        model = make_model(restoration=False)
        return Trainer(make_config(dataset_directory, tmp_path / name, model=model, batch_size=2, **overrides))

    def fine_tune(name, frozen_batch_norm):
        settings = {"start_from": str(tmp_path / "start/last.safetensors"), "train": [pavement_set, rare_set]}
        trainer = make_trainer(name, [1, 1], 0.002, steps=30, frozen_batch_norm=frozen_batch_norm, **settings)
        for module in trainer.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 0  # as in a long run, where the texture is too rare to affect the running statistics
        trainer.run()
        return trainer.ema_network

    start = make_trainer("start", [0.5, 0.6], 0.005, steps=60, train=[pavement_set], frozen_batch_norm=0)
    start.run()
    assert count_false_positives(start.ema_network, checkerboard, is_training=False) > 100
    assert count_false_positives(start.ema_network, checkerboard, is_training=True) < 10
    assert count_false_positives(fine_tune("batch", 0), checkerboard, is_training=False) > 50
    assert count_false_positives(fine_tune("frozen", 1), checkerboard, is_training=False) < 10
