from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from crack_perception.messages.images import decode_image_message
from crack_perception.pipeline.processor import FrameProcessor, FrameResult, MalformedFrame, RequestedOutputs
from crack_perception.sources.frame import Frame
from crack_perception.survey.frame_header import FrameHeader, FrameReference


class RecordingSink:
    """Logs each call, and keeps the id callbacks without calling them."""

    def __init__(self):
        self.events, self.images, self.id_callbacks = [], [], []

    def add_frame(self, image, detections, header, on_ids):
        self.events.append(f"frame {header.reference.index}")
        self.images.append(image)
        self.id_callbacks.append(on_ids)


@pytest.fixture(scope="module")
def jpeg_data(cracked_frame):
    return cv2.imencode(".jpg", cracked_frame)[1].tobytes()


def make_frame(data, index=0, **fields):
    header = FrameHeader(stamp_s=index, frame_id="lens", reference=FrameReference(stamp_ns=index * 10**9, index=index))
    return Frame(header, partial(decode_image_message, SimpleNamespace(format="jpeg", data=data)), **fields)


def make_source(*items):
    return SimpleNamespace(localizer=None, read_frames=partial(iter, items))


@pytest.mark.parametrize(
    ("outputs", "has_mask", "has_restored_image"),
    [
        (RequestedOutputs(), False, False),
        (RequestedOutputs(mask=True), True, False),
        (RequestedOutputs(measurements=True), True, False),
        (RequestedOutputs(restored_image=True), False, True),
    ],
)
def test_only_requested_outputs_are_computed(road_detector, jpeg_data, outputs, has_mask, has_restored_image):
    detections = FrameProcessor(road_detector).process_frame(make_frame(jpeg_data), outputs).detections
    assert (detections.mask is not None, detections.restored is not None) == (has_mask, has_restored_image)


@pytest.mark.parametrize(
    ("is_live", "outputs", "expected_width"),
    [
        (True, RequestedOutputs(), 640),
        (True, RequestedOutputs(full_resolution_image=True), 1280),
        (True, RequestedOutputs(measurements=True), 1280),
        (False, RequestedOutputs(), 1280),
    ],
)
def test_jpeg_is_reduced_only_in_live_mode(road_detector, jpeg_data, is_live, outputs, expected_width):
    result = FrameProcessor(road_detector, is_live=is_live).process_frame(make_frame(jpeg_data), outputs)
    assert result.image.shape[1] == expected_width


def test_live_frame_and_recorded_source_give_identical_detections(road_detector, jpeg_data):
    frame, outputs = make_frame(jpeg_data), RequestedOutputs(measurements=True)
    live = FrameProcessor(road_detector, is_live=True).process_frame(frame, outputs)
    [recorded] = FrameProcessor(road_detector).process_source(make_source(frame), outputs)
    assert len(live.detections.boxes) > 0
    np.testing.assert_array_equal(live.detections.boxes, recorded.detections.boxes)


def test_localizer_updates_keep_recording_order_despite_prefetch_and_malformed_frames(road_detector, jpeg_data):
    sink = RecordingSink()
    updates = [partial(sink.events.append, f"update {index}") for index in range(4)]
    source = make_source(
        make_frame(jpeg_data, 0, update_localizer=updates[0]),
        make_frame(b"not a JPEG", 1, update_localizer=updates[1]),
        updates[2],
        make_frame(jpeg_data, 2, update_localizer=updates[3]),
    )
    results = list(FrameProcessor(road_detector, sink).process_source(source, RequestedOutputs()))
    assert [type(result) for result in results] == [FrameResult, MalformedFrame, FrameResult]
    assert sink.events == ["update 0", "frame 0", "update 1", "update 2", "update 3", "frame 2"]


def test_survey_receives_no_image_unless_measurements_are_requested(road_detector, jpeg_data):
    sink = RecordingSink()
    for measurements in (False, True):
        outputs = RequestedOutputs(measurements=measurements)
        FrameProcessor(road_detector, sink).process_frame(make_frame(jpeg_data), outputs)
    assert [image is not None for image in sink.images] == [False, True]


def test_defect_ids_are_pending_until_the_survey_assigns_them(road_detector, jpeg_data):
    sink = RecordingSink()
    result = FrameProcessor(road_detector, sink).process_frame(make_frame(jpeg_data), RequestedOutputs())
    assert not result.defect_ids.done()
    sink.id_callbacks[0](["7"])
    assert result.defect_ids.result(timeout=0) == ["7"]


def test_synthetic_weather_is_seeded_by_log_time(road_detector, jpeg_data):
    processor = FrameProcessor(road_detector, weather="snow")
    first, repeated, other = (
        processor.process_frame(make_frame(jpeg_data, log_time_ns=log_time_ns), RequestedOutputs()).image
        for log_time_ns in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
