import csv
import json
import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pymap3d
import pytest
from rosbags.highlevel import AnyReader
from sensor_support import SCALE_SOURCES_BY_SENSOR, add_sensor, assert_cracks_are_measured
from support import run_cli
from survey_support import ORIGIN, START_NS, make_leg, write_bag
from typer.testing import CliRunner

from crack_perception.cli.__main__ import app
from crack_perception.errors import BagError, SettingError, SurveyError
from crack_perception.survey.mapper import SurveyMapper
from crack_perception.survey.store import load_survey

IMAGE_TOPIC = "/cam/image/compressed"
DETECTION_ARRAY_TYPE_HASH = "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"


@pytest.fixture
def run_replay(recorded_messages, tmp_path):
    """Return a function that writes tmp_path/bag unless it exists, replays it, and returns the standard output."""

    def run_replay(*arguments, messages=recorded_messages, excluded_topics=(), output_name="out", exit_status=0):
        if not (tmp_path / "bag").exists():
            write_bag(tmp_path / "bag", messages, excluded_topics)
        arguments = ["replay", tmp_path / "bag", "--model", "surface", "--out", tmp_path / output_name, *arguments]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_status
        return result.stdout

    return run_replay


def read_detection_arrays(survey_directory):
    with AnyReader([survey_directory / "detections"]) as bag:
        [connection] = bag.connections
        assert connection.digest == DETECTION_ARRAY_TYPE_HASH
        return [bag.deserialize(data, connection.msgtype) for _, _, data in bag.messages()]


def collect_defect_ids(arrays):
    return {detection.id for array in arrays for detection in array.detections}


def sort_by_log_time(messages):
    return sorted(messages, key=lambda entry: entry[0])


def test_replay_measures_and_georeferences_defects(run_replay, tmp_path):
    assert re.search(r"21 frames in .*p50 .* p95 .* p99 .*2 defects in 21 located frames", run_replay(), re.S)
    features = json.loads((tmp_path / "out/cracks.geojson").read_text())["features"]
    transverse, longitudinal = (feature["properties"] for feature in features)
    assert (transverse["length_m"], transverse["width_mm"]) == pytest.approx((1.22, 14), rel=0.15)
    assert (longitudinal["length_m"], longitudinal["width_mm"]) == pytest.approx((0.82, 22), rel=0.15)
    east_m, north_m, _ = pymap3d.geodetic2enu(longitudinal["latitude"], longitudinal["longitude"], 0, *ORIGIN)
    assert (east_m, north_m, transverse["bearing_deg"]) == pytest.approx((-0.3, 3, 90), rel=0.03, abs=0.05)
    assert transverse["severity"] == "ungraded"
    arrays = read_detection_arrays(tmp_path / "out")
    assert len(arrays) == 21
    assert {str(transverse["id"]), str(longitudinal["id"])} <= collect_defect_ids(arrays)


def test_replay_never_overwrites_a_survey_and_report_reproduces_its_files(run_replay, tmp_path):
    run_replay()
    directory = tmp_path / "out"
    original_contents = {path: path.read_bytes() for path in directory.glob("*.*")}
    with pytest.raises(SurveyError, match="never overwritten"):
        run_replay()
    (directory / "report.html").unlink()
    assert run_cli("report", directory).returncode == 0
    assert {path: path.read_bytes() for path in directory.glob("*.*")} == original_contents


def test_pose_topic_is_used_without_tf_and_requires_camera_mount(run_replay, tmp_path):
    assert "set camera_mount" in run_replay(excluded_topics=["/tf"], output_name="no-mount")
    run_replay("-p", "camera_mount:=[0, 0, 0, 0, 90, 0]", "-p", "severity_limits.crack:=[5, 18]")
    rows = list(csv.DictReader((tmp_path / "out/cracks.csv").read_text().splitlines()))
    np.testing.assert_allclose([[float(row["x_m"]), float(row["y_m"])] for row in rows], [[1, 0], [3, 0.3]], atol=0.06)
    assert [row["severity"] for row in rows] == ["medium", "high"]


def test_bag_without_poses_yields_detections_and_a_skip_reason(run_replay, tmp_path):
    assert "21 frames not located: no pose" in run_replay(excluded_topics=["/tf", "/pose"])
    assert collect_defect_ids(read_detection_arrays(tmp_path / "out")) == {""}
    assert load_survey(tmp_path / "out").coverage == []


def test_pose_logged_after_its_image_localizes_it(run_replay, recorded_messages, tmp_path):
    delay_ns = 300_000_000
    messages = [
        (log_time_ns + delay_ns if topic == "/tf" and log_time_ns > START_NS else log_time_ns, topic, message)
        for log_time_ns, topic, message in recorded_messages
    ]
    assert "2 defects in 21 located frames" in run_replay(messages=sort_by_log_time(messages))
    arrays = read_detection_arrays(tmp_path / "out")
    assert len(arrays) == 21
    assert len(collect_defect_ids(arrays) - {""}) >= 2


def test_two_cameras_require_image_topic(run_replay, recorded_messages):
    rear_images = [
        (log_time_ns, "/rear/image/compressed", message)
        for log_time_ns, topic, message in recorded_messages
        if topic == IMAGE_TOPIC
    ]
    with pytest.raises(SettingError, match="/cam/image/compressed, /rear/image/compressed"):
        run_replay(messages=sort_by_log_time(recorded_messages + rear_images))
    assert "21 located frames" in run_replay("--image-topic", "/cam/image")


def test_camera_info_on_another_topic_is_used_only_if_frame_id_matches(run_replay, recorded_messages, tmp_path):
    *_, (last_time_ns, _, camera_info) = (entry for entry in recorded_messages if entry[1] == "/cam/camera_info")
    front_camera_info = replace(camera_info, header=replace(camera_info.header, frame_id="front"))
    messages = [*recorded_messages, (last_time_ns, "/front/camera_info", front_camera_info)]
    output = run_replay(messages=messages, excluded_topics=["/cam/camera_info"], output_name="uncalibrated")
    assert "21 frames not located: no CameraInfo" in output

    shutil.rmtree(tmp_path / "bag")
    messages.append((last_time_ns, "/info", camera_info))
    assert "21 located" in run_replay(messages=messages, excluded_topics=["/cam/camera_info"])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_replay_and_keeps_partial_survey(run_replay, monkeypatch, tmp_path, signal_number):
    add_frame = SurveyMapper.add_frame

    def add_frame_and_signal(mapper, image, detections, header, on_ids):
        add_frame(mapper, image, detections, header, on_ids)
        if header.reference.index == 10:
            signal.raise_signal(signal_number)

    monkeypatch.setattr(SurveyMapper, "add_frame", add_frame_and_signal)
    original_handler = signal.getsignal(signal_number)
    output = run_replay(exit_status=128 + signal_number)
    assert re.search("10 of the bag's 21 frames are missing.*1 defects", output, re.S)
    assert "21 frames are missing" in (tmp_path / "out/report.html").read_text()
    assert len(read_detection_arrays(tmp_path / "out")) == 11
    assert signal.getsignal(signal_number) == original_handler


def test_truncated_bag_is_reported_at_the_top_of_the_outputs(run_replay, recorded_messages, tmp_path):
    [mcap_path] = write_bag(tmp_path / "bag", recorded_messages).glob("*.mcap")
    mcap_path.write_bytes(mcap_path.read_bytes()[: mcap_path.stat().st_size * 2 // 3])
    assert "Warning: The recording was cut short" in run_replay()
    assert "cut short" in (tmp_path / "out/report.html").read_text()


def test_error_for_bag_without_images_lists_its_topics(run_replay):
    with pytest.raises(BagError, match="/fix"):
        run_replay(excluded_topics=[IMAGE_TOPIC])


def write_stamped_labels(path, ground):
    """Label every second frame of the recorded flight, with the stamp in the file name."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "crack"}]}
    for index, waypoint in list(enumerate(make_leg(0, 4)))[1::2]:
        coco["images"].append({"id": index, "file_name": f"frame_{START_NS + index * 10**8}.jpg"})
        _, detections = ground.render_frame(waypoint.position, waypoint.rotation)
        for x0, y0, x1, y1 in detections.boxes.tolist():
            coco["annotations"].append({"image_id": index, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]})
    path.write_text(json.dumps(coco))


def test_labels_are_matched_by_stamp_with_and_without_synthetic_weather(run_replay, two_crack_ground, tmp_path):
    write_stamped_labels(tmp_path / "labels.json", two_crack_ground)
    scores = {}
    for weather in ("clear", "snow"):
        output = run_replay("--labels", tmp_path / "labels.json", "--weather", weather, output_name=weather)
        assert "Scored 10 of 10" in output
        assert float(re.search(r"AP50 ([\d.]+)", output)[1]) > 40
        assert float(re.search(r"recall ([\d.]+)", output)[1]) > 0.4
        arrays = read_detection_arrays(tmp_path / weather)
        scores[weather] = [detection.results[0].hypothesis.score for array in arrays for detection in array.detections]
    assert scores["clear"] != scores["snow"]
    assert load_survey(tmp_path / "snow").metadata.detector_settings["synthetic_weather"] == "snow"


@pytest.mark.parametrize(("sensor", "scale_source"), SCALE_SOURCES_BY_SENSOR.items())
def test_sensor_is_discovered_and_measures_the_surface(run_replay, recorded_messages, tmp_path, sensor, scale_source):
    run_replay(messages=add_sensor(recorded_messages, sensor))
    assert_cracks_are_measured(load_survey(tmp_path / "out"), scale_source)


def test_disabled_depth_leaves_parallax(run_replay, recorded_messages, tmp_path):
    run_replay("--depth-topic", "none", messages=add_sensor(recorded_messages, "depth image"))
    assert_cracks_are_measured(load_survey(tmp_path / "out"), "parallax")
