"""The node's survey, fed with the messages of a recorded flight."""

import signal

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from rclpy.serialization import deserialize_message
from ros_support import LATCHED_QOS, SURVEY_ASSIGNMENTS, TIMEOUT_S, MessagePlayer
from rosbags.highlevel import AnyReader
from sensor_msgs.msg import NavSatFix, PointCloud2
from support import ROOT, run_cli
from survey_support import write_bag
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from crack_perception.survey.store import load_survey

LONGITUDINAL_CRACK_CENTER_M = 3, 0.3


def list_boxes(arrays):
    return [[(detection.bbox, detection.results[0].hypothesis) for detection in array.detections] for array in arrays]


def wait_for_latest_message(probe, name, condition):
    return probe.wait_until(lambda: next(filter(condition, probe.messages[name][-1:]), None))


def test_live_survey_matches_replay_and_tolerates_a_time_jump(probe, start_node, recorded_messages, tmp_path):
    bag_path = write_bag(tmp_path / "bag", recorded_messages)
    assert run_cli("replay", bag_path, "--model", "surface", "--out", tmp_path / "replay").returncode == 0
    with AnyReader([tmp_path / "replay/detections"]) as bag:
        expected_boxes = list_boxes(deserialize_message(bytes(data), Detection2DArray) for _, _, data in bag.messages())
    assert any(expected_boxes)

    process = start_node(*SURVEY_ASSIGNMENTS, f"report_dir:={tmp_path / 'live'}")
    player = MessagePlayer(probe, recorded_messages, excluded_topic="/pose")
    assert list_boxes(player.play_messages()) == expected_boxes
    probe.change_state("DEACTIVATE")
    assert (tmp_path / "live/report.html").exists()

    probe.change_state("ACTIVATE")
    player.play_messages()  # the stamps jump back to the start
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_S) == 0
    live_lengths_m, replay_lengths_m = (
        [defect.length_m for defect in load_survey(tmp_path / name).defects] for name in ("live", "replay")
    )
    assert len(live_lengths_m) == 2
    assert live_lengths_m == pytest.approx(replay_lengths_m, rel=0.05)
    assert (tmp_path / "live/cracks.geojson").exists()


def test_survey_publishes_defects_markers_hazards_and_cost(probe, start_node, recorded_messages):
    start_node(*SURVEY_ASSIGNMENTS, "severity_limits.crack:=[5, 18]", "hazard_width_mm:=15.0")
    for name, message_type in (("cracks", Detection3DArray), ("markers", MarkerArray), ("hazards", PointCloud2)):
        probe.subscribe(name, message_type)
    player = MessagePlayer(probe, recorded_messages, excluded_topic="/pose")
    box_ids = {detection.id for array in player.play_messages() for detection in array.detections}
    # The first frames have no parallax yet, so not all 21 are located.
    probe.wait_for_status(lambda status: int(status["located_frames"] or 0) >= 15)
    for name in ("cracks", "markers", "hazards"):
        probe.messages[name].clear()

    defects = wait_for_latest_message(probe, "cracks", lambda array: len(array.detections) == 2)
    assert defects.header.frame_id == "map"
    assert {detection.id for detection in defects.detections} <= box_ids
    box = defects.detections[1].bbox
    assert (box.center.position.x, box.center.position.y) == pytest.approx(LONGITUDINAL_CRACK_CENTER_M, abs=0.06)
    assert box.size.x == pytest.approx(0.8, abs=0.06)

    markers = wait_for_latest_message(probe, "markers", lambda array: len(array.markers) == 4).markers
    assert [(bool(marker.points), bool(marker.text)) for marker in markers] == [(True, False), (False, True)] * 2

    cloud = wait_for_latest_message(probe, "hazards", lambda cloud: cloud.width)
    points = np.frombuffer(cloud.data, "<f4").reshape(-1, 3)
    np.testing.assert_allclose(points.mean(axis=0), (*LONGITUDINAL_CRACK_CENTER_M, 0), atol=0.06)

    probe.subscribe("cost", OccupancyGrid, LATCHED_QOS)
    grid = wait_for_latest_message(probe, "cost", lambda grid: set(grid.data) == {0, 50, 90})
    origin = grid.info.origin.position
    column, row = np.subtract(LONGITUDINAL_CRACK_CENTER_M, (origin.x, origin.y)) / grid.info.resolution
    assert np.reshape(grid.data, (grid.info.height, -1))[round(row), round(column)] == 90


def test_survey_without_obstacles_publishes_no_cloud(probe, start_node, recorded_messages):
    start_node(*SURVEY_ASSIGNMENTS)
    probe.subscribe("hazards", PointCloud2)
    probe.subscribe("cracks", Detection3DArray)
    MessagePlayer(probe, recorded_messages, excluded_topic="/pose").play_messages()
    probe.wait_until(lambda: sum(len(array.detections) == 2 for array in probe.messages["cracks"]) >= 2)
    assert not probe.messages["hazards"]


def test_survey_with_mavros_parameters_is_readable_after_sigkill(probe, start_node, recorded_messages, tmp_path):
    arguments = ["--params-file", str(ROOT / "config/mavros.yaml")]
    process = start_node(*SURVEY_ASSIGNMENTS, f"report_dir:={tmp_path / 'live'}", arguments=arguments)
    remappings = {"/pose": "/mavros/local_position/pose", "/fix": "/mavros/global_position/global"}
    MessagePlayer(probe, recorded_messages, excluded_topic="/tf", remappings=remappings).play_messages()
    probe.wait_for_status(
        lambda status: int(status["located_frames"] or 0) + int(status["unlocated_frames"] or 0) == 21
    )
    process.kill()
    process.wait()
    assert "2 defects" in run_cli("report", tmp_path / "live").stdout
    assert (tmp_path / "live/cracks.geojson").exists()


def test_report_dir_without_poses_warns_with_the_cause(probe, start_node, cracked_frame, tmp_path):
    start_node(f"report_dir:={tmp_path / 'live'}")
    reply = probe.publish_until_reply(probe.create_publisher(), cracked_frame)
    assert {detection.id for detection in reply.detections} == {""}
    assert probe.wait_for_status(lambda status: "set pose_topic" in status["message"])["level"] == DiagnosticStatus.WARN


def test_sensor_topics_resolve_in_the_namespace_and_type_errors_are_reported(probe, start_node, tmp_path):
    start_node(f"report_dir:={tmp_path}", "pose_topic:=pose", arguments=["-r", "__ns:=/uav"])
    other_vehicle_gps = probe.node.create_publisher(NavSatFix, "/other/fix", 1)
    probe.create_publisher("/uav/fix", NavSatFix)  # returns once the node has subscribed
    assert other_vehicle_gps.get_subscription_count() == 0

    probe.node.create_publisher(PointCloud2, "/uav/pose", 1)
    camera = probe.create_publisher("/uav/image")
    image = np.random.default_rng(0).integers(60, 200, (360, 640, 3), np.uint8)
    probe.node.create_timer(0.2, lambda: probe.publish_frame(camera, image))
    status = probe.wait_for_status(lambda status: "pose_topic /uav/pose has type" in status["message"])
    assert status["level"] == DiagnosticStatus.WARN
