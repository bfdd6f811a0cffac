"""The papers' training recipes, and PCDETR's matching and training."""

import torch
from support import ROOT, make_training_config

from crack_perception import Detector
from crack_perception.geometry.boxes import box_iou
from crack_perception.models.network import Prediction
from crack_perception.training.config import TrainingConfig, load_config
from crack_perception.training.data.batch import Batch, pad_targets
from crack_perception.training.losses.assignment import assign_hungarian
from crack_perception.training.trainer import Trainer


def test_auxcoformer_paper_configuration_has_the_published_recipe():
    config = load_config(ROOT / "config/training/paper.yaml")
    recipe, loss = config.optimiser, config.loss
    assert (recipe.name, recipe.learning_rate, recipe.momentum, recipe.weight_decay) == ("sgd", 0.01, 0.937, 0.0005)
    assert (loss.l1, loss.perceptual, loss.contrastive, loss.auxiliary, loss.primary) == (0.8, 0.5, 0.1, 0.1, 1)


def test_pcdetr_paper_configuration_has_the_published_recipe():
    config = load_config(ROOT / "config/training/pcdetr-paper.yaml")
    recipe = config.optimiser
    assert (recipe.name, recipe.learning_rate, recipe.weight_decay) == ("adamw", 1e-4, 1e-4)
    assert (config.batch_size, config.seed, config.model.network.dropout) == (2, 42, 0.1)


def test_hungarian_matching_is_one_to_one_and_globally_optimal():
    target_boxes = torch.tensor([[0.0, 0, 100, 10], [20, 0, 120, 10]])
    # Prediction 1 has the highest IoU with target 0, so greedy matching would be suboptimal.
    predicted_boxes = torch.tensor([[300.0, 300, 310, 310], [8, 0, 108, 10], [-9, 0, 91, 10]])
    prediction, unused = Prediction(predicted_boxes[None], torch.zeros(1, 3, 1)), torch.empty(0)
    batch = Batch(unused, unused, *pad_targets([target_boxes], [torch.zeros(2)]), unused, unused, unused)
    assert assign_hungarian(prediction, batch)[0].nonzero().tolist() == [[0, 2], [1, 1]]


def test_pcdetr_overfits_and_its_checkpoint_excludes_frozen_backbones(dataset_directory, tmp_path, pcdetr_backbones):
    overrides = {
        "model": {"classes": ["crack"], "network": {"architecture": "pcdetr", "dropout": 0}},
        "train": [{"images": dataset_directory / "images", "boxes": dataset_directory / "coco.json"}],
        "augmentation": {"sizes": [[160, 160]], "scale": [0.9, 0.9], "weather": {"clear": 1}},
        "loss": {"box": 3, "classes": 1},
        "optimiser": {"learning_rate": 5e-4, "warmup_steps": 10},
        "pretrained": True,
        "stored_samples": 4,
        "steps": 100,
    }
    trainer = Trainer(TrainingConfig(**make_training_config(dataset_directory, tmp_path, **overrides)))
    trainer.run()
    assert (tmp_path / "last.safetensors").stat().st_size < 20e6
    detector, batch = Detector(tmp_path / "last.safetensors", input_size=160, backend="torch"), trainer.batches[0]
    for image, boxes in zip(batch.degraded, batch.boxes, strict=True):
        [[iou]] = box_iou(detector(image.permute(1, 2, 0).numpy()).boxes, boxes[:1].numpy())
        assert iou > 0.7
