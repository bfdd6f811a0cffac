"""The torch module that every back end runs or compiles."""

import torch
from torch import Tensor, nn

from crack_perception.inference.backends.base import EngineSpec, Heads


class InferenceGraph(nn.Module):
    """A checkpoint's network with the static inputs and outputs of an `EngineSpec`."""

    def __init__(self, spec: EngineSpec) -> None:
        super().__init__()
        self.spec = spec
        self.network = spec.checkpoint.load_network()
        self.requires_grad_(False).eval()

    def forward(self, canvas: Tensor, epsilon: Tensor) -> tuple[Tensor, ...]:
        """Map a BGR canvas (B, H, W, 3) and epsilon (1,) to the float32 outputs in `spec.output_names`."""
        with_mask = self.spec.heads >= Heads.MASK
        restore_count = self.spec.batch_size if self.spec.heads >= Heads.RESTORED else 0
        prediction = self.network(canvas.permute(0, 3, 1, 2), epsilon, with_mask, restore_count)
        outputs = [prediction.boxes, prediction.logits.sigmoid()]
        if prediction.mask_logits is not None:
            outputs.append(prediction.mask_logits.sigmoid())
        if prediction.restored is not None:
            outputs.append(prediction.restored.clamp(0, 255).permute(0, 2, 3, 1))
        return tuple(output.float() for output in outputs)

    def make_example_inputs(self) -> tuple[Tensor, Tensor]:
        """Return zero inputs with the graph's device and dtype."""
        parameter = next(self.parameters())
        return parameter.new_zeros(self.spec.input_shape), parameter.new_zeros(1)

    def export(self) -> torch.export.ExportedProgram:
        return torch.export.export(self, self.make_example_inputs(), strict=False)  # older torch defaults to strict
