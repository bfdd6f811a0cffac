"""Initialisation of a thin network by pruning a wider, trained one."""

import copy
import operator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from crack_perception.models.network import Network
from crack_perception.training.batch_norm import eval_mode

_MIN_RIDGE = 0.001  # relative to the mean input variance
_CHANNEL_STATISTIC_DIMS = 0, 2, 3


def find_unprunable_tensor(student: Network, teacher: Network) -> str | None:
    """Return the name of a student tensor that is missing or smaller in `teacher`, or None if there is none."""
    teacher_tensors = teacher.state_dict()
    for name, tensor in student.state_dict().items():
        if name not in teacher_tensors or any(map(operator.gt, tensor.shape, teacher_tensors[name].shape)):
            return name
    return None


@torch.no_grad()
def initialize_from_teacher(student: Network, teacher: Network, pixels: Tensor, epsilon: Tensor) -> None:
    """Copy the teacher's most important channels, then refit each convolution to the teacher's output on `pixels`."""
    teacher = copy.deepcopy(teacher).eval()
    teacher.sort_channels(pixels)
    _copy_leading_channels(student, teacher)
    convolutions = {
        name: module for name, module in student.named_modules() if isinstance(module, nn.Conv2d) and module.groups == 1
    }
    targets = _record_outputs(teacher, convolutions, pixels, epsilon)
    _refit_layers(student, convolutions, targets, pixels, epsilon)


def _copy_leading_channels(student: Network, teacher: Network) -> None:
    teacher_tensors = teacher.state_dict()
    for name, tensor in student.state_dict().items():
        tensor.copy_(teacher_tensors[name][tuple(map(slice, tensor.shape))])


def _record_outputs(
    teacher: Network, convolutions: dict[str, nn.Conv2d], pixels: Tensor, epsilon: Tensor
) -> dict[str, Tensor]:
    """Run `teacher`, and return its output for each of the student's `convolutions`, cut to their channel counts."""
    outputs = {}

    def record_output(name: str, _module: nn.Module, _inputs: tuple[Tensor], output: Tensor) -> None:
        outputs[name] = output[:, : len(convolutions[name].weight)].clone()

    with ExitStack() as hooks:
        for name in convolutions:
            hooks.enter_context(teacher.get_submodule(name).register_forward_hook(partial(record_output, name)))
        teacher(pixels, epsilon, restore_count=len(pixels))
    return outputs


def _refit_layers(
    student: Network, convolutions: dict[str, nn.Conv2d], targets: dict[str, Tensor], pixels: Tensor, epsilon: Tensor
) -> None:
    """Refit the layers during one forward pass, so that each receives the output of refitted predecessors."""
    next_modules = dict(pairwise(student.modules()))

    def refit_layer(name: str, convolution: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        target = targets.pop(name)
        if target.shape != output.shape:  # attention keys with another key_stride
            return output
        _refit_weights(convolution, inputs[0], target)
        mean_error = (target - convolution.forward(inputs[0])).mean(_CHANNEL_STATISTIC_DIMS)
        if convolution.bias is not None:
            convolution.bias += mean_error
        else:  # a batch norm follows
            next_modules[convolution].get_buffer("running_mean").sub_(mean_error)
        return convolution.forward(inputs[0])

    with ExitStack() as hooks, eval_mode(student):
        for name, convolution in convolutions.items():
            hooks.enter_context(convolution.register_forward_hook(partial(refit_layer, name)))
        for module in student.modules():
            if isinstance(module, nn.BatchNorm2d):
                hooks.enter_context(module.register_forward_pre_hook(_recalibrate_batch_norm))
        student(pixels, epsilon, restore_count=len(pixels))


def _refit_weights(convolution: nn.Conv2d, inputs: Tensor, targets: Tensor) -> None:
    """Update the weights by ridge regression, so that the output on `inputs` matches `targets` up to a constant."""
    inputs = inputs.contiguous()
    errors = targets - convolution.forward(inputs)
    errors = errors - errors.mean(_CHANNEL_STATISTIC_DIMS, keepdim=True)
    output_count, feature_count = convolution.weight.flatten(1).shape
    gram = inputs.new_zeros(feature_count, feature_count)
    correlation = inputs.new_zeros(feature_count, output_count)
    feature_sums = inputs.new_zeros(feature_count, 1)
    for image, error in zip(inputs, errors, strict=True):
        windows = functional.unfold(image, convolution.kernel_size, 1, convolution.padding, convolution.stride)  # type: ignore[arg-type]
        gram += windows @ windows.T
        correlation += windows @ error.flatten(1).T
        feature_sums += windows.sum(1, keepdim=True)
    sample_count = errors[:, 0].numel()
    gram -= feature_sums @ feature_sums.T / sample_count
    # The regularisation grows when there are few samples per feature.
    ridge = gram.diagonal().mean().clamp(min=1e-6) * (_MIN_RIDGE + 0.1 * feature_count / sample_count)
    update = torch.linalg.solve(gram.double() + torch.diag(ridge.expand(feature_count)), correlation.double())
    convolution.weight += update.T.reshape(convolution.weight.shape)


def _recalibrate_batch_norm(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Set the running statistics to those of `inputs`, and adjust the affine parameters to preserve the output."""
    variance, mean = torch.var_mean(inputs[0], _CHANNEL_STATISTIC_DIMS)
    running_mean, running_variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if norm.affine:
        gain = norm.weight * (running_variance + norm.eps).rsqrt()
        norm.bias.add_(gain * (mean - running_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
    running_mean.copy_(mean)
    running_variance.copy_(variance)
