"""One dataset in each labelling tool's export layout: an image with a crack, and one without."""

import json
import unicodedata
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from support import make_pavement

from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.dataset import read_dataset
from crack_perception.errors import LabelError

CRACKED, CRACK_FREE = "pont é", "plain"
YOLO, YOLO_POLYGON = "1 0.25 0.5 0.3 0.2\n", "1 0.1 0.4 0.2 0.6 0.4 0.5\n"
VOC = """<annotation><size><width>200</width><height>100</height><depth></depth></size><object><name>crack</name>
<occluded>0</occluded><bndbox><xmin>20.0</xmin><ymin>40</ymin><xmax>80</xmax><ymax>60</ymax></bndbox>
<attributes><attribute><name>rotation</name><value>0.0</value></attribute></attributes></object></annotation>"""
RECTANGLE = {"x": 10, "y": 40, "width": 30, "height": 20, "rotation": 0, "rectanglelabels": ["crack"]}


def make_coco(pattern, escape=str, **fields):
    images = [
        {"id": image_id, "file_name": pattern.format(escape(name)), "width": 200, "height": 100}
        for image_id, name in enumerate([CRACKED, CRACK_FREE])
    ]
    box = {"id": 0, "image_id": 0, "category_id": 1, "bbox": [20, 40, 60, 20], "segmentation": [], **fields}
    categories = [{"id": 0, "name": "cracks", "supercategory": "none"}, {"id": 1, "name": "crack"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [box]}, indent=1, ensure_ascii=False)


def make_cvat(shape):
    return f"""<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version><meta/>
<image id="0" name="{CRACKED}.jpg" width="200" height="100">{shape}<tag label="wet"/></image>
<image id="1" name="{CRACK_FREE}.jpg" width="200" height="100"></image></annotations>"""


def make_label_studio(region_type, value, url_prefix="/data/upload/1/0a1b2c3d-", key="image"):
    def make_task(name, *annotations):
        return {"data": {key: f"{url_prefix}{quote(name)}.jpg"}, "annotations": annotations}

    region = {"type": region_type, "original_width": 200, "original_height": 100, "value": value}
    cancelled = {"result": [], "was_cancelled": True}
    return json.dumps(
        [
            make_task(CRACKED, {"result": [region]}, cancelled),
            make_task(CRACK_FREE, {"result": []}),
            make_task("unlabelled"),
        ]
    )


# The pattern of the images' paths, the value of `boxes`, and the other files.
EXPORTS = {
    "CVAT COCO": ("images/default/{}.jpg", "a.json", {"a.json": make_coco("{}.jpg", attributes={"rotation": 0.0})}),
    "CVAT YOLO": (
        "obj_train_data/{}.jpg",
        ".",
        {"obj.names": "other\ncrack\n", "train.txt": "data/a.jpg", f"obj_train_data/{CRACKED}.txt": YOLO},
    ),
    "CVAT Ultralytics": (
        "images/train/{}.jpg",
        "labels/train",
        {"data.yaml": "names:\n  0: other\n  1: crack\n", f"labels/train/{CRACKED}.txt": YOLO},
    ),
    "CVAT VOC": (
        "JPEGImages/{}.jpg",
        ".",
        {"labelmap.txt": "crack:::", "ImageSets/Main/default.txt": "a", f"Annotations/{CRACKED}.xml": VOC},
    ),
    "CVAT box": (
        "images/{}.jpg",
        "a.xml",
        {"a.xml": make_cvat('<box label="crack" xtl="20" ytl="40" xbr="80" ybr="60"/>')},
    ),
    "CVAT line": (
        "images/{}.jpg",
        "a.xml",
        {"a.xml": make_cvat('<polyline label="crack" points="20,60;50,40;80,45"/>')},
    ),
    "Label Studio COCO": ("images/0a1b2c3d-{}.jpg", "a.json", {"a.json": make_coco("images\\0a1b2c3d-{}.jpg", quote)}),
    "Label Studio YOLO": (
        "images/{}.jpg",
        "labels",
        {
            "classes.txt": "other\ncrack\n",
            f"labels/0a1b2c3d-{CRACKED}.txt": YOLO,
            f"labels/0a1b2c3e-{CRACK_FREE}.txt": "",
        },
    ),
    "Label Studio box": ("{}.jpg", "a.json", {"a.json": make_label_studio("rectanglelabels", RECTANGLE)}),
    "Label Studio local": (
        "set/{}.jpg",
        "a.json",
        {"a.json": make_label_studio("rectanglelabels", RECTANGLE, "/data/local-files/?d=set%5C", "img")},
    ),
    "Label Studio polygon": (
        "{}.jpg",
        "a.json",
        {"a.json": make_label_studio("polygonlabels", {"points": [[10, 40], [40, 60]], "polygonlabels": ["crack"]})},
    ),
    "Roboflow COCO": (
        "train/{}_jpg.rf.5f.jpg",
        "train/_a.coco.json",
        {"train/_a.coco.json": make_coco("{}_jpg.rf.5f.jpg")},
    ),
    "Roboflow polygons": (
        "train/images/{}_jpg.rf.5f.jpg",
        ".",
        {
            "data.yaml": "nc: 2\nnames: ['other', 'crack']\n",
            "README.roboflow.txt": "Cracks - v1",
            f"train/labels/{CRACKED}_jpg.rf.5f.txt": YOLO_POLYGON,
        },
    ),
    "Roboflow Darknet": (
        "train/{}.jpg",
        "train",
        {"train/_darknet.labels": "other\ncrack", f"train/{CRACKED}.txt": YOLO},
    ),
}


def write_and_read(directory, pattern, boxes, files, encoding="utf-8", newline="\n", unicode_form="NFC"):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding, newline=newline)
    for name in (CRACKED, CRACK_FREE):
        path = directory / unicodedata.normalize(unicode_form, pattern.format(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), make_pavement(200, 100))
    return read_dataset(DatasetConfig(images=directory, boxes=directory / boxes), ["crack"])


@pytest.mark.parametrize("text_options", [(), ("utf-8-sig", "\r\n", "NFD")])
@pytest.mark.parametrize("tool", EXPORTS)
def test_each_export_gives_the_same_boxes(tmp_path, tool, text_options):
    crack_free, cracked = write_and_read(tmp_path, *EXPORTS[tool], *text_options)
    assert (crack_free.boxes, [box.class_name for box in cracked.boxes]) == ((), ["crack"])
    np.testing.assert_allclose(cracked.scale_boxes(100, 200), [[20, 40, 80, 60]], atol=1e-3)


@pytest.mark.parametrize(
    ("boxes", "name", "text", "message"),
    [
        ("a.json", "a.json", make_coco("{}.jpg", attributes={"rotation": 30}), "rotated"),
        ("a.json", "a.json", make_label_studio("rectanglelabels", RECTANGLE | {"rotation": 180}), "rotated"),
        ("a.json", "a.json", make_label_studio("brushlabels", {}), "as COCO"),
        ("a.json", "a.json", "7", r"a\.json"),
        ("a.xml", "a.xml", make_cvat('<mask label="crack"/>'), "as COCO"),
        ("a.xml", "a.xml", VOC, "pass their directory"),
        (".", "annotations.xml", make_cvat(""), "pass the file itself"),
    ],
)
def test_unsupported_annotation_is_reported(tmp_path, boxes, name, text, message):
    with pytest.raises(LabelError, match=message):
        write_and_read(tmp_path, "{}.jpg", boxes, {name: text})
