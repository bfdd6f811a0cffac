"""Train the Ultralytics baseline, YOLO11n, with its own trainer on the datasets of a training configuration."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from PIL import Image
from ruamel.yaml import YAML
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from ultralytics import YOLO
from ultralytics.data import YOLODataset
from ultralytics.models.yolo.detect import DetectionTrainer

from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import read_dataset
from crack_perception.imaging.weather import Weather, apply_weather
from crack_perception.models.auxcoformer.backbone import build_backbone
from crack_perception.models.auxcoformer.config import AuxcoformerConfig
from crack_perception.models.network import normalize_pixels
from crack_perception.training.config import AugmentationConfig, TrainingConfig, load_config
from crack_perception.training.cpu_kernels import select_precision
from crack_perception.training.data.samples import BatchDataset
from crack_perception.training.losses.distillation import standardize_channels

STAGE_OUTPUT_LAYERS = 2, 4, 6, 10  # of YOLO11's backbone, at strides 4 to 32
DISTILLATION_SIZE = 224, 224
DISTILLATION_BATCH_SIZE = 8


def write_split(datasets: Sequence[DatasetConfig], class_names: Sequence[str], directory: Path) -> None:
    """Write the datasets that have boxes in YOLO's layout, with links to the images."""
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    images = [image for dataset in datasets if dataset.boxes for image in read_dataset(dataset, class_names)]
    for index, image in enumerate(images):
        link = directory / f"images/{index}{image.path.suffix}"
        if not link.exists():
            link.symlink_to(image.path.resolve())
        width, height = Image.open(image.path).size
        normalized_boxes = image.scale_boxes(height, width) / (width, height, width, height)
        lines = [
            f"{class_names.index(box.class_name)} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"
            for box, (x0, y0, x1, y1) in zip(image.boxes or (), normalized_boxes, strict=True)
            if not box.is_ignored
        ]
        (directory / f"labels/{index}.txt").write_text("".join(lines))


def write_dataset(config: TrainingConfig, directory: Path) -> Path:
    """Write the training sets and the first validation set, and return the path of their data.yaml."""
    class_names = config.model.class_names
    write_split(config.train, class_names, directory / "train")
    write_split(config.val[:1], class_names, directory / "val")
    YAML().dump({"train": "train/images", "val": "val/images", "names": list(class_names)}, directory / "data.yaml")
    return directory / "data.yaml"


def extract_yolo_features(backbone: nn.Sequential, bgr_pixels: Tensor) -> list[Tensor]:
    outputs = [bgr_pixels.flip(1) / 255]
    for layer in backbone:
        outputs.append(layer(outputs[-1]))
    return [outputs[index + 1] for index in STAGE_OUTPUT_LAYERS]


def distil_imagenet_backbone(yolo: Any, config: TrainingConfig, step_count: int) -> None:
    """Train YOLO's backbone to predict the features of Auxcoformer's ImageNet backbone, in place of COCO weights."""
    teacher, channel_counts = build_backbone(AuxcoformerConfig(), pretrained=True)
    student = yolo.model.model[: STAGE_OUTPUT_LAYERS[-1] + 1]
    adapters = nn.ModuleList(nn.LazyConv2d(count, 1) for count in channel_counts)
    for network in (teacher.eval().requires_grad_(False), student.train()):
        network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW([*student.parameters(), *adapters.parameters()])
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, step_count, pct_start=0.1)
    batches = BatchDataset(config)
    for step in range(step_count):
        pixels = batches[step].degraded.float()
        with torch.autocast("cpu", enabled=select_precision(config.precision, on_gpu=False) == "bf16"):
            student_maps, teacher_maps = extract_yolo_features(student, pixels), teacher(normalize_pixels(pixels))
            losses = [
                functional.mse_loss(adapter(student_map).float(), standardize_channels(teacher_map))
                for adapter, student_map, teacher_map in zip(adapters, student_maps, teacher_maps, strict=True)
            ]
        torch.autograd.backward(losses)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        if step % 100 == 0:
            print(f"Step {step}: unexplained variance", *(f"{loss.item():.2f}" for loss in losses), flush=True)


def write_initial_weights(
    path: Path, config: TrainingConfig, weather_weights: dict[Weather, float], step_count: int
) -> None:
    yolo = YOLO("yolo11n.yaml")
    augmentation = AugmentationConfig(sizes=(DISTILLATION_SIZE,), weather=weather_weights)
    overrides = {"augmentation": augmentation, "batch_size": DISTILLATION_BATCH_SIZE}
    distil_imagenet_backbone(yolo, config.model_copy(update=overrides), step_count)
    yolo.model.to(memory_format=torch.contiguous_format)
    yolo.save(path)


def collate_with_weather(weather_weights: dict[Weather, float], samples: list[dict[str, Any]]) -> Any:
    batch, rng = YOLODataset.collate_fn(samples), np.random.default_rng(random.getrandbits(64))
    for image in batch["img"].permute(0, 2, 3, 1).numpy():
        [weather] = random.choices(list(weather_weights), list(weather_weights.values()))
        image[:] = apply_weather(np.ascontiguousarray(image), weather, rng)
    return batch


def enable_fast_kernels(use_bfloat16: bool, trainer: Any) -> None:
    """Run the baseline in bfloat16 and channels-last layout, as this package's trainer does."""
    model = trainer.model.to(memory_format=torch.channels_last)
    predict = model.predict

    def predict_with_autocast(images: Tensor) -> Any:
        with torch.autocast(images.device.type, torch.bfloat16, use_bfloat16):
            return tree_map_only(Tensor, Tensor.float, predict(images.contiguous(memory_format=torch.channels_last)))

    model.predict = predict_with_autocast


def main(
    config_file: Annotated[Path, typer.Argument(help="Supplies the datasets, classes, weather and workers.")],
    out: Annotated[Path, typer.Argument(help="The output directory. A run in it is resumed.")],
    weather: Annotated[bool, typer.Option(help="Apply synthetic weather to the training images.")] = False,
    epochs: int = 22,
    size: int = 384,
    batch: int = 16,
    distillation_steps: int = 1500,
) -> None:
    config, out = load_config(config_file), out.resolve()
    weather_weights: dict[Weather, float] = config.augmentation.weather if weather else {"clear": 1.0}
    data_path = write_dataset(config, out)
    initial_path, last_path = out / "start.pt", out / "run/weights/last.pt"
    if not initial_path.exists():
        write_initial_weights(initial_path, config, weather_weights, distillation_steps)

    class WeatherTrainer(DetectionTrainer):
        def build_dataset(self, *arguments: Any, **options: Any) -> Any:
            dataset = super().build_dataset(*arguments, **options)
            dataset.collate_fn = partial(collate_with_weather, weather_weights)  # runs in the loader's workers
            return dataset

    yolo = YOLO(last_path if last_path.exists() else initial_path)
    use_bfloat16 = select_precision(config.precision, torch.cuda.is_available()) == "bf16"
    yolo.add_callback("on_train_start", partial(enable_fast_kernels, use_bfloat16))
    yolo.train(
        trainer=WeatherTrainer,
        data=data_path,
        project=out,
        name="run",
        exist_ok=True,
        resume=last_path.exists(),
        epochs=epochs,
        imgsz=size,
        batch=batch,
        workers=config.workers,
        cache="ram",
        amp=False,
        deterministic=False,
        val=False,
        plots=False,
        # The defaults suit hundreds of epochs. A short run needs an update for every batch, and a short warm-up.
        nbs=batch,
        warmup_epochs=1,
        close_mosaic=epochs // 3,
    )


if __name__ == "__main__":
    typer.run(main)
