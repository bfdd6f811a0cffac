from pathlib import Path

import pytest
import torch
from training_support import EPSILON, make_config, make_model, run_training, write_checkpoint

from crack_perception.errors import SettingError
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.models.pcdetr.config import PcdetrConfig
from crack_perception.models.registry import build_network
from crack_perception.training.class_matching import match_classes, remap_class_rows
from crack_perception.training.model_card import merge_licences
from crack_perception.training.trainer import Trainer


@pytest.mark.parametrize(
    ("classes", "source_ids"),
    [
        (["repair", "pothole", "alligator", "transverse", "longitudinal"], [4, 3, 2, 1, 0]),
        (["Potholes", "longitudinal"], [3, 0]),
        (["crack", "transverse", "longitudinal", "alligator", "pothole"], [None, 1, 0, 2, 3]),
        (["spalling", "longitudinal", "transverse", "alligator", "pothole", "repair"], [None, 0, 1, 2, 3, 4]),
    ],
    ids=["reordered", "dropped", "replaced", "added"],
)
@torch.no_grad()
def test_classes_keep_their_outputs_by_name(dataset_directory, tmp_path, classes, source_ids):
    train = [{"images": dataset_directory / "images", "masks": dataset_directory / "masks"}]
    trainer = Trainer(
        make_config(dataset_directory, tmp_path, model={"classes": classes}, train=train, start_from="road")
    )
    pixels = trainer.batches[0].clear.float()
    expected = Checkpoint.open("road").load_network()(pixels, EPSILON)
    actual = trainer.network.cpu().eval()(pixels, EPSILON)
    torch.testing.assert_close(actual.boxes, expected.boxes, atol=0.05, rtol=0.001)
    for class_id, source_id in enumerate(source_ids):
        errors = (actual.logits[..., class_id, None] - expected.logits).abs().amax((0, 1))
        assert (errors < 0.01).nonzero().flatten().tolist() == ([] if source_id is None else [source_id])


def test_pcdetr_keeps_its_background_row_when_classes_change():
    config = PcdetrConfig(frozen_backbones=False)
    source, target = build_network(config, 3), build_network(config, 2)
    target.load_state_dict(remap_class_rows(source, ["a", "b", "c"], target, ["c", "a"]))
    for head in ("proposal_head", "class_head"):
        weight, source_weight = (network.get_parameter(f"{head}.linear.weight") for network in (target, source))
        assert torch.equal(weight, source_weight[[2, 0, 3]])


def test_identical_class_name_takes_precedence_over_a_synonym():
    assert match_classes(["D00", "longitudinal"], ["longitudinal", "D00"]) == {0: 1, 1: 0}


def test_network_licence_and_class_definitions_are_inherited(dataset_directory, tmp_path):
    start_model = make_model(["crack", {"name": "graffiti", "geometry": "area"}], detection_depth=1)
    start = write_checkpoint(tmp_path / "start.safetensors", start_model, licence="non-commercial (A)")
    teacher = write_checkpoint(tmp_path / "teacher.safetensors", make_model(), licence="CC BY 4.0 (B)")
    model = {"classes": ["graffiti", "crack"], "licence": "MIT (C)"}
    settings = {"model": model, "start_from": start, "teacher": teacher}
    run_training(make_config(dataset_directory, tmp_path / "run", steps=1, **settings))
    card = Checkpoint.open(tmp_path / "run/last.safetensors").card
    assert card.network == Checkpoint.open(start).card.network
    assert card.licence == "MIT (C); non-commercial (A); CC BY 4.0 (B)"
    assert card.classes[0].geometry == "area"

    Path(start).unlink()  # resuming does not need it
    run_training(make_config(dataset_directory, tmp_path / "run", steps=2, **settings))
    assert Checkpoint.open(tmp_path / "run/last.safetensors").card == card


@pytest.mark.parametrize(
    ("licences", "expected"),
    [
        (["unspecified"], "unspecified"),
        (["unspecified", "MIT (A)"], "MIT (A)"),
        (["MIT (A), CC0 (B, C)", "CC0 (B, C)", "MIT (A)"], "MIT (A), CC0 (B, C)"),
        (["CC BY-NC", "CC BY"], "CC BY-NC; CC BY"),
        (["MIT", "MIT; CC0"], "MIT; CC0"),
    ],
)
def test_licences_are_merged_without_duplicates(licences, expected):
    assert merge_licences(licences) == expected


def test_start_with_another_backbone_size_is_rejected(dataset_directory, tmp_path):
    network = Checkpoint.open("road-fast").card.network.model_dump()
    network["backbone_hidden"] = [16, *network["backbone_hidden"][1:]]
    model = {"classes": ["crack"], "network": network}
    with pytest.raises(SettingError, match=r"leave model\.network out"):
        Trainer(make_config(dataset_directory, tmp_path, model=model, start_from="road-fast"))
