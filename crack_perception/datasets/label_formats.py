"""Readers for the COCO, VOC, YOLO, CVAT and Label Studio label formats."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

from ruamel.yaml import YAML

from crack_perception.datasets.annotations import (
    NORMALIZED_SIZE,
    BoxAnnotation,
    check_axis_aligned,
    compute_bounding_box,
    make_annotation,
)
from crack_perception.errors import LabelError

_log = logging.getLogger(__name__)
_Key = TypeVar("_Key")
_SIZE_KEYS = "width", "height"
_YOLO_CLASS_FILENAMES = "classes.txt", "obj.names", "_darknet.labels"
_MAX_NORMALIZED_COORDINATE = 1.01  # allows for rounding


def read_annotation_file(path: Path, get_key: Callable[[str], _Key]) -> dict[_Key, list[BoxAnnotation]]:
    """Read a COCO, CVAT or Label Studio file. `get_key` maps each image's name to its key in the result."""
    if path.suffix.lower() == ".xml":
        return _read_cvat(path, get_key)
    content = json.loads(path.read_bytes())
    if isinstance(content, list):
        return _read_label_studio(content, get_key)
    return read_coco(content, lambda image: get_key(image["file_name"]))


def read_coco(coco: dict[str, Any], get_key: Callable[[dict[str, Any]], _Key]) -> dict[_Key, list[BoxAnnotation]]:
    """Read parsed COCO JSON. `get_key` maps each entry of `images` to its key in the result."""
    class_names = {category["id"]: category["name"] for category in coco["categories"]}
    keys = {image["id"]: get_key(image) for image in coco["images"]}
    sizes = {image["id"]: [float(image.get(key) or 0) for key in _SIZE_KEYS] for image in coco["images"]}
    boxes: dict[_Key, list[BoxAnnotation]] = {key: [] for key in keys.values()}
    for annotation in coco["annotations"]:
        try:
            image_id, class_name = annotation["image_id"], class_names[annotation["category_id"]]
            x, y, width, height = map(float, annotation["bbox"])
            check_axis_aligned((annotation.get("attributes") or {}).get("rotation"))
            is_ignored = bool(int(annotation.get("iscrowd", 0)))
            box_xyxy = x, y, x + width, y + height
            boxes[keys[image_id]].append(make_annotation(class_name, box_xyxy, is_ignored, sizes[image_id]))
        except KeyError as error:
            reason = f"{error} is a missing key, or an unknown image or category id"
            raise LabelError(f"annotation {annotation.get('id')}: {reason}") from error
        except (LabelError, ValueError, TypeError, AttributeError) as error:
            raise LabelError(f"annotation {annotation.get('id')}: {error}") from error
    return boxes


def read_voc(path: Path) -> Iterator[BoxAnnotation]:
    """Read one image's Pascal VOC file."""
    tree = ElementTree.parse(path)
    image_size = [float(tree.findtext(f"size/{key}") or 0) for key in _SIZE_KEYS]
    for element in tree.iter("object"):
        box_xyxy = [float(element.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")]
        is_difficult = element.findtext("difficult", "").strip() == "1"
        yield make_annotation(element.findtext("name", ""), box_xyxy, is_difficult, image_size)


def read_yolo(path: Path, class_names: Sequence[str]) -> Iterator[BoxAnnotation]:
    """Read one image's YOLO file, with a cxcywh box or a polygon on each line."""
    for line_number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        class_id, *values = map(float, line.split())
        if class_id not in range(len(class_names)):
            raise LabelError(f"line {line_number}: class {class_id:g} is not an index into {list(class_names)}")
        if len(values) < 4 or len(values) % 2 or max(values) > _MAX_NORMALIZED_COORDINATE:
            raise LabelError(
                f"line {line_number}: expected a class id, then a box or polygon in normalised coordinates, "
                f"got '{line.strip()}'"
            )
        if len(values) == 4:
            x, y, width, height = values
            box_xyxy = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            box_xyxy = compute_bounding_box(values)
        yield make_annotation(class_names[int(class_id)], box_xyxy, image_size=NORMALIZED_SIZE)


def find_yolo_class_names(label_directory: Path) -> list[str] | None:
    """Read the class list in `label_directory` or in one of its two nearest parents. Warn if there is none."""
    for directory in (label_directory, *label_directory.resolve().parents[:2]):
        for filename in _YOLO_CLASS_FILENAMES:
            if (directory / filename).is_file():
                return [line.strip() for line in (directory / filename).read_text("utf-8-sig").strip().splitlines()]
        if (directory / "data.yaml").is_file():
            names = YAML(typ="safe").load(directory / "data.yaml")["names"]  # a list, or a mapping from class ids
            return [str(names[class_id]) for class_id in range(len(names))]
    _log.warning("%s has no classes.txt or data.yaml, so its class ids index the model's classes", label_directory)
    return None


def _read_cvat(path: Path, get_key: Callable[[str], _Key]) -> dict[_Key, list[BoxAnnotation]]:
    images = ElementTree.parse(path).findall("image")
    if not images:
        raise LabelError("the file is not in the format 'CVAT for images'; for VOC files, pass their directory")
    return {get_key(image.attrib["name"]): list(_read_cvat_shapes(image)) for image in images}


def _read_cvat_shapes(image: ElementTree.Element) -> Iterator[BoxAnnotation]:
    image_size = [float(image.attrib[key]) for key in _SIZE_KEYS]
    for shape in image:
        check_axis_aligned(shape.get("rotation"))
        if shape.tag == "box":
            box_xyxy = [float(shape.attrib[key]) for key in ("xtl", "ytl", "xbr", "ybr")]
        elif shape.tag in ("polygon", "polyline"):
            box_xyxy = compute_bounding_box([float(value) for value in re.split("[,;]", shape.attrib["points"])])
        elif shape.tag == "tag":
            continue
        else:
            raise LabelError(f"{image.attrib['name']} has the unsupported shape '{shape.tag}'; export it as COCO")
        yield make_annotation(shape.attrib["label"], box_xyxy, image_size=image_size)


def _read_label_studio(tasks: list[dict[str, Any]], get_key: Callable[[str], _Key]) -> dict[_Key, list[BoxAnnotation]]:
    """Read each task's last submitted annotation. A task without one is skipped, because it may contain cracks."""
    boxes = {}
    for task in tasks:
        if submitted := [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]:
            fields = task["data"]  # the project defines the field names
            image_name = next(iter(fields.values())) if len(fields) == 1 else fields["image"]
            boxes[get_key(image_name)] = list(_read_label_studio_regions(submitted[-1]["result"]))
    return boxes


def _read_label_studio_regions(regions: list[dict[str, Any]]) -> Iterator[BoxAnnotation]:
    for region in regions:
        region_type, value = region["type"], region.get("value", {})
        check_axis_aligned(value.get("rotation"))
        if region_type == "rectanglelabels":
            box_percent = [value["x"], value["y"], value["x"] + value["width"], value["y"] + value["height"]]
        elif region_type == "polygonlabels":
            box_percent = compute_bounding_box([coordinate for point in value["points"] for coordinate in point])
        elif "original_width" in region:
            raise LabelError(f"a region has the unsupported type '{region_type}'; export the project as COCO")
        else:
            continue  # an image-level result
        box_xyxy = [coordinate / 100 for coordinate in box_percent]
        yield make_annotation(value[region_type][0], box_xyxy, image_size=NORMALIZED_SIZE)
