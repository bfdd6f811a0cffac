"""Pairing of a dataset's images with their boxes and masks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crack_perception.arrays import Float32Array, ImageU8
from crack_perception.datasets.annotations import BoxAnnotation, scale_annotations, wrap_parse_errors
from crack_perception.datasets.config import DatasetConfig
from crack_perception.datasets.file_index import FileIndex
from crack_perception.datasets.label_formats import find_yolo_class_names, read_annotation_file, read_voc, read_yolo
from crack_perception.datasets.masks import derive_annotations, read_binary_mask
from crack_perception.errors import LabelError
from crack_perception.files import list_files

_YOLO_METADATA_STEM = re.compile(r"classes|train|val|valid|validation|test|labelmap|default|readme.*", re.IGNORECASE)
_RDD_CLASS_NAMES = {
    "D00": "longitudinal",
    "D01": "longitudinal",
    "D10": "transverse",
    "D11": "transverse",
    "D20": "alligator",
    "Block crack": "alligator",
    "D40": "pothole",
    "Repair": "repair",
}
_RDD_IGNORED_CODES = frozenset({"D01", "D11"})  # construction joints, which resemble cracks
_RDD_DROPPED_CODES = frozenset({"D43", "D44", "D50", "D0w0"})  # worn paint, manhole covers and a typing error


@dataclass(frozen=True)
class AnnotatedImage:
    path: Path
    boxes: tuple[BoxAnnotation, ...] | None  # None if the dataset has no box labels; empty for a crack-free image
    mask_path: Path | None

    def scale_boxes(self, height: int, width: int) -> Float32Array:
        """Return the boxes (N, 4) in the pixels of the image, which has this size."""
        return scale_annotations(self.boxes or (), height, width, str(self.path))

    def read_mask(self, height: int, width: int) -> ImageU8 | None:
        """Read the mask, if there is one, and check that it has the image's size."""
        if self.mask_path is None:
            return None
        mask = read_binary_mask(self.mask_path)
        if mask.shape != (height, width):
            raise LabelError(f"{self.mask_path} is {mask.shape[1]}x{mask.shape[0]}, but its image is {width}x{height}")
        return mask


def read_dataset(config: DatasetConfig, class_names: Sequence[str]) -> list[AnnotatedImage]:
    """Pair each image with its labels. `class_names` are the model's, and the default for YOLO class ids."""
    _check_paths(config)
    images = FileIndex(path for path in list_files(config.images) if config.masks not in path.parents)
    if not images.paths:
        raise LabelError(f"{config.images} contains no images")
    boxes_by_image = _read_boxes(config.boxes, images, class_names) if config.boxes else None
    masks = FileIndex(list_files(config.masks)) if config.masks else None
    annotated_images = []
    for path in images.paths if boxes_by_image is None else sorted(boxes_by_image):
        boxes = None if boxes_by_image is None else tuple(_translate_rdd_codes(boxes_by_image[path], class_names))
        mask_path = masks.claim_file(path, f"{config.masks} has no mask for") if masks else None
        annotated_images.append(AnnotatedImage(path, boxes, mask_path))
    return annotated_images


def _check_paths(config: DatasetConfig) -> None:
    for path in (config.images, config.boxes, config.masks):
        if path is not None and not path.exists():
            raise LabelError(f"{path} does not exist")
    if config.masks and config.masks.samefile(config.images):
        raise LabelError(f"`images` and `masks` must be different directories, got {config.images} for both")


def _translate_rdd_codes(boxes: Iterable[BoxAnnotation], class_names: Sequence[str]) -> Iterator[BoxAnnotation]:
    """Replace RDD2022's codes with class names, except for the codes that are in `class_names`."""
    for box in boxes:
        name = box.class_name
        if name in _RDD_CLASS_NAMES and name not in class_names:
            is_ignored = box.is_ignored or name in _RDD_IGNORED_CODES
            yield box._replace(class_name=_RDD_CLASS_NAMES[name], is_ignored=is_ignored)
        elif name not in _RDD_DROPPED_CODES or name in class_names:
            yield box


def _read_boxes(source: Path, images: FileIndex, class_names: Sequence[str]) -> dict[Path, list[BoxAnnotation]]:
    """Detect the label format of `source`, and read the boxes by image path."""
    with wrap_parse_errors(source):
        if source.is_file():
            return read_annotation_file(source, images.claim_file)
        voc_paths, yolo_paths = list_files(source, frozenset({".xml"})), _list_yolo_files(source, images)
        if not voc_paths and not yolo_paths:
            return _derive_boxes_from_masks(source, images)
        is_voc = len(voc_paths) >= len(yolo_paths)  # files of the rarer type are not labels
        if not is_voc:
            class_names = find_yolo_class_names(source) or class_names
    boxes: dict[Path, list[BoxAnnotation]] = {path: [] for path in images.paths}  # without a file: crack-free
    for path in voc_paths if is_voc else yolo_paths:
        with wrap_parse_errors(path):
            if path.name == "annotations.xml" and not images.find_file(path):
                raise LabelError("this is a CVAT export; pass the file itself, not its directory")
            boxes[images.claim_file(path)] = list(read_voc(path) if is_voc else read_yolo(path, class_names))
    return boxes


def _list_yolo_files(directory: Path, images: FileIndex) -> list[Path]:
    paths = list_files(directory, frozenset({".txt"}))
    return [path for path in paths if not _YOLO_METADATA_STEM.fullmatch(path.stem) or images.find_file(path)]


def _derive_boxes_from_masks(directory: Path, images: FileIndex) -> dict[Path, list[BoxAnnotation]]:
    masks = FileIndex(list_files(directory))
    if not masks.paths or {path.resolve() for path in masks.paths} & {path.resolve() for path in images.paths}:
        raise LabelError(
            "the directory contains no VOC (.xml) labels, YOLO (.txt) labels or masks; "
            "for COCO labels, pass the file itself"
        )
    return {
        path: derive_annotations(read_binary_mask(masks.claim_file(path, "there is no mask for")))
        for path in images.paths
    }
