import copy

import pytest
import torch
from accelerate.utils import send_to_device
from torch.utils._python_dispatch import TorchDispatchMode
from training_support import make_config, make_model, run_training, run_until_step, write_checkpoint

from crack_perception.training import trainer as trainer_module
from crack_perception.training.cuda_graphs import CudaGraphStep, warm_up
from crack_perception.training.trainer import Trainer

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires an NVIDIA GPU")
TWO_SIZES = {"sizes": [[128, 128], [160, 128]]}
HOST_OPERATORS = {"_local_scalar_dense", "nonzero", "lift_fresh", "masked_select", "equal", "is_nonzero"}


class OperatorRecorder(TorchDispatchMode):
    """Records the names of the operators that run. Indexing by a boolean mask counts as `nonzero`."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        self.names.add(operator.overloadpacket.__name__)
        indices = arguments[1] if "index" in operator.__name__ and isinstance(arguments[1], list) else []
        if any(index is not None and index.dtype != torch.long for index in indices):
            self.names.add("nonzero")
        return operator(*arguments, **options or {})


@pytest.fixture
def teacher(tmp_path):
    model = {"classes": ["pothole", "crack"], "network": {"backbone": "convnext_atto", "restoration": False}}
    return write_checkpoint(tmp_path / "teacher.safetensors", model)


def load_batch(trainer, step):
    return send_to_device(trainer.batches[step], trainer.accelerator.device)


def get_gradients(trainer):
    gradients = [parameter.grad.flatten() for parameter in trainer.student.parameters() if parameter.grad is not None]
    return torch.cat(gradients)


@pytest.mark.parametrize("frozen_batch_norm", [0, 1])
def test_gradient_step_does_not_synchronise_with_the_host(dataset_directory, tmp_path, teacher, frozen_batch_norm):
    settings = {"teacher": teacher, "loss": {}, "frozen_batch_norm": frozen_batch_norm}
    trainer = Trainer(make_config(dataset_directory, tmp_path, **settings))
    trainer._update_batch_norm_mode()
    batch = load_batch(trainer, 0)
    with OperatorRecorder() as recorder:
        trainer._compute_gradients(batch)
    assert "convolution_backward" in recorder.names
    assert not recorder.names & HOST_OPERATORS


def test_warm_up_has_no_side_effects(dataset_directory, tmp_path):
    model = {"classes": ["crack"], "network": {"backbone": "convnext_atto"}}  # its drop path is random
    trainer = Trainer(make_config(dataset_directory, tmp_path, model=model, batch_size=2))
    expected_state, expected_rng_state = copy.deepcopy(trainer.student.state_dict()), torch.get_rng_state()
    warm_up(trainer._compute_gradients, trainer.student, load_batch(trainer, 0))
    torch.testing.assert_close(trainer.student.state_dict(), expected_state, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), expected_rng_state)
    assert all(parameter.grad is None for parameter in trainer.student.parameters())


@requires_gpu
@pytest.mark.parametrize("frozen_batch_norm", [0, 1])
def test_replayed_gradients_match_eager_gradients(dataset_directory, tmp_path, teacher, frozen_batch_norm):
    settings = {"teacher": teacher, "loss": {}, "augmentation": TWO_SIZES, "frozen_batch_norm": frozen_batch_norm}
    trainer = Trainer(make_config(dataset_directory, tmp_path, **settings))
    trainer._update_batch_norm_mode()
    assert isinstance(trainer._gradient_function, CudaGraphStep)
    for step in (0, 1, 3, 2, 4):  # replays both graphs, also out of their capture order
        batch = load_batch(trainer, step)
        losses, gradients = trainer._gradient_function(batch), get_gradients(trainer)
        trainer.student.zero_grad()
        expected_losses, expected_gradients = trainer._compute_gradients(batch), get_gradients(trainer)
        trainer.student.zero_grad()
        torch.testing.assert_close(losses, expected_losses, atol=1e-3, rtol=0.01)
        assert (gradients - expected_gradients).norm() < 0.02 * expected_gradients.norm()


@requires_gpu
def test_run_with_graphs_matches_eager_run_across_phase_change_and_resume(
    dataset_directory, tmp_path, teacher, monkeypatch
):
    settings = {
        "model": make_model(width=0.25),
        "teacher": teacher,
        "augmentation": TWO_SIZES,
        "steps": 8,
        "save_every": 1,
        "frozen_batch_norm": 0.5,
        "workers": 1,
    }
    config = make_config(dataset_directory, tmp_path / "graphs", **settings)
    run_until_step(config, 2)
    trainer = run_training(config)
    monkeypatch.setattr(trainer_module, "CudaGraphStep", lambda compute_gradients, _model: compute_gradients)
    eager_trainer = run_training(make_config(dataset_directory, tmp_path / "eager", **settings))

    losses, expected_losses = ([row["total"] for row in run.state.history] for run in (trainer, eager_trainer))
    assert losses == pytest.approx(expected_losses, rel=0.1)
    norm, eager_norm = (run.network.backbone.stem[1] for run in (trainer, eager_trainer))
    torch.testing.assert_close(norm.running_var, eager_norm.running_var, atol=0, rtol=0.02)
    assert norm.num_batches_tracked == eager_norm.num_batches_tracked
