"""The training loop, for one process or several."""

import copy
import logging
import math
import shutil
from collections.abc import Iterable, Sequence

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast, send_to_device
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from crack_perception.errors import CrackPerceptionError
from crack_perception.files import atomic_write
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.models.defect_classes import warn_about_assumed_classes
from crack_perception.training.batch_norm import BatchNormSchedule
from crack_perception.training.config import TrainingConfig
from crack_perception.training.cpu_kernels import avoid_slow_kernels, select_precision
from crack_perception.training.cuda_graphs import CudaGraphStep, GradientFunction
from crack_perception.training.curves import write_curves
from crack_perception.training.data.batch import Batch
from crack_perception.training.data.feature_store import FeatureStore
from crack_perception.training.data.samples import BatchDataset
from crack_perception.training.distillation import Student, Teacher
from crack_perception.training.initialization import build_configured_network, build_initial_network
from crack_perception.training.losses.objective import Objective
from crack_perception.training.model_card import resolve_model_card
from crack_perception.training.optimizer import ModelEma, build_optimizer, set_learning_rate
from crack_perception.training.patch_pretraining import pretrain_patch_network
from crack_perception.training.state import TrainingState, check_resumable, load_stored_config
from crack_perception.training.validation import SELECTION_METRIC, Validator

_log = logging.getLogger(__name__)
_MAX_GRADIENT_NORM = 10.0
_LOSS_CHECK_INTERVAL = 10  # steps; reading a loss synchronises the host with the GPU


class Trainer:
    """Trains `config.model` into `config.out`, resuming from the training state there if it exists."""

    def __init__(self, config: TrainingConfig) -> None:
        stored_config = load_stored_config(config.out)
        card = resolve_model_card(config, stored_config.model if stored_config else None)
        self.config = config = config.model_copy(update={"model": card})
        if stored_config:
            check_resumable(stored_config, config)
        warn_about_assumed_classes(card.classes)

        self.accelerator = accelerator = _create_accelerator(config.precision)
        self.batches = BatchDataset(config, accelerator.process_index)
        self._validator = Validator(config.val, card) if config.val else None
        self._build_modules(is_resuming=stored_config is not None)
        self._batch_norm_schedule = BatchNormSchedule(self.network, config)
        self.state = self._create_state()
        if stored_config:
            self.state.load()
            self._batch_norm_schedule.set_frozen(self.state.is_batch_norm_frozen)
            _log.info("Resuming %s at step %d", config.out, self.state.step)

        if accelerator.device.type == "cpu":
            avoid_slow_kernels(self.network)
        self._prepared_student, self._optimizer = accelerator.prepare(self.student, self.state.optimizer)
        self._ema = ModelEma(self.ema_network, self.network, config.optimiser.ema_decay)
        self._gradient_function = self._make_gradient_function()

    def run(self) -> None:
        """Train until step `config.steps`."""
        columns = *Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[note]}")
        with Progress(*columns, disable=not self.accelerator.is_main_process, refresh_per_second=1) as progress:
            if self.state.step == 0:
                self._pretrain_patch_network(progress)
            self.objective.requires_grad_(False)
            needs_features = self.config.stored_samples and self.state.step < self.config.steps
            self._run_steps(self._fill_feature_store(progress) if needs_features else self.batches, progress)
        self.accelerator.end_training()

    def _build_modules(self, is_resuming: bool) -> None:
        config, device = self.config, self.accelerator.device
        torch.manual_seed(config.seed)
        teacher = Teacher(config.teacher, config.model).to(device) if config.teacher else None
        if is_resuming:
            self.network = build_configured_network(config, pretrained=False)
        else:
            self.network = build_initial_network(config, teacher)
        self.teacher = teacher if config.loss.has_distillation else None
        self.student = Student(self.network, self.teacher)
        self.ema_network = copy.deepcopy(self.network).requires_grad_(False)
        self.objective = Objective(config)
        self._epsilon = torch.tensor([config.model.epsilon], device=device)
        for module in (self.student, self.ema_network, self.objective, self.teacher):
            if module is not None:
                module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _create_state(self) -> TrainingState:
        modules = {
            "network": self.network,
            "adapters": self.student.adapters,
            "ema_network": self.ema_network,
            "objective": self.objective,
        }
        optimizer = build_optimizer(self.network, self.student.adapters, self.config.optimiser)
        return TrainingState(self.config, nn.ModuleDict(modules), optimizer, self.accelerator.scaler)

    def _make_gradient_function(self) -> GradientFunction:
        """Return `_compute_gradients`, as CUDA graphs where it can be captured."""
        accelerator = self.accelerator
        can_capture = (
            accelerator.device.type == "cuda"
            and accelerator.num_processes == 1
            and accelerator.scaler is None
            and not self.config.model.network.abilities.set_prediction  # Hungarian matching runs on the host
        )
        return CudaGraphStep(self._compute_gradients, self.student) if can_capture else self._compute_gradients

    def _make_loader(self, dataset: Dataset[Batch], indices: Sequence[int]) -> Iterable[Batch]:
        on_gpu = self.accelerator.device.type == "cuda"
        return DataLoader(dataset, batch_size=None, sampler=indices, num_workers=self.config.workers, pin_memory=on_gpu)

    def _pretrain_patch_network(self, progress: Progress) -> None:
        patch_network, step_count = self.objective.patch_network, self.config.patches.pretraining_steps
        if patch_network is None:
            return
        if self.accelerator.is_main_process:
            task = progress.add_task("Patch network", total=step_count, note="")
            batches = progress.track(self._make_loader(self.batches, range(step_count)), step_count, task_id=task)
            accuracy = pretrain_patch_network(patch_network, batches, self.config.seed)
            _log.info("The patch network's accuracy is %.0f%%", 100 * accuracy)
        _broadcast_state_dict(patch_network)

    def _fill_feature_store(self, progress: Progress) -> FeatureStore:
        store = FeatureStore(self.config, self.batches, self.accelerator.process_index)
        indices = store.list_missing_batches()
        task = progress.add_task("Features", note="")
        batches = progress.track(self._make_loader(self.batches, indices), len(indices), task_id=task)
        for index, batch in zip(indices, batches, strict=True):
            with self.accelerator.autocast():
                store.add_batch(index, send_to_device(batch, self.accelerator.device), self.network)
        return store

    def _run_steps(self, dataset: Dataset[Batch], progress: Progress) -> None:
        config, state = self.config, self.state
        task = progress.add_task("Training", total=config.steps, completed=state.step, note="")
        unsaved_losses = []
        for batch in self._make_loader(dataset, range(state.step, config.steps)):
            self._update_batch_norm_mode()
            unsaved_losses.append(self._run_step(batch))
            state.step += 1
            progress.advance(task)
            should_save = self._is_due(config.save_every) or self._is_due(config.validate_every)
            if should_save or self._is_due(_LOSS_CHECK_INTERVAL):
                total_loss = _average_losses(unsaved_losses[-_LOSS_CHECK_INTERVAL:])["total"]
                self._check_divergence(total_loss)
                progress.update(task, note=f"loss {total_loss:.3f}")
            if should_save:
                if self.accelerator.is_main_process:
                    self._save_outputs(_average_losses(unsaved_losses))
                unsaved_losses.clear()
                self.accelerator.wait_for_everyone()

    def _update_batch_norm_mode(self) -> None:
        """Enter the final phase from the EMA weights, or leave it if a resumed run has more steps."""
        state = self.state
        should_freeze = self._batch_norm_schedule.is_frozen_at(state.step)
        if should_freeze == state.is_batch_norm_frozen:
            return
        if should_freeze:
            _broadcast_state_dict(self.ema_network)  # each process has collected its own statistics
            self.network.load_state_dict(self.ema_network.state_dict())
        self._batch_norm_schedule.set_frozen(should_freeze)
        state.is_batch_norm_frozen = should_freeze
        self._gradient_function = self._make_gradient_function()  # CUDA graphs have captured the previous mode
        _log.info("Batch norm statistics are %s after step %d", "frozen" if should_freeze else "unfrozen", state.step)

    def _run_step(self, batch: Batch) -> dict[str, Tensor]:
        config, accelerator, step = self.config, self.accelerator, self.state.step
        set_learning_rate(self._optimizer, step, config.steps, config.optimiser.warmup_steps)
        torch.manual_seed(hash((config.seed, step, accelerator.process_index)))  # makes dropout resume exactly
        losses = self._gradient_function(send_to_device(batch, accelerator.device, non_blocking=True))
        accelerator.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._ema.update(step)
        return losses

    def _compute_gradients(self, batch: Batch) -> dict[str, Tensor]:
        restore_count = self.config.pictures_per_step if self.objective.has_restoration_losses else 0
        with self.accelerator.autocast():
            batch, teacher_targets = self.teacher(batch) if self.teacher else (batch, None)
        prediction = self._prepared_student(batch.features or batch.degraded.float(), self._epsilon, restore_count)
        with self.accelerator.autocast():
            losses = self.objective(prediction, batch, teacher_targets)
        self.accelerator.backward(losses["total"])
        return {name: loss.detach() for name, loss in losses.items()}

    def _is_due(self, interval: int) -> bool:
        return self.state.step % interval == 0 or self.state.step == self.config.steps

    def _check_divergence(self, total_loss: float) -> None:
        if not math.isfinite(total_loss):
            raise CrackPerceptionError(
                f"training diverged: the loss is {total_loss} at step {self.state.step}; "
                f"try an optimiser.learning_rate below {self.config.optimiser.learning_rate}"
            )

    def _save_outputs(self, metrics: dict[str, float]) -> None:
        """Write the checkpoints, the curves and the training state, validating first if that is due."""
        config, state = self.config, self.state
        checkpoint = Checkpoint.save(config.out / "last.safetensors", config.model, self.ema_network)
        if self._validator and self._is_due(config.validate_every):
            metrics = metrics | self._validator.score_checkpoint(checkpoint.path)
            if all(metrics[SELECTION_METRIC] >= row.get(SELECTION_METRIC, 0) for row in state.history):
                with atomic_write(config.out / "best.safetensors") as temporary_path:
                    shutil.copyfile(checkpoint.path, temporary_path)
        state.history.append({"step": state.step, **metrics})
        write_curves(state.history, config.out)
        state.save()
        _log.info("Step %d: %s", state.step, ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()))


def _create_accelerator(requested_precision: str) -> Accelerator:
    on_gpu = torch.cuda.is_available()
    precision = select_precision(requested_precision, on_gpu)
    # An ablation can leave a head without a loss, and so without gradients.
    ddp_options = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return Accelerator(
        cpu=not on_gpu, mixed_precision="no" if precision == "fp32" else precision, kwargs_handlers=[ddp_options]
    )


def _broadcast_state_dict(module: nn.Module) -> None:
    """Overwrite the module's tensors, in place, with those of the main process."""
    for tensor in module.state_dict().values():
        tensor.copy_(broadcast(tensor.contiguous()))


def _average_losses(step_losses: list[dict[str, Tensor]]) -> dict[str, float]:
    """Average each loss over the steps, with a single transfer from the device."""
    values = torch.stack([loss for losses in step_losses for loss in losses.values()])
    return dict(zip(step_losses[0], values.reshape(len(step_losses), -1).mean(0).tolist(), strict=True))
