import json
import re

import cv2
import numpy as np
from support import make_pavement, run_cli


def write_video(path, image, frame_count):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, image.shape[1::-1])
    for _ in range(frame_count):
        writer.write(image)
    writer.release()


def test_detect_reads_directories_and_videos_and_skips_unreadable_files(tmp_path, cracked_frame, road_detector):
    for directory in ("in/a", "in/b"):
        (tmp_path / directory).mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "in/a/pont é.PNG"), cracked_frame)
    cv2.imwrite(str(tmp_path / "in/b/pont é.png"), make_pavement(1280, 720))
    for name in ("broken.jpg", "broken.mp4"):
        (tmp_path / "in/b" / name).write_text("not an image")
    write_video(tmp_path / "clip.avi", cracked_frame, frame_count=3)

    output_directory = tmp_path / "in/out"
    arguments = tmp_path / "in", tmp_path / "clip.avi", "--out", output_directory, "--restored", "--draw"
    for _ in range(2):  # the second run must not read the first run's output images
        result = run_cli("detect", *arguments)

    assert result.returncode == 1
    assert "2 of 5 files could not be read" in result.stderr
    assert set(re.findall(r"broken\.(?:jpg|mp4)", re.sub(r"\s", "", result.stderr))) == {"broken.jpg", "broken.mp4"}
    coco = json.loads((output_directory / "detections.json").read_text())
    expected_names = ["pont é", "pont é-2", "clip_000000", "clip_000001", "clip_000002"]
    assert [entry["name"] for entry in coco["images"]] == expected_names
    assert [entry.get("frame") for entry in coco["images"]] == [None, None, 0, 1, 2]
    for directory in ("restored", "annotated"):
        assert sorted(path.stem for path in (output_directory / directory).iterdir()) == sorted(expected_names)
    assert {annotation["image_id"] for annotation in coco["annotations"]} == {1, 3, 4, 5}

    expected, annotation = road_detector(cracked_frame, restored=True), coco["annotations"][0]
    x, y, width, height = annotation["bbox"]
    np.testing.assert_allclose([x, y, x + width, y + height], expected.boxes[0], atol=0.02)
    np.testing.assert_allclose(annotation["score"], expected.scores[0], atol=0.02)
    assert coco["categories"][annotation["category_id"] - 1]["name"] == expected.labels[0]


def test_detect_reports_missing_input_and_writes_nothing(tmp_path):
    result = run_cli("detect", tmp_path / "missing", "--out", tmp_path / "out")
    assert (result.returncode, result.stderr.strip()) == (1, f"Error: {tmp_path / 'missing'} does not exist")
    assert not (tmp_path / "out").exists()
