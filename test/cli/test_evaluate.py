import re

import cv2
import numpy as np
import pytest
from support import make_pavement, run_cli
from typer.testing import CliRunner

from crack_perception.cli.__main__ import app
from crack_perception.inference.host_engine import HostEngine
from crack_perception.simulation.pavement import generate_road


def test_evaluate_prints_each_weather_and_the_best_confidence(tmp_path):
    for seed in range(4):
        image, mask = generate_road(1280, 1, np.random.default_rng(seed))
        x, y, width, height = np.divide(cv2.boundingRect(mask), mask.shape[::-1] * 2)
        cv2.imwrite(str(tmp_path / f"{seed}.png"), image)
        (tmp_path / f"{seed}.txt").write_text(f"0 {x + width / 2} {y + height / 2} {width} {height}")
    output = run_cli("evaluate", tmp_path, tmp_path, "--model", "surface", "--backend", "torch").stdout
    ap50_by_weather = {weather: float(ap50) for weather, ap50 in re.findall(r"(\w+) +crack +([\d.]+) +[\d.]+", output)}
    assert list(ap50_by_weather) == ["clear", "rain", "snow", "fog"]
    assert ap50_by_weather["clear"] > 50
    default_f1, best_f1 = map(float, re.findall(r"confidence, .* F1 ([\d.]+)", output))
    assert 0 < default_f1 <= best_f1


@pytest.mark.parametrize(
    ("size", "options", "expects_tiling"),
    [((1920, 1080), [], False), ((2560, 1440), [], True), ((2560, 1440), ["--no-tile"], False)],
)
def test_evaluate_tiles_above_1080p_by_default(tmp_path, monkeypatch, size, options, expects_tiling):
    cv2.imwrite(str(tmp_path / "0.jpg"), make_pavement(*size))
    (tmp_path / "0.txt").write_text("0 0.5 0.5 0.1 0.1")
    requests, detect = [], HostEngine.detect

    def record_request(engine, images, request):
        requests.append(request)
        return detect(engine, images, request)

    monkeypatch.setattr(HostEngine, "detect", record_request)
    arguments = [str(tmp_path), str(tmp_path), "--model", "road-fast", "--backend", "torch", "--weather", "clear"]
    assert CliRunner().invoke(app, ["evaluate", *arguments, *options]).exit_code == 0
    assert [request.tiled for request in requests] == [expects_tiling]
