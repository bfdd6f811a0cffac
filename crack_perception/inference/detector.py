"""The detector that the Python API, the node and the command line share."""

import logging
import os
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from crack_perception.arrays import ImageU8
from crack_perception.errors import ImageError, SettingError
from crack_perception.inference.config import DETECTOR_SETTINGS, DetectorConfig
from crack_perception.inference.engine import DetectionRequest, Detections, Engine
from crack_perception.inference.host_engine import HostEngine
from crack_perception.inference.tiling import needs_tiling
from crack_perception.limits import CONFIDENCE_RANGE, EPSILON_RANGE, check_pixel_count
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.models.defect_classes import warn_about_assumed_classes

__all__ = ["Detections", "Detector"]

_log = logging.getLogger(__name__)
_MAX_STREAMS = 2


class Detector:
    """Detects defects in BGR frames of any size.

    `model` and the keyword `settings` (input_size, confidence, epsilon, backend, tile) are the fields of
    `DetectorConfig`. An instance serves one thread, or `threads` threads with `parallel`, which trades latency for
    throughput. With `require_cache`, failing to cache a compiled graph raises a CacheError instead of logging.
    """

    def __init__(
        self,
        model: str | Path = DetectorConfig.model,
        *,
        parallel: bool = False,
        require_cache: bool = False,
        **settings: Any,
    ) -> None:
        self._config = config = DetectorConfig(os.fspath(model), **settings)
        checkpoint = Checkpoint.open(config.model)
        self._model_name = checkpoint.path.stem
        self.card = checkpoint.card
        self.abilities = self.card.network.abilities
        self.defect_classes = {defect_class.name: defect_class for defect_class in self.card.classes}
        self.confidence = self.card.confidence if config.confidence is None else config.confidence
        self.epsilon = self.card.epsilon if config.epsilon is None else config.epsilon
        self.tile = config.tile

        stream_count = min(_MAX_STREAMS, os.cpu_count() or 1) if parallel else 1
        self._engine: Engine = HostEngine(checkpoint, config.input_size, config.backend, stream_count, require_cache)
        # Building a graph is the only proof that a back end works. Most cameras are 16:9.
        widescreen_size = 16 * config.input_size, 9 * config.input_size
        self._engine.prepare(DetectionRequest(widescreen_size, self.confidence, self.epsilon))
        self._log_model()

    @classmethod
    def from_config(cls, config: DetectorConfig, *, parallel: bool = False, require_cache: bool = False) -> "Detector":
        return cls(**asdict(config), parallel=parallel, require_cache=require_cache)

    @property
    def config(self) -> DetectorConfig:
        """The settings in effect, with the model's defaults and the selected back end filled in."""
        return replace(
            self._config, confidence=self.confidence, epsilon=self.epsilon, backend=self.backend, tile=self.tile
        )

    @property
    def input_size(self) -> int:
        return self._config.input_size

    @property
    def backend(self) -> str:
        """The back end in use, never "auto"."""
        return self._engine.backend

    @property
    def threads(self) -> int:
        """The number of threads that may call this detector concurrently."""
        return self._engine.max_threads

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names."""
        return self.card.class_names

    @property
    def settings(self) -> dict[str, str | float | bool]:
        """The settings that determine the results, under their ROS names, for reports and diagnostics."""
        config = self.config
        settings: dict[str, Any] = {"model": None, "data_licence": self.card.licence}
        for name, spec in DETECTOR_SETTINGS.items():
            value = getattr(config, name)
            settings[spec.ros_name] = spec.none_means if value is None else value
        if not self.abilities.epsilon:
            del settings["epsilon"]
        return settings | {"model": self._model_name}

    @property
    def confidence(self) -> float:
        return self._confidence

    @confidence.setter
    def confidence(self, value: float) -> None:
        self._confidence = CONFIDENCE_RANGE.validate(value, "confidence")

    @property
    def epsilon(self) -> float:
        return self._epsilon

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        self._epsilon = EPSILON_RANGE.validate(value, "epsilon")

    def __call__(
        self, frame: ImageU8, *, mask: bool = False, restored: bool = False, size: tuple[int, int] | None = None
    ) -> Detections:
        """Detect defects in a BGR frame. The mask and restoration heads run only if requested.

        For a frame that was decoded at a reduced resolution, `size` is the original (width, height), in whose pixels
        the results are given.
        """
        _check_frame(frame)
        if restored and not self.abilities.restored_image:
            raise SettingError(f"restored=True, but model '{self._model_name}' has no restoration network")
        if mask and not self.abilities.mask:
            raise SettingError(f"mask=True, but model '{self._model_name}' has no mask head")
        frame_size = frame.shape[1], frame.shape[0]
        width, height = size or frame_size
        request = self._make_request(width, height, mask, restored)
        _check_source_size(request, frame_size)
        [detections] = self._engine.detect([frame], request)
        return detections

    def prepare(self, width: int, height: int, *, mask: bool | None = None, restored: bool | None = None) -> None:
        """Build the graphs for frames of this size ahead of time. None builds both with and without that head."""
        mask_options, restored_options = ((False, True) if flag is None else (flag,) for flag in (mask, restored))
        for with_mask, with_restored in product(mask_options, restored_options):
            self._engine.prepare(self._make_request(width, height, with_mask, with_restored))

    def _make_request(self, width: int, height: int, mask: bool, restored: bool) -> DetectionRequest:
        tiled = needs_tiling((width, height), self.input_size, self.tile)
        return DetectionRequest((width, height), self.confidence, self.epsilon, tiled, mask, restored)

    def _log_model(self) -> None:
        model = self._config.model
        _log.info("Model %s (data licence: %s) runs on back end '%s'", model, self.card.licence, self.backend)
        if missing_abilities := self.abilities.list_missing():
            _log.info("This model has no %s", ", no ".join(missing_abilities))
        warn_about_assumed_classes(self.card.classes)


def _check_frame(frame: object) -> None:
    if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] == (3,) and frame.size:
        return
    actual = f"{frame.dtype} of shape {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
    raise ImageError(f"frame must be a non-empty BGR array of uint8 with shape (height, width, 3), got {actual}")


def _check_source_size(request: DetectionRequest, frame_size: tuple[int, int]) -> None:
    width, height = size = request.source_size
    check_pixel_count(width * height, "the frame")
    if width < frame_size[0] or height < frame_size[1]:
        raise SettingError(f"size must be at least the frame's size {frame_size}, got {size}")
    if request.tiled and size != frame_size:
        raise SettingError(f"tiling needs the frame at full resolution, got a frame of {frame_size} with size={size}")
