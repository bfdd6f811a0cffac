"""Errors in flight: the node keeps running, reports the cause in diagnostics, and recovers."""

import re
import resource
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from ros_support import Probe
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from survey_support import SimulatedSurvey, make_leg

from crack_perception.messages.images import fill_image
from crack_perception.nodes.demo_camera_node import SimulatedSensorPublisher
from crack_perception.simulation.flight import SimulatedFlight
from crack_perception.survey.store import SurveyStore, load_survey

HOVER_SURFACE_ASSIGNMENT = "surface_point:=[0.0, 0.0, 0.0]"  # a repeated image has no parallax


@dataclass(frozen=True)
class DroneState:
    image: np.ndarray
    position_m: tuple
    stamp_s: float = 100
    stamp_increment_s: float = 0.1


class SimulatedDrone:
    """Publishes one frame of the demo flight at half size, with its sensor messages, while waiting for a status."""

    def __init__(self, probe, image):
        self.state = DroneState(cv2.resize(image, (640, 360)), SimulatedFlight().get_position_m(25))
        self._probe = probe
        self._camera = probe.create_publisher()
        self._sensor_publisher = SimulatedSensorPublisher(probe.node, "/image", image_scale=0.5)

    def publish_frame(self):
        self.state = replace(self.state, stamp_s=self.state.stamp_s + self.state.stamp_increment_s)
        header = Header(frame_id="lens")
        header.stamp.sec, header.stamp.nanosec = divmod(round(self.state.stamp_s * 1000) * 10**6, 10**9)
        self._sensor_publisher.publish(header, self.state.position_m)
        self._camera.publish(fill_image(Image(header=header), self.state.image))

    def wait_for_message(self, text, level=DiagnosticStatus.WARN):
        timer = self._probe.node.create_timer(0.1, self.publish_frame)
        status = self._probe.wait_for_status(lambda status: text in status["message"] and status["level"] == level)
        self._probe.node.destroy_timer(timer)
        return status

    def wait_until_ok(self):
        return self.wait_for_message("Detecting", DiagnosticStatus.OK)


def test_node_reports_and_recovers_from_invalid_stamps_poses_and_images(probe, start_node, cracked_frame, tmp_path):
    start_node(f"report_dir:={tmp_path}", HOVER_SURFACE_ASSIGNMENT)
    drone = SimulatedDrone(probe, cracked_frame)
    image = drone.state.image
    initial_located_count = int(drone.wait_until_ok()["located_frames"])
    for changes, expected_message in [
        ({"stamp_increment_s": 0}, "stamps are repeated"),
        ({"stamp_increment_s": -0.1}, "stamps are going backwards"),
        ({"stamp_increment_s": 0, "stamp_s": 0}, "stamps are zero"),
        ({"position_m": (np.nan,) * 3}, "no pose"),
        ({"image": image[:, 8:]}, "CameraInfo is for 640x360"),
        ({"image": image // 20}, "flagged as dark"),
        ({"image": cv2.GaussianBlur(image, (0, 0), 5)}, "flagged as blurred"),
    ]:
        original_values = {name: getattr(drone.state, name) for name in changes}
        drone.state = replace(drone.state, **changes)
        drone.wait_for_message(expected_message)
        drone.state = replace(drone.state, **original_values)
        status = drone.wait_until_ok()
    assert int(status["flawed_frames"]) > 0
    assert int(status["located_frames"]) > initial_located_count
    assert status["failed_frames"] == "0"


def test_hover_without_a_sensor_publishes_detections_and_explains_the_missing_sizes(
    probe, start_node, cracked_frame, tmp_path
):
    start_node(f"report_dir:={tmp_path}")
    status = SimulatedDrone(probe, cracked_frame).wait_for_message("nothing gives the surface's distance")
    assert (status["scale_source"], status["defects"], status["located_frames"]) == ("none", "0", "0")
    assert probe.wait_until(lambda: probe.messages["detections"])[-1].detections


def test_detection_and_survey_continue_while_the_disk_is_full(probe, start_node, cracked_frame, tmp_path):
    process = start_node(f"report_dir:={tmp_path}", HOVER_SURFACE_ASSIGNMENT)
    drone = SimulatedDrone(probe, cracked_frame)
    drone.wait_until_ok()

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    drone.wait_for_message("cannot be written", DiagnosticStatus.ERROR)
    probe.messages["detections"].clear()
    drone.wait_for_message("cannot be written", DiagnosticStatus.ERROR)
    assert probe.wait_until(lambda: probe.messages["detections"])[-1].detections
    saved_frame_count = load_survey(tmp_path).metadata.located_frame_count

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    drone.wait_until_ok()
    probe.wait_until(lambda: load_survey(tmp_path).metadata.located_frame_count > saved_frame_count)


def test_survey_started_on_a_full_disk_is_saved_once_space_is_available(two_crack_ground, tmp_path):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard_limit))
    try:
        survey = SimulatedSurvey(SurveyStore.create(tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert (tmp_path / "survey.db").stat().st_size == 0
    survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))
    assert len(load_survey(tmp_path).defects) == 2


def read_resource_usage(pid):
    """Return resident memory in MB, thread count and open file count."""
    fields = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    open_file_count = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return np.array([int(fields["VmRSS"]) // 1024, int(fields["Threads"]), open_file_count])


def test_lifecycle_cycles_under_load_leak_no_memory_threads_or_files(probe, start_node, cracked_frame):
    process = start_node()
    drone = SimulatedDrone(probe, cracked_frame)
    drone.wait_until_ok()
    probe.node.create_timer(0.05, drone.publish_frame)

    def run_cycles(cycle_count):
        for cycle in range(cycle_count):
            probe.change_state("DEACTIVATE", "CLEANUP", "CONFIGURE", "ACTIVATE")
            assert probe.set_parameter("epsilon", 10 + cycle).successful
        drone.wait_until_ok()

    run_cycles(3)
    initial_usage = read_resource_usage(process.pid)
    run_cycles(20)
    np.testing.assert_array_less(read_resource_usage(process.pid) - initial_usage, [150, 4, 4])
    assert probe.messages["detections"][-1].detections


def test_nodes_in_two_namespaces_share_an_empty_cache(probe, start_node, cracked_frame, tmp_path):
    images = {"left": cracked_frame, "right": np.full_like(cracked_frame, 150)}
    for namespace in images:
        start_node("input_size:=256", arguments=["-r", f"__ns:=/{namespace}"], XDG_CACHE_HOME=str(tmp_path / "cache"))
    detections = {}
    for namespace, image in images.items():
        namespace_probe = Probe(f"/{namespace}/crack_detector", probe.domain_id)
        camera = namespace_probe.create_publisher(f"/{namespace}/image")
        detections[namespace] = namespace_probe.publish_until_reply(camera, image).detections
        namespace_probe.close()
    assert detections["left"]
    assert not detections["right"]
    assert len(list(tmp_path.glob("cache/*/*"))) == 3  # one entry for each set of heads
