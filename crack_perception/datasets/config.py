"""The paths and sampling options of one dataset."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, PositiveFloat, model_validator

from crack_perception.settings import Settings

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class DatasetConfig(Settings):
    """One entry of `train` or `val` in a training configuration."""

    images: UserPath
    boxes: UserPath | None = None  # an annotation file, or a directory of YOLO files, VOC files or masks
    masks: UserPath | None = None
    weight: PositiveFloat = 1.0  # the sampling weight of each image
    upright: bool = False  # from a forward-facing camera: images are never transposed or flipped vertically

    @model_validator(mode="after")
    def _check_has_labels(self) -> "DatasetConfig":
        if self.boxes is None and self.masks is None:
            raise ValueError(f"the dataset {self.images} requires `boxes`, `masks` or both")
        return self
