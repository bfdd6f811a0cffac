"""The detector node in its own process, over DDS."""

import json
import os
import signal
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import vision_msgs
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.srv import GetState
from rclpy.lifecycle import LifecycleNode
from ros_support import BEST_EFFORT_QOS, LATCHED_QOS, TIMEOUT_S
from sensor_msgs.msg import CompressedImage, Image
from support import ROOT, make_pavement
from vision_msgs.msg import LabelInfo

from crack_perception.messages.images import fill_image, raw_to_bgr
from crack_perception.nodes.detection_publishers import DetectionPublishers
from crack_perception.nodes.frame_loop import FrameLoop
from crack_perception.nodes.parameters import declare_parameters
from crack_perception.pipeline.processor import FrameProcessor, RequestedOutputs


def test_node_publishes_detections_images_label_info_and_diagnostics(probe, start_node, road_detector, cracked_frame):
    process = start_node(arguments=["--params-file", str(ROOT / "config/detector.yaml")])
    camera = probe.create_publisher()
    reply, expected = probe.publish_until_reply(camera, cracked_frame), road_detector(cracked_frame)
    assert len(reply.detections) == len(expected.boxes) > 0
    for detection, (x0, y0, x1, y1), label in zip(reply.detections, expected.boxes, expected.labels, strict=True):
        box = detection.bbox
        box_cxcywh = [box.center.position.x, box.center.position.y, box.size_x, box.size_y]
        assert box_cxcywh == pytest.approx([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], abs=0.5)
        assert (detection.header, detection.results[0].hypothesis.class_id) == (reply.header, label)
    assert probe.publish_until_reply(camera, make_pavement(1280, 720)).detections == []

    for name, encoding in (("mask", "mono8"), ("restored", "bgr8"), ("annotated", "bgr8")):
        probe.subscribe(name)
        image_message = probe.publish_until_reply(camera, cracked_frame, name)
        assert (image_message.encoding, image_message.width, image_message.height) == (encoding, 1280, 720)
        assert raw_to_bgr(image_message).std() > 3

    probe.subscribe("label_info", LabelInfo, LATCHED_QOS)
    [label_info] = probe.wait_until(lambda: probe.messages["label_info"])
    assert tuple(entry.class_name for entry in label_info.class_map) == road_detector.classes

    def publish_and_check_rate(status):
        probe.publish_frame(camera, cracked_frame)
        return float(status["rate_hz"] or 0) > 0

    status = probe.wait_for_status(publish_and_check_rate)
    assert (status["level"], status["backend"]) == (DiagnosticStatus.OK, road_detector.backend)
    assert 0 < float(status["latency_ms"]) < float(status["frame_age_ms"])
    assert f"'{road_detector.backend}'" in process.read_log()


def test_image_outputs_are_requested_only_while_subscribed(probe, road_detector, cracked_frame, monkeypatch):
    requests, process_frame = [], FrameProcessor.process_frame

    def record_request(processor, frame, outputs):
        requests.append(outputs)
        return process_frame(processor, frame, outputs)

    monkeypatch.setattr(FrameProcessor, "process_frame", record_request)
    node = LifecycleNode("crack_detector", context=probe.context)
    declare_parameters(node)
    probe.executor.add_node(node)
    publishers = DetectionPublishers(node, road_detector)
    node.trigger_configure()
    node.trigger_activate()
    frame_loop = FrameLoop(node, road_detector, publishers, survey=None)
    camera = probe.create_publisher()

    probe.publish_until_reply(camera, cracked_frame)
    assert set(requests) == {RequestedOutputs()}
    probe.subscribe("mask")
    probe.publish_until_reply(camera, cracked_frame, "mask")
    frame_loop.close()
    node.destroy_node()
    assert requests[-1] == RequestedOutputs(mask=True)


def test_diagnostics_warn_while_compiling_for_a_new_frame_size(probe, start_node):
    start_node()
    camera, image = probe.create_publisher(), make_pavement(100, 100)
    probe.publish_frame(camera, image)
    assert probe.wait_for_status(lambda status: "100x100" in status["message"])["level"] == DiagnosticStatus.WARN
    assert probe.publish_until_reply(camera, image).detections == []


def test_subscription_matches_publisher_reliability_and_encoding(probe, start_node, cracked_frame):
    def has_only_subscription_with(reliability):
        subscriptions = probe.node.get_subscriptions_info_by_topic("/image")
        return [subscription.qos_profile.reliability for subscription in subscriptions] == [reliability]

    start_node()
    # The probe has Fast DDS's default 512 kB shared-memory segment, which loses larger best-effort frames.
    small_image = cv2.resize(cracked_frame, (640, 360))
    for qos, encoding, code in ((BEST_EFFORT_QOS, "mono8", cv2.COLOR_BGR2GRAY), (10, "rgb8", cv2.COLOR_BGR2RGB)):
        camera = probe.create_publisher(qos=qos)
        message = fill_image(Image(), cv2.cvtColor(small_image, code))
        message.encoding = encoding
        assert probe.publish_until_reply(camera, message).detections
        probe.wait_until(partial(has_only_subscription_with, camera.qos_profile.reliability))
        probe.node.destroy_publisher(camera)


@pytest.mark.parametrize("remapping", ["image:=/front", "image/compressed:=/front/compressed"])
def test_compressed_transport_gives_full_resolution_outputs(probe, start_node, cracked_frame, remapping):
    start_node("transport:=compressed", arguments=["-r", remapping])
    camera = probe.create_publisher("/front/compressed", CompressedImage)
    centers = {}
    for image_format in ("png", "jpeg"):  # only the JPEG is decoded at half size
        message = CompressedImage(format=image_format)
        message.data.frombytes(cv2.imencode(f".{image_format}", cracked_frame)[1].tobytes())
        center = probe.publish_until_reply(camera, message).detections[0].bbox.center.position
        centers[image_format] = [center.x, center.y]
    assert centers["jpeg"] == pytest.approx(centers["png"], abs=8)
    for name in ("mask", "annotated"):
        probe.subscribe(name)
        assert probe.publish_until_reply(camera, message, name).width == cracked_frame.shape[1]


def test_camera_timeout_and_malformed_frames_are_reported(probe, start_node, cracked_frame):
    process = start_node(arguments=["-r", "image:=/left/raw"])
    camera = probe.create_publisher("/left/raw")
    assert probe.wait_for_status(lambda status: "/left/raw" in status["message"])["level"] == DiagnosticStatus.WARN
    probe.wait_until(lambda: "No image on /left/raw" in process.read_log())

    malformed_messages = [Image(encoding="bgr8", width=9, height=9, step=27), Image(encoding="32FC1")]
    for count, message in enumerate(malformed_messages, 1):
        probe.publish_frame(camera, message)
        probe.wait_for_status(lambda status, count=count: status["malformed_frames"] == str(count))
    for _ in range(30):
        probe.publish_frame(camera, Image())
    assert probe.publish_until_reply(camera, cracked_frame).detections
    assert 1 <= process.read_log().count("malformed frame") <= 3  # the warning is throttled


def test_overloaded_node_drops_stale_frames_and_processes_the_latest(probe, start_node):
    start_node()
    camera, image = probe.create_publisher(qos=200), make_pavement(640, 360)
    probe.publish_until_reply(camera, image)
    headers = []

    def publish_burst_and_count_drops():
        headers.extend(probe.publish_frame(camera, image) for _ in range(100))
        probe.wait_until(lambda: probe.messages["detections"][-1].header == headers[-1])
        return int(probe.wait_for_status()["dropped_frames"])

    probe.wait_until(publish_burst_and_count_drops)
    assert len(probe.messages["detections"]) < len(headers)


def test_lifecycle_transitions_without_autostart(probe, start_node, cracked_frame):
    start_node("autostart:=false")
    assert probe.call_service(GetState, "get_state").current_state.label == "unconfigured"
    for _ in range(2):
        probe.change_state("CONFIGURE", "ACTIVATE")
        camera = probe.create_publisher()
        assert probe.publish_until_reply(camera, cracked_frame).detections
        probe.change_state("DEACTIVATE")
        probe.wait_until(lambda camera=camera: not camera.get_subscription_count())
        probe.change_state("CLEANUP")
    probe.change_state("CONFIGURE", "ACTIVATE", "ACTIVE_SHUTDOWN")
    assert probe.call_service(GetState, "get_state").current_state.label == "finalized"


def has_signal_handlers(process):
    caught_signals = int(Path(f"/proc/{process.pid}/status").read_text().split("SigCgt:")[1].split()[0], 16)
    return bool(caught_signals & 1 << (signal.SIGTERM - 1))


def is_compiling(process):
    return "Compiling" in process.read_log()


@pytest.mark.parametrize("has_reached_stage", [has_signal_handlers, is_compiling])
def test_sigint_during_startup_exits_with_status_0(probe, start_node, tmp_path, has_reached_stage):
    process = start_node(XDG_CACHE_HOME=str(tmp_path))
    probe.wait_until(partial(has_reached_stage, process))
    for _ in range(2):  # one from the terminal, and one forwarded by launch
        process.send_signal(signal.SIGINT)
        time.sleep(0.01)
    assert process.wait(TIMEOUT_S) == 0


def test_exit_releases_shared_memory(probe, start_node):
    process = start_node()
    probe.wait_for_status(lambda status: status["backend"])
    open_paths = [Path(os.path.realpath(link)) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
    lock_paths = [path for path in open_paths if path.match("/dev/shm/fastrtps_*_el") and "port" not in path.name]
    process.terminate()
    assert process.wait(TIMEOUT_S) == 0
    assert lock_paths
    assert not [path for path in lock_paths if path.exists()]


def test_demo_prints_detections_and_writes_contact_sheet_and_survey(start_node, tmp_path):
    process = start_node(f"output_image:={tmp_path / 'demo.jpg'}", module="demo")
    assert process.wait(2 * TIMEOUT_S) == 0
    frame_lines = [line for line in process.read_log().splitlines() if line.startswith("frame")]
    for weather in ("clear", "rain", "snow"):
        assert np.mean(["nothing" not in line for line in frame_lines if weather in line]) > 0.5
    assert cv2.imread(str(tmp_path / "demo.jpg")).shape[1] > 1500
    [report_path] = tmp_path.glob("survey-*/report.html")
    features = json.loads(report_path.with_name("cracks.geojson").read_text())["features"]
    assert 6 <= len(features) <= 13  # the flight has 10 cracks


def test_detection2darray_type_hash_matches_upstream():
    prefixes = Path(vision_msgs.__file__).parents
    candidates = (prefix / "share/vision_msgs/msg/Detection2DArray.json" for prefix in prefixes)
    description_path = next((path for path in candidates if path.exists()), None)
    if description_path is None:
        pytest.skip("Humble has no type hashes")
    type_hash = json.loads(description_path.read_text())["type_hashes"][0]["hash_string"]
    assert type_hash == "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"


@pytest.mark.usefixtures("pcdetr_backbones")
def test_model_without_image_heads_advertises_neither_mask_nor_restored(probe, start_node, cracked_frame):
    process = start_node("model:=pcdetr", "epsilon:=20")
    assert probe.publish_until_reply(probe.create_publisher(), cracked_frame).detections
    topics = {topic for topic, _ in probe.node.get_publisher_names_and_types_by_node("crack_detector", "/")}
    assert "/crack_detector/annotated" in topics
    assert topics.isdisjoint({"/crack_detector/mask", "/crack_detector/restored"})
    assert process.read_log().count("no restored image, no mask, no epsilon") == 1
