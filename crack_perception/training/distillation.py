"""The teacher of a distillation, and the adapters that map the student's features to the teacher's."""

import torch
from torch import Tensor, nn

from crack_perception.errors import SettingError
from crack_perception.models.checkpoint import Checkpoint, ModelCard
from crack_perception.models.network import Network, Prediction
from crack_perception.models.registry import build_network
from crack_perception.training.batch_norm import eval_mode
from crack_perception.training.class_matching import match_classes, remap_class_rows
from crack_perception.training.data.batch import Batch
from crack_perception.training.losses.distillation import TeacherTargets

_PROBE_SHAPE = 1, 3, 128, 128


class Teacher(nn.Module):
    """A trained network in eval mode, with its output layers rearranged for the student's classes."""

    class_ids: Tensor  # the student's classes that the teacher was trained on
    epsilon: Tensor

    def __init__(self, model: str, student_card: ModelCard) -> None:
        super().__init__()
        checkpoint = Checkpoint.open(model)
        card, class_names = checkpoint.card, student_card.class_names
        for key, network_config in (("model.network", student_card.network), (model, card.network)):
            if network_config.abilities.set_prediction:
                raise SettingError(
                    f"teacher: distillation compares anchor points, but {key} has the architecture "
                    f"'{network_config.architecture}', which predicts an unordered set"
                )
        class_ids = list(match_classes(class_names, card.class_names))
        if not class_ids:
            raise SettingError(
                f"teacher: {model} has the classes {list(card.class_names)}, "
                f"none of which is in model.classes {list(class_names)}"
            )
        self.network = build_network(card.network, len(class_names))
        self.network.load_state_dict(
            remap_class_rows(checkpoint.load_network(), card.class_names, self.network, class_names)
        )
        self.register_buffer("class_ids", torch.tensor(class_ids))
        self.register_buffer("epsilon", torch.tensor([card.epsilon]))
        self.requires_grad_(False).eval()

    @torch.no_grad()
    def forward(self, batch: Batch) -> tuple[Batch, TeacherTargets]:
        """Run on the clear images. Return `batch` with its unknown mask pixels filled in, and the targets."""
        prediction: Prediction = self.network(batch.clear.float(), self.epsilon, with_mask=True)
        if prediction.mask_logits is not None:
            masks = torch.where(batch.valid_masks, batch.masks, 255 * prediction.mask_logits.float().sigmoid())
            batch = batch._replace(masks=masks, valid_masks=torch.ones_like(batch.valid_masks))
        return batch, TeacherTargets(prediction, self.class_ids)


class Student(nn.Module):
    """The trainable modules: a network and, with a teacher, a 1x1 adapter for each of its feature maps."""

    def __init__(self, network: Network, teacher: Teacher | None) -> None:
        super().__init__()
        self.network = network
        self.adapters = nn.ModuleList()
        if teacher:
            channel_counts = _probe_feature_channels(network), _probe_feature_channels(teacher.network)
            self.adapters.extend(map(_build_adapter, *channel_counts))

    def forward(self, inputs: Tensor | list[Tensor], epsilon: Tensor, restore_count: int) -> Prediction:
        """Run the network. The prediction's `feature_maps` are the adapters' outputs, or empty without a teacher."""
        prediction: Prediction = self.network(inputs, epsilon, with_mask=True, restore_count=restore_count)
        pairs = zip(self.adapters, prediction.feature_maps, strict=False)
        return prediction._replace(feature_maps=tuple(adapter(feature_map) for adapter, feature_map in pairs))


def _build_adapter(student_channels: int, teacher_channels: int) -> nn.Conv2d:
    """Build a 1x1 convolution that starts as the identity on the leading channels, which pruning preserves."""
    adapter = nn.Conv2d(student_channels, teacher_channels, 1, bias=False)  # the loss subtracts the mean
    nn.init.dirac_(adapter.weight[:student_channels])
    return adapter


@torch.no_grad()
def _probe_feature_channels(network: Network) -> list[int]:
    device = next(network.parameters()).device
    pixels, epsilon = torch.zeros(_PROBE_SHAPE, device=device), torch.zeros(1, device=device)
    with eval_mode(network):
        return [feature_map.shape[1] for feature_map in network(pixels, epsilon, with_mask=False).feature_maps]
