"""The bundled PCDETR model, which has no mask and no restoration network."""

import csv
import os
import subprocess

import cv2
import numpy as np
import pytest
from support import COMMAND, run_cli
from survey_support import write_bag

from crack_perception import Detector
from crack_perception.errors import SettingError
from crack_perception.geometry.boxes import box_iou


@pytest.fixture(scope="module")
def reference_detector(pcdetr_backbones):
    return Detector("pcdetr", backend="torch")


def test_compiled_backend_matches_reference(reference_detector, cracked_frame):
    detector = Detector("pcdetr")
    detections, expected = detector(cracked_frame), reference_detector(cracked_frame)
    assert detector.backend != "torch"
    [ious] = box_iou(expected.boxes[:1], detections.boxes)
    assert ious.max() > 0.85
    assert detections.scores[ious.argmax()] == pytest.approx(expected.scores[0], abs=0.08)


@pytest.mark.parametrize("output", ["mask", "restored"])
def test_requesting_a_missing_output_raises(reference_detector, cracked_frame, output):
    with pytest.raises(SettingError, match=f"{output}=True, but model 'pcdetr' has no"):
        reference_detector(cracked_frame, **{output: True})


def test_tiles_merge_without_a_mask(reference_detector, cracked_frame):
    frame = cv2.resize(cracked_frame, (800, 450))
    untiled, tiled = reference_detector(frame), Detector("pcdetr", backend="torch", tile=True)(frame)
    assert box_iou(untiled.boxes[:1], tiled.boxes).max() > 0.3
    assert len(tiled.boxes) <= len(untiled.boxes) + 2


def test_replay_locates_defects_without_widths(pcdetr_backbones, recorded_messages, tmp_path):
    bag_path = write_bag(tmp_path / "bag", recorded_messages)
    assert run_cli("replay", bag_path, "--model", "pcdetr", "--out", tmp_path / "survey").returncode == 0
    rows = list(csv.DictReader((tmp_path / "survey/cracks.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["width"], row["width_mm"]) for row in rows} == {("not measured", "")}
    assert min(np.hypot(float(row["x_m"]) - 1, float(row["y_m"])) for row in rows) < 0.1


def test_missing_backbones_offline_give_download_instructions(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    command = [*COMMAND, "export", "--format", "cache", "--model", "pcdetr"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "once while online" in result.stderr
    assert "Traceback" not in result.stderr
