import json
import shutil

import cv2
import numpy as np
import pytest

from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import read_dataset
from crack_perception.datasets.masks import derive_annotations
from crack_perception.errors import LabelError


def read_images(images, classes=("crack",), **labels):
    return read_dataset(DatasetConfig(images=images, **labels), classes)


def summarize_boxes(images):
    return [
        ([box.class_name for box in image.boxes], image.scale_boxes(128, 160).round(2).tolist()) for image in images
    ]


@pytest.fixture
def coco_images(dataset_directory):
    return read_images(dataset_directory / "images", boxes=dataset_directory / "coco.json")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_coco_yolo_and_voc_give_the_same_boxes(dataset_directory, coco_images, tmp_path, encoding, newline):
    def write_file(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding, newline=newline)

    write_file("coco.json", (dataset_directory / "coco.json").read_text())
    write_file("yolo/classes.txt", "other\ncrack\n")
    for image in coco_images:
        x0, y0, x1, y1 = image.boxes[0].box_xyxy
        write_file(
            f"yolo/{image.path.stem}.txt",
            f"1 {(x0 + x1) / 320} {(y0 + y1) / 256} {(x1 - x0) / 160} {(y1 - y0) / 128}\n\n",
        )
        box = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        write_file(
            f"voc/{image.path.stem}.xml",
            f"<annotation>\n<object><name>crack</name><bndbox>{box}</bndbox></object></annotation>",
        )
    assert summarize_boxes(coco_images)[0] == (["crack"], [[28, 12, 45, 117]])
    for name in ("coco.json", "yolo", "voc"):
        assert summarize_boxes(read_images(dataset_directory / "images", boxes=tmp_path / name)) == summarize_boxes(
            coco_images
        )


def test_image_without_a_yolo_file_is_crack_free(dataset_directory, tmp_path):
    (tmp_path / "0.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert [len(image.boxes) for image in read_images(dataset_directory / "images", boxes=tmp_path)] == [
        1,
        0,
        0,
        0,
        0,
        0,
    ]


def test_repeated_stems_are_resolved_by_directory(dataset_directory, tmp_path):
    coco = json.loads((dataset_directory / "coco.json").read_text())
    for image in coco["images"]:
        (tmp_path / f"site{image['id']}").mkdir()
        shutil.copy(dataset_directory / image["file_name"], tmp_path / f"site{image['id']}" / "a.png")
        image["file_name"] = f"C:\\work\\site{image['id']}\\a.png"
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    assert summarize_boxes(read_images(tmp_path, boxes=tmp_path / "coco.json")) == summarize_boxes(
        read_images(dataset_directory / "images", boxes=dataset_directory / "coco.json")
    )


@pytest.mark.parametrize(
    "encode_mask",
    [
        lambda mask: mask // 255,
        lambda mask: mask // 255 * np.uint8([1, 2] * 80),
        lambda mask: mask.astype(np.uint16) // 255,
        lambda mask: np.dstack([mask * 0, mask * 0, mask // 2]),
    ],
)
def test_masks_may_mark_cracks_with_any_value(dataset_directory, tmp_path, encode_mask):
    for path in (dataset_directory / "masks").iterdir():
        cv2.imwrite(str(tmp_path / path.name), encode_mask(cv2.imread(str(path), 0)))
    image = read_images(dataset_directory / "images", masks=tmp_path)[0]
    assert image.boxes is None
    np.testing.assert_array_equal(image.read_mask(128, 160), cv2.imread(str(dataset_directory / "masks/0.png"), 0))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("0.txt", "3 0.5 0.5 0.1 0.1", r"0\.txt: line 1: class 3"),
        ("0.txt", "0 50 50 10 10", "normalised coordinates"),
        ("0.txt", "0 0,5 0,5 0,1 0,1", r"0\.txt"),
        ("0.txt", "0 0.5 0.5 -0.1 0.1", "x0 <= x1"),
        ("unknown.txt", "", "no image matches"),
        ("0.xml", "<annotation><object>", r"0\.xml"),
        ("notes.md", "", "no VOC"),
    ],
)
def test_invalid_label_file_is_reported(dataset_directory, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(LabelError, match=message):
        read_images(dataset_directory / "images", boxes=tmp_path)


def test_missing_mask_is_rejected(dataset_directory, tmp_path):
    with pytest.raises(LabelError, match=r"no mask for .*0\.png"):
        read_images(dataset_directory / "images", masks=tmp_path)


def test_two_label_files_for_one_image_are_rejected(dataset_directory, tmp_path):
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "0.txt").write_text("0 0.5 0.5 0.1 0.1")
    with pytest.raises(LabelError, match="both match"):
        read_images(dataset_directory / "images", boxes=tmp_path)


def test_boxes_scale_with_a_resized_image_and_reject_a_rotated_one(coco_images):
    np.testing.assert_allclose(coco_images[0].scale_boxes(64, 80), coco_images[0].scale_boxes(128, 160) / 2)
    with pytest.raises(LabelError, match="rotated"):
        coco_images[0].scale_boxes(160, 128)


def test_rdd2022_layout_and_codes_are_read(dataset_directory, tmp_path):
    (tmp_path / "annotations/xmls").mkdir(parents=True)
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30.5</xmax><ymax>40</ymax></bndbox>"
    objects = "".join(f"<object><name>{code}</name>{box}</object>" for code in ("D10", "D44", "Block crack", "D01"))
    (tmp_path / "annotations/xmls/0.xml").write_text(f"<annotation>{objects}</annotation>")

    def read_labels(*classes):
        boxes = read_images(dataset_directory / "images", classes, boxes=tmp_path / "annotations")[0].boxes
        return [(box.class_name, box.is_ignored) for box in boxes]

    assert read_labels("transverse") == [("transverse", False), ("alligator", False), ("longitudinal", True)]
    assert read_labels("D10", "D44")[:2] == [("D10", False), ("D44", False)]


def test_boxes_are_derived_from_a_directory_of_masks(dataset_directory, coco_images):
    assert summarize_boxes(
        read_images(dataset_directory / "images", boxes=dataset_directory / "masks", masks=dataset_directory / "masks")
    ) == summarize_boxes(coco_images)
    with pytest.raises(LabelError, match="no VOC"):
        read_images(dataset_directory / "images", boxes=dataset_directory)


def test_nearby_mask_components_are_merged_and_a_short_one_is_ignored():
    mask = np.zeros((100, 200), np.uint8)
    mask[10, 10:60] = mask[12, 65:120] = mask[80, 10:25] = 255
    boxes = [(box.box_xyxy, box.is_ignored) for box in derive_annotations(mask)]
    assert boxes == [([10, 10, 120, 13], False), ([10, 80, 25, 81], True)]
