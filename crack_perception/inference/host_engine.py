"""An `Engine` that runs the network on a back end, and all other steps on the host in NumPy and OpenCV."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from crack_perception.arrays import ImageU8
from crack_perception.imaging.quality import find_flaw
from crack_perception.inference.backends.base import EngineSpec, Heads, NetworkOutputs
from crack_perception.inference.backends.selection import BackendSelector
from crack_perception.inference.engine import DetectionRequest, Detections
from crack_perception.inference.postprocess import (
    ScoredBoxes,
    batched_nms,
    decode_dense_predictions,
    decode_set_predictions,
)
from crack_perception.inference.preprocess import Letterbox
from crack_perception.inference.refine import refine_boxes_with_mask
from crack_perception.inference.tiling import TILES_PER_BATCH, compute_tile_windows, merge_tile_detections
from crack_perception.models.checkpoint import Checkpoint


class HostEngine:
    """Implements `Engine`. `stream_count` and `require_cache` are as in `EngineSpec`."""

    def __init__(
        self, checkpoint: Checkpoint, input_size: int, backend: str, stream_count: int = 1, require_cache: bool = False
    ) -> None:
        self._checkpoint = checkpoint
        self._card = checkpoint.card
        self._abilities = checkpoint.card.network.abilities
        self._input_size = input_size
        self._stream_count = stream_count
        self._require_cache = require_cache
        self._selector = BackendSelector(backend)

    @property
    def backend(self) -> str:
        return self._selector.name

    @property
    def max_threads(self) -> int:
        return self._stream_count if self._selector.supports_streams else 1

    def prepare(self, request: DetectionRequest) -> None:
        self._selector.get_runner(self._plan_overview(request)[1])
        if request.tiled:
            self._selector.get_runner(self._plan_tiles(request)[1])

    def detect(self, images: Sequence[ImageU8], request: DetectionRequest) -> list[Detections]:
        return [self._detect_image(image, request) for image in images]

    def _detect_image(self, image: ImageU8, request: DetectionRequest) -> Detections:
        letterbox, spec = self._plan_overview(request)
        canvas = letterbox.make_canvas(image)
        outputs = self._selector.run(spec, canvas[None], request.epsilon)
        detections = self._decode_boxes(outputs, 0, letterbox, request.confidence)
        mask = _decode_mask(outputs, 0, letterbox) if request.mask or request.tiled else None
        restored = _decode_restored(outputs, 0, letterbox)
        if request.tiled:
            detections, mask = self._merge_with_tiles(image, detections, mask, request)
        return Detections(
            detections.boxes,
            detections.scores,
            labels=[self._card.classes[class_id].name for class_id in detections.class_ids],
            mask=mask if request.mask else None,
            restored=restored,
            flaw=find_flaw(letterbox.crop_padding(canvas)),
        )

    def _merge_with_tiles(
        self, image: ImageU8, overview: ScoredBoxes, overview_mask: ImageU8 | None, request: DetectionRequest
    ) -> tuple[ScoredBoxes, ImageU8]:
        """Run the image's tiles, and merge their detections and masks with those of the downscaled image."""
        windows = compute_tile_windows(*request.source_size, self._input_size)
        merged_mask = np.zeros(image.shape[:2], np.uint8) if overview_mask is None else overview_mask.copy()
        tiles = []
        for (x0, y0, x1, y1), (tile, tile_mask) in zip(windows, self._run_tiles(image, windows, request), strict=True):
            tiles.append(tile._replace(boxes=tile.boxes + np.array([x0, y0, x0, y0], np.float32)))
            if tile_mask is not None:
                merged_mask[y0:y1, x0:x1] |= tile_mask
        is_line_class = [defect_class.geometry == "line" for defect_class in self._card.classes]
        return merge_tile_detections(overview, overview_mask, tiles, merged_mask, windows, is_line_class), merged_mask

    def _run_tiles(
        self, image: ImageU8, windows: NDArray[np.intp], request: DetectionRequest
    ) -> Iterator[tuple[ScoredBoxes, ImageU8 | None]]:
        """Yield each window's detections and mask, in the window's pixels."""
        letterbox, spec = self._plan_tiles(request)
        canvases = np.zeros(spec.input_shape, np.uint8)
        for start in range(0, len(windows), spec.batch_size):
            batch = windows[start : start + spec.batch_size]
            canvases[: len(batch)] = [letterbox.make_canvas(image[y0:y1, x0:x1]) for x0, y0, x1, y1 in batch]
            outputs = self._selector.run(spec, canvases, request.epsilon)
            for index in range(len(batch)):
                detections = self._decode_boxes(outputs, index, letterbox, request.confidence)
                yield detections, _decode_mask(outputs, index, letterbox)

    def _decode_boxes(
        self, outputs: NetworkOutputs, batch_index: int, letterbox: Letterbox, confidence: float
    ) -> ScoredBoxes:
        decode = decode_set_predictions if self._abilities.set_prediction else decode_dense_predictions
        detections = decode(outputs.boxes[batch_index], outputs.scores[batch_index], confidence, letterbox.content_size)
        if self._card.boxes == "mask" and outputs.mask is not None:
            detections = refine_boxes_with_mask(detections, letterbox.crop_padding(outputs.mask[batch_index]))
            detections = batched_nms(detections.select(detections.scores >= confidence))
        return detections._replace(boxes=letterbox.map_boxes_to_source(detections.boxes))

    def _plan_overview(self, request: DetectionRequest) -> tuple[Letterbox, EngineSpec]:
        letterbox = Letterbox.from_size(*request.source_size, self._input_size)
        needs_mask = request.mask or request.tiled or self._card.boxes == "mask"
        return letterbox, self._make_spec(letterbox, Heads.from_flags(needs_mask, request.restored), batch_size=1)

    def _plan_tiles(self, request: DetectionRequest) -> tuple[Letterbox, EngineSpec]:
        tile_width, tile_height = (min(side, self._input_size) for side in request.source_size)
        letterbox = Letterbox.from_size(tile_width, tile_height, self._input_size)
        return letterbox, self._make_spec(letterbox, Heads.MASK, TILES_PER_BATCH)

    def _make_spec(self, letterbox: Letterbox, heads: Heads, batch_size: int) -> EngineSpec:
        heads = min(heads, Heads.from_flags(self._abilities.mask, self._abilities.restored_image))
        return EngineSpec(
            self._checkpoint, letterbox.canvas_size, heads, batch_size, self._stream_count, self._require_cache
        )


def _decode_mask(outputs: NetworkOutputs, batch_index: int, letterbox: Letterbox) -> ImageU8 | None:
    if outputs.mask is None:
        return None
    probabilities_u8 = np.asarray(cv2.convertScaleAbs(outputs.mask[batch_index], alpha=255))
    _, mask = cv2.threshold(letterbox.map_image_to_source(probabilities_u8), 127, 255, cv2.THRESH_BINARY)
    return np.asarray(mask, np.uint8)


def _decode_restored(outputs: NetworkOutputs, batch_index: int, letterbox: Letterbox) -> ImageU8 | None:
    if outputs.restored is None:
        return None
    return letterbox.map_image_to_source(np.asarray(cv2.convertScaleAbs(outputs.restored[batch_index])))
