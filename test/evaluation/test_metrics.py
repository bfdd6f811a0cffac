import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from crack_perception.datasets.annotations import BoxAnnotation
from crack_perception.errors import LabelError
from crack_perception.evaluation.metrics import (
    MEAN_AP_KEY,
    ImageResult,
    compute_average_precision,
    compute_operating_points,
)
from crack_perception.inference.detector import Detections
from crack_perception.models.defect_classes import DefectClass, resolve_defect_class

CLASS_NAMES = ["longitudinal", "pothole", "transverse"]
CLASSES = [resolve_defect_class(name) for name in CLASS_NAMES]
BOX = [10, 10, 50, 50]
IMAGE_COUNT = 30


def make_result(labelled_names, detected_names):
    """Build a result whose boxes all coincide."""
    boxes, detected_boxes = (np.tile(np.float32(BOX), (len(names), 1)) for names in (labelled_names, detected_names))
    detections = Detections(detected_boxes, np.ones(len(detected_names), np.float32), detected_names)
    return ImageResult([BoxAnnotation(name, BOX) for name in labelled_names], boxes, detections)


def make_random_result(rng):
    """Build four boxes, some of them ignored, with two noisy detections of each."""
    top_left = rng.uniform(0, 200, (4, 2))
    boxes = np.hstack([top_left, top_left + rng.uniform(40, 80, (4, 2))]).astype(np.float32)
    names = rng.choice(CLASS_NAMES, 4).tolist()
    detected_boxes = (np.tile(boxes, (2, 1)) + rng.normal(0, 7, (8, 4))).astype(np.float32)
    annotations = list(map(BoxAnnotation, names, boxes, rng.random(4) < 0.15))
    return ImageResult(annotations, boxes, Detections(detected_boxes, rng.random(8).astype(np.float32), names * 2))


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    return [make_random_result(rng) for _ in range(IMAGE_COUNT)]


@pytest.fixture(scope="module")
def pycocotools_evaluation(results):
    def make_entry(image_id, name, box, **fields):
        bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
        return {"image_id": image_id, "category_id": CLASS_NAMES.index(name), "bbox": bbox, **fields}

    ground_truth, detections = [], []
    for image_id, result in enumerate(results):
        for name, box, is_ignored, _ in result.annotations:
            ground_truth.append(make_entry(image_id, name, box, id=len(ground_truth) + 1, area=1, iscrowd=is_ignored))
        predicted = result.detections
        for name, box, score in zip(predicted.labels, predicted.boxes, predicted.scores, strict=True):
            detections.append(make_entry(image_id, name, box, score=score))
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(IMAGE_COUNT)],
        "categories": [{"id": class_id} for class_id in range(len(CLASS_NAMES))],
        "annotations": ground_truth,
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def test_average_precision_matches_pycocotools(results, pycocotools_evaluation):
    precisions = 100 * pycocotools_evaluation.eval["precision"][..., 0, -1]
    table = compute_average_precision(results, CLASSES)
    for class_id, name in enumerate(CLASS_NAMES):
        expected = precisions[0, :, class_id].mean(), precisions[..., class_id].mean()
        assert table[name] == pytest.approx(expected, abs=0.01)
    assert table[MEAN_AP_KEY].ap50 == pytest.approx((table["longitudinal"].ap50 + table["transverse"].ap50) / 2)


@pytest.mark.parametrize("confidence", [0, 0.3, 0.8])
def test_precision_and_recall_match_pycocotools(results, pycocotools_evaluation, confidence):
    true_positive_count = detection_count = positive_count = 0
    for image in pycocotools_evaluation.evalImgs:
        if image and image["aRng"] == pycocotools_evaluation.params.areaRng[0]:
            is_counted = (np.array(image["dtScores"]) >= confidence) & ~image["dtIgnore"][0]
            true_positive_count += (is_counted & (image["dtMatches"][0] > 0)).sum()
            detection_count += is_counted.sum()
            positive_count += (image["gtIgnore"] == 0).sum()
    [point] = compute_operating_points(results, CLASSES, [confidence])
    assert 0 < true_positive_count < detection_count
    assert point[1:] == pytest.approx((true_positive_count / detection_count, true_positive_count / positive_count))


def test_operating_point_without_detections_is_zero():
    [point] = compute_operating_points([make_result(["pothole"], [])], CLASSES, [0.5])
    assert (point.precision, point.recall, point.f1) == (0, 0, 0)


@pytest.mark.parametrize(("detected_names", "expected_ap50"), [(["transverse"], 100), (["pothole"], 0), ([], 0)])
def test_every_crack_class_is_scored_against_the_label_crack(detected_names, expected_ap50):
    table = compute_average_precision([make_result(["crack"], detected_names)], CLASSES)
    assert table[MEAN_AP_KEY].ap50 == pytest.approx(expected_ap50)


@pytest.mark.parametrize(("is_crack", "expected_ap50"), [(True, 50), (False, 100)])
def test_mean_includes_the_classes_that_the_card_defines_as_cracks(is_crack, expected_ap50):
    classes = [*CLASSES, DefectClass(name="joint", geometry="line", is_crack=is_crack)]
    table = compute_average_precision([make_result(["transverse", "joint"], ["transverse"])], classes)
    assert table[MEAN_AP_KEY].ap50 == pytest.approx(expected_ap50)


def test_labels_without_any_model_class_are_rejected():
    with pytest.raises(LabelError, match="manhole"):
        compute_average_precision([make_result(["manhole"], [])], CLASSES)


def test_labelled_class_that_the_model_lacks_is_logged_and_excluded(caplog):
    table = compute_average_precision([make_result(["longitudinal", "manhole"], ["longitudinal"])], CLASSES)
    assert table[MEAN_AP_KEY].ap50 == pytest.approx(100)
    assert "manhole" in caplog.text
