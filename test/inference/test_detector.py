import cv2
import numpy as np
import pytest
from support import TINY_NETWORK, make_pavement

from crack_perception import Detector
from crack_perception.errors import ImageError, SettingError
from crack_perception.geometry.boxes import box_iou
from crack_perception.imaging.codecs import decode_image
from crack_perception.imaging.weather import apply_weather
from crack_perception.inference.config import DetectorConfig
from crack_perception.inference.engine import DetectionRequest
from crack_perception.inference.host_engine import HostEngine
from crack_perception.models.checkpoint import Checkpoint, ModelCard
from crack_perception.models.registry import build_network
from crack_perception.simulation.pavement import generate_road


@pytest.mark.parametrize("model", ["road", "road-fast", "surface"])
@pytest.mark.parametrize("weather", ["clear", "rain", "snow"])
def test_bundled_model_detects_synthetic_cracks(model, weather):
    detector = Detector(model)
    width, height = 1280, 840
    road_image, crack_mask = generate_road(width, 8, np.random.default_rng(5))
    recalls = []
    for top in range(0, len(road_image), height):
        detections = detector(apply_weather(road_image[top : top + height], weather, np.random.default_rng(top)))
        is_in_box = np.zeros((height, width), bool)
        for x0, y0, x1, y1 in detections.boxes.astype(int):
            is_in_box[y0:y1, x0:x1] = True
        assert is_in_box.mean() < 0.4
        recalls.append(is_in_box[crack_mask[top : top + height] > 0].mean())
    assert np.mean(recalls) > 0.6


def test_intact_pavement_has_no_detections(road_detector):
    detections = road_detector(make_pavement(1280, 720))
    assert (detections.boxes.shape, detections.scores.shape, detections.labels) == ((0, 4), (0,), [])
    assert detections.mask is detections.restored is None


def test_boxes_are_in_source_pixels(road_detector, cracked_frame):
    small_frame = cv2.resize(cracked_frame, (640, 360))
    large_frame = cv2.resize(small_frame, (2560, 1440), interpolation=cv2.INTER_NEAREST)
    assert box_iou(road_detector(small_frame).boxes * 4, road_detector(large_frame).boxes).max(1).min() > 0.95


def test_reduced_jpeg_gives_results_at_original_size(road_detector, cracked_frame):
    jpeg = cv2.imencode(".jpg", cv2.resize(cracked_frame, (1920, 1080)))[1]
    reduced_frame, size = decode_image(jpeg, "a frame", road_detector.input_size)
    detections = road_detector(reduced_frame, mask=True, size=size)
    expected = road_detector(decode_image(jpeg, "a frame")[0], mask=True)
    assert (reduced_frame.shape, detections.mask.shape) == ((540, 960, 3), (1080, 1920))
    assert box_iou(expected.boxes[:1], detections.boxes).max() > 0.95
    assert detections.scores[0] == pytest.approx(expected.scores[0], abs=0.05)


@pytest.mark.parametrize(
    ("tile", "size", "message"), [(True, (1920, 1080), "full resolution"), (False, (480, 270), "at least the frame")]
)
def test_invalid_size_argument_is_rejected(tile, size, message):
    with pytest.raises(SettingError, match=message):
        Detector("road-fast", backend="torch", tile=tile)(make_pavement(960, 540), size=size)


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (333, 77), (4000, 3)])
def test_outputs_match_any_frame_size(size):
    detections = Detector(backend="torch", confidence=0)(make_pavement(*size), mask=True, restored=True)
    assert detections.mask.shape == detections.restored.shape[:2] == size[::-1]
    assert ((detections.boxes >= 0) & (detections.boxes <= size * 2)).all()


def test_mask_overlaps_ground_truth():
    road_image, crack_mask = generate_road(640, 1, np.random.default_rng(2))
    mask = Detector("surface", backend="torch")(road_image, mask=True).mask
    assert np.count_nonzero(mask & crack_mask) / np.count_nonzero(mask | crack_mask) > 0.5


def test_restoration_improves_psnr_in_snow(road_detector, cracked_frame):
    clear_frame = cv2.resize(cracked_frame, (640, 360))
    snowy_frame = apply_weather(clear_frame, "snow", np.random.default_rng(3))
    restored = road_detector(snowy_frame, restored=True).restored
    assert cv2.PSNR(restored, clear_frame) > cv2.PSNR(snowy_frame, clear_frame) + 2


def test_results_are_not_overwritten_by_the_next_call(road_detector, cracked_frame):
    detections = road_detector(cracked_frame, mask=True)
    boxes, mask = detections.boxes.copy(), detections.mask.copy()
    assert mask.any()
    road_detector(make_pavement(1280, 720), mask=True)
    np.testing.assert_array_equal(detections.mask, mask)
    np.testing.assert_array_equal(detections.boxes, boxes)


def test_non_contiguous_frame_gives_the_same_boxes(road_detector, cracked_frame):
    view = np.ascontiguousarray(cracked_frame[..., ::-1])[..., ::-1]
    np.testing.assert_array_equal(road_detector(view).boxes, road_detector(cracked_frame).boxes)


@pytest.mark.parametrize(
    "frame", [None, "a.jpg", np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_invalid_frame_is_rejected(road_detector, frame):
    with pytest.raises(ImageError, match="BGR array"):
        road_detector(frame)


@pytest.mark.parametrize(("name", "value"), [("confidence", 2), ("epsilon", float("nan"))])
def test_invalid_setting_is_rejected_on_construction_and_assignment(road_detector, name, value):
    with pytest.raises(SettingError, match=name):
        Detector(**{name: value})
    with pytest.raises(SettingError, match=name):
        setattr(road_detector, name, value)


def test_config_and_settings_report_the_values_in_effect():
    detector = Detector.from_config(DetectorConfig("road-fast", 320, epsilon=10, backend="torch", tile=None))
    assert detector.config == DetectorConfig("road-fast", 320, detector.card.confidence, 10, "torch", None)
    detector.confidence = 0.75
    assert detector.settings == {
        "model": "road-fast",
        "data_licence": detector.card.licence,
        "input_size": 320,
        "confidence_threshold": 0.75,
        "epsilon": 10,
        "backend": "torch",
        "tile": "above 1080p",
    }


def test_warning_names_only_classes_of_assumed_geometry(tmp_path, caplog):
    card = ModelCard(classes=["Potholes", "graffiti", {"name": "joint", "geometry": "line"}], network=TINY_NETWORK)
    path = Checkpoint.save(tmp_path / "model.safetensors", card, build_network(card.network, 3)).path
    detector = Detector(path, backend="torch")
    assert detector.classes == ("Potholes", "graffiti", "joint")
    assert detector.defect_classes["Potholes"].geometry == "area"
    assert "['graffiti'] have no known geometry" in caplog.text


def test_engine_returns_one_result_per_image(cracked_frame):
    engine = HostEngine(Checkpoint.open("road-fast"), input_size=640, backend="torch")
    request = DetectionRequest((1280, 720), confidence=0.25, epsilon=50)
    results = engine.detect([cracked_frame, make_pavement(1280, 720), cracked_frame], request)
    assert [bool(detections.labels) for detections in results] == [True, False, True]
