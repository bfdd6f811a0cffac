import numpy as np
import pytest

from crack_perception.errors import BackendError
from crack_perception.inference.backends import reference
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.models.checkpoint import Checkpoint


@pytest.mark.parametrize(("name", "offset"), [("boxes", 30), ("scores", 0.3), ("mask", 0.1), ("restored", np.nan)])
def test_verification_names_the_output_that_deviates(name, offset):
    spec = EngineSpec(Checkpoint.open("road"), (256, 128), Heads.RESTORED)
    runner = reference.build_runner(spec)

    def run_with_offset(*inputs):
        outputs = runner(*inputs)
        return outputs._replace(**{name: getattr(outputs, name) + offset})

    with pytest.raises(BackendError, match=f"output '{name}' of road for 256x128 .* differs from the reference"):
        reference.verify_runner(run_with_offset, spec)


def test_set_predictions_are_compared_in_any_order(pcdetr_backbones):
    spec = EngineSpec(Checkpoint.open("pcdetr"), (256, 128), Heads.BOXES)
    runner = reference.build_runner(spec)

    def run_reversed(*inputs):
        outputs = runner(*inputs)
        return outputs._replace(boxes=outputs.boxes[:, ::-1], scores=outputs.scores[:, ::-1])

    deviations = reference.measure_deviations(run_reversed, spec)
    assert {name: error for name, (error, _) in deviations.items()} == pytest.approx(
        {"boxes": 0, "scores": 0}, abs=1e-4
    )
