"""Synthetic data, small networks and assertions that the tests share."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
FIXTURES_DIRECTORY = ROOT / "test/fixtures"
COMMAND = [sys.executable, "-m", "crack_perception.cli"]
TINY_NETWORK = {"backbone": "csp", "width": 0.125}


def run_cli(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assert_backend_matches_reference(backend, frame, monkeypatch):
    """Compare `road` on `backend` with the reference, and check that epsilon takes effect without a rebuild."""
    from crack_perception import Detector
    from crack_perception.geometry.boxes import box_iou
    from crack_perception.inference.backends import selection

    detector, reference = Detector(backend=backend), Detector(backend="torch")
    actual, expected = detector(frame, restored=True), reference(frame, restored=True)
    assert box_iou(expected.boxes[:1], actual.boxes).max() > 0.85
    assert actual.scores[0] == pytest.approx(expected.scores[0], abs=0.05)

    monkeypatch.setattr(selection, "build_runner", lambda *_: pytest.fail("changing epsilon rebuilt a graph"))
    detector.epsilon = reference.epsilon = 10_000
    changed = detector(frame, restored=True)
    assert not np.array_equal(changed.scores, actual.scores)
    actual_change = changed.restored.astype(int) - actual.restored
    expected_change = reference(frame, restored=True).restored.astype(int) - expected.restored
    assert np.corrcoef(actual_change.ravel(), expected_change.ravel())[0, 1] > 0.5


def make_pavement(width, height, seed=0):
    grey = np.random.default_rng(seed).normal(150, 12, (height, width)).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.GaussianBlur(grey, (0, 0), 0.7), cv2.COLOR_GRAY2BGR)


def write_dataset(directory, image_count=6, width=160, height=128):
    """Write images/, masks/ and coco.json, with one nearly horizontal or vertical crack per image."""
    (directory / "images").mkdir()
    (directory / "masks").mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "crack"}]}
    for index in range(image_count):
        offset = 30 + 12 * index
        endpoints = ((20, offset), (140, offset + 12)) if index % 2 else ((offset, 14), (offset + 12, 114))
        mask = cv2.line(np.zeros((height, width), np.uint8), *endpoints, 255, 3)
        image = make_pavement(width, height, index)
        image[mask > 0] = 40
        cv2.imwrite(str(directory / "images" / f"{index}.png"), image)
        cv2.imwrite(str(directory / "masks" / f"{index}.png"), mask)
        coco["images"].append({"id": index, "file_name": f"images/{index}.png", "width": width, "height": height})
        coco["annotations"].append(
            {"id": index + 1, "image_id": index, "category_id": 7, "bbox": cv2.boundingRect(mask)}
        )
    (directory / "coco.json").write_text(json.dumps(coco))
    return directory


def make_training_config(dataset_directory, output_directory, **overrides):
    """Return a short training configuration with one dataset of only boxes and one of only masks."""
    images = str(dataset_directory / "images")
    return {
        "out": str(output_directory),
        "model": {"classes": ["crack"], "network": TINY_NETWORK},
        "train": [
            {"images": images, "boxes": str(dataset_directory / "coco.json")},
            {"images": images, "masks": str(dataset_directory / "masks")},
        ],
        "pretrained": False,
        "precision": "fp32",
        "steps": 4,
        "batch_size": 4,
        "augmentation": {"sizes": [[128, 128]]},
        "patches": {"layers": 4, "size": 16, "pretraining_steps": 3},
        "optimiser": {"warmup_steps": 2},
        **overrides,
    }
