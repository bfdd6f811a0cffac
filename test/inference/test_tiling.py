import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_pavement

from crack_perception import Detector
from crack_perception.geometry.boxes import box_iou, box_size
from crack_perception.inference.postprocess import ScoredBoxes
from crack_perception.inference.tiling import compute_tile_windows, merge_tile_detections, needs_tiling

NO_DETECTIONS = ScoredBoxes(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.intp))


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(64, 2048))
def test_tiles_have_equal_size_overlap_and_cover_the_frame(width, height, tile_size):
    windows = compute_tile_windows(width, height, tile_size)
    assert (box_size(windows) == np.minimum((width, height), tile_size)).all()
    assert [*windows[:, :2].min(0), *windows[:, 2:].max(0)] == [0, 0, width, height]
    assert all((np.diff(np.unique(starts)) < 0.92 * tile_size).all() for starts in windows[:, :2].T)


@pytest.mark.parametrize(
    ("size", "tile", "expected"),
    [
        ((1920, 1088), None, False),
        ((1080, 1920), None, False),
        ((1921, 1080), None, True),
        ((1200, 1200), None, True),
        ((3840, 2160), False, False),
        ((641, 360), True, True),
        ((640, 640), True, False),
    ],
)
def test_needs_tiling_follows_the_setting_and_the_frame_size(size, tile, expected):
    assert needs_tiling(size, 640, tile) is expected


@given(st.integers(0, 1300), st.integers(0, 2400))
def test_boxes_merge_across_seams_and_perpendicular_cracks_stay_separate(y, x):
    expected_boxes = np.float32([[30, y, 2500, y + 40], [x, 20, x + 40, 1400]])
    windows, tiles = compute_tile_windows(2560, 1440, 640), []
    for window in windows:
        clipped_boxes = expected_boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        tile = ScoredBoxes(clipped_boxes, np.float32([0.9, 0.8]), np.arange(2))
        tiles.append(tile.select(box_size(clipped_boxes).min(1) >= 30))
    empty_mask = np.zeros((1440, 2560), np.uint8)
    merged = merge_tile_detections(NO_DETECTIONS, empty_mask, tiles, empty_mask, windows, [True, True])
    np.testing.assert_array_equal(merged.boxes, expected_boxes)


@pytest.mark.parametrize(("is_line_class", "expected_count"), [([True, True], 1), ([True, False], 2), ([False] * 2, 2)])
def test_only_line_classes_merge_with_other_classes(is_line_class, expected_count):
    windows = compute_tile_windows(1200, 640, 640)
    boxes = np.float32([[[100, 100, 640, 200]], [[560, 100, 1100, 200]]])
    tiles = [ScoredBoxes(box, np.float32([0.8]), np.array([class_id])) for class_id, box in enumerate(boxes)]
    merged = merge_tile_detections(NO_DETECTIONS, None, tiles, np.zeros((640, 1200), np.uint8), windows, is_line_class)
    assert len(merged.boxes) == expected_count


@pytest.mark.parametrize("gap_px", [700, 1000, 1300])
@pytest.mark.parametrize("is_in_overview", [False, True])
def test_parallel_diagonal_cracks_stay_separate(gap_px, is_in_overview):
    masks = [
        cv2.line(np.zeros((2160, 3840), np.uint8), (x, 200), (x + 1800, 2000), 255, 5) for x in (200, 200 + gap_px)
    ]

    def detect_in_window(left, top, right, bottom):
        rectangles = [cv2.boundingRect(mask[top:bottom, left:right].copy()) for mask in masks]
        boxes = [[left + x, top + y, left + x + w, top + y + h] for x, y, w, h in rectangles if max(w, h) > 20]
        return ScoredBoxes(np.float32(boxes).reshape(-1, 4), np.full(len(boxes), 0.8), np.zeros(len(boxes), int))

    windows = compute_tile_windows(3840, 2160, 640)
    expected, merged_mask = detect_in_window(0, 0, 3840, 2160), masks[0] | masks[1]
    overview, overview_mask = (expected, merged_mask) if is_in_overview else (NO_DETECTIONS, np.zeros_like(merged_mask))
    tiles = [detect_in_window(*window) for window in windows]
    merged = merge_tile_detections(overview, overview_mask, tiles, merged_mask, windows, [True])
    assert sorted(merged.boxes.tolist()) == expected.boxes.tolist()


def render_crack(size, width_px):
    """Return a frame with one crack, and the crack's box (1, 4). A 1 px crack also has low contrast."""
    xs = np.arange(200, size[0] - 200, 12)
    ys = size[1] / 3 + xs / 8 + np.random.default_rng(1).normal(0, 3 + width_px / 6, len(xs)).cumsum()
    mask = cv2.polylines(np.zeros(size[::-1], np.uint8), [np.int32([xs, ys]).T], False, 255, width_px)
    frame = cv2.resize(make_pavement(size[0] // 6, size[1] // 6), size)  # coarse texture that survives downscaling
    frame[mask > 0] = 115 if width_px == 1 else 40
    x, y, width, height = cv2.boundingRect(mask)
    return frame, np.float32([[x, y, x + width, y + height]])


def run_detector(frame, tile, **options):
    return Detector("surface", tile=tile, backend="torch")(frame, **options)


def test_tiling_detects_a_hairline_that_downscaling_removes():
    frame, expected_box = render_crack((3200, 1100), 1)
    assert not run_detector(frame, tile=False).labels
    detections = run_detector(frame, tile=None, mask=True)
    assert box_iou(detections.boxes, expected_box).max() > 0.5
    assert detections.mask[:, 220:-220].any(0).mean() > 0.7


def test_wide_crack_across_all_tiles_gives_one_box():
    frame, expected_box = render_crack((2560, 1200), 40)
    assert box_iou(run_detector(frame, tile=None).boxes, expected_box).ravel().tolist() == [pytest.approx(1, abs=0.15)]


def test_1080p_is_tiled_only_on_request():
    frame, _ = render_crack((1920, 1080), 1)
    untiled, automatic, requested = (run_detector(frame, tile, mask=True).mask for tile in (False, None, True))
    np.testing.assert_array_equal(automatic, untiled)
    assert np.count_nonzero(requested) > np.count_nonzero(untiled)
