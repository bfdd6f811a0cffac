"""The launch file, and the node's messages as standard subscribers read them. These need ROS and a colcon build."""

import os
import signal
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from ros_support import TIMEOUT_S, Probe
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray

from crack_perception import Detector
from crack_perception.inference.config import DEFAULT_FRAME_SIZE
from crack_perception.messages.defects import to_cloud
from crack_perception.messages.images import fill_image
from crack_perception.nodes.message_types import create_message

LAUNCH_COMMAND = "ros2", "launch", "crack_perception", "drone.launch.py"
# The repository's launch/ directory imports as a namespace package, so `launch` itself proves nothing.
HAS_LAUNCH = all(find_spec(name) for name in ("launch_ros", "launch_pytest"))
requires_launch = pytest.mark.skipif(not HAS_LAUNCH, reason="launch_ros and launch_pytest need a ROS installation")
# The plane and the offset are set, because a slow machine drops too many of the demo's frames for parallax.
SURVEY_PARAMETERS = """
/uav/crack_detector:
  ros__parameters:
    surface_point: [0.0, 0.0, 0.0]
    time_offset_s: 0.0
"""


@pytest.fixture
def probe(monkeypatch):
    probe = Probe("/uav/crack_detector")
    monkeypatch.setenv("ROS_DOMAIN_ID", str(probe.domain_id))
    yield probe
    probe.close()


@pytest.fixture(scope="module")
def compiled_graphs():
    """Fill the cache for the default model, so that compiling does not count against the probe's timeout."""
    Detector().prepare(*DEFAULT_FRAME_SIZE)


def demo_description(probe, compiled_graphs, tmp_path):
    from ament_index_python.packages import get_package_share_directory
    from launch import LaunchDescription
    from launch.actions import IncludeLaunchDescription
    from launch_pytest.actions import ReadyToTest

    params_file = tmp_path / "parameters.yaml"
    params_file.write_text(SURVEY_PARAMETERS)
    launch_file = os.path.join(get_package_share_directory("crack_perception"), "launch", "drone.launch.py")
    arguments = {
        "demo": "true",
        "namespace": "uav",
        "params_file": str(params_file),
        "epsilon": "60",
        "confidence_threshold": "0.2",
    }
    return LaunchDescription([IncludeLaunchDescription(launch_file, launch_arguments=arguments.items()), ReadyToTest()])


if HAS_LAUNCH:
    import launch_pytest

    demo_description = launch_pytest.fixture(demo_description)
    launch_demo = pytest.mark.launch(fixture=demo_description)
else:
    launch_demo = requires_launch


def get_parameter_values(probe, *names):
    response = probe.call_service(GetParameters, "get_parameters", names=names)
    return [parameter_value_to_python(value) for value in response.values]


def wait_for_detections(probe):
    probe.wait_until(lambda: any(array.detections for array in probe.messages["detections"]))


@launch_demo
def test_launched_demo_publishes_detections_and_applies_arguments(probe):
    wait_for_detections(probe)
    assert get_parameter_values(probe, "epsilon", "confidence_threshold", "model") == [60, 0.2, "road"]
    assert probe.wait_for_status()["topic"] == "/camera/image_raw"


@launch_demo
def test_cv_bridge_reads_published_images(probe):
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    for name, expected_shape in (("restored", (720, 1280, 3)), ("annotated", (720, 1280, 3)), ("mask", (720, 1280))):
        probe.subscribe(name)
        message = probe.wait_until(lambda name=name: probe.messages[name])[0]
        assert bridge.imgmsg_to_cv2(message).shape == expected_shape


@launch_demo
def test_launched_demo_locates_cracks_on_the_road_surface(probe):
    probe.subscribe("cracks", Detection3DArray)
    defects = probe.wait_until(lambda: [defect for array in probe.messages["cracks"] for defect in array.detections])
    position = defects[0].bbox.center.position
    assert abs(position.y) < 2  # the road is 3.84 m wide, and centred on y = 0
    assert position.z == pytest.approx(0, abs=0.2)


def test_sensor_msgs_py_round_trips_point_clouds():
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    points_xyz = np.arange(12.0).reshape(4, 3)
    cloud = to_cloud(create_message, points_xyz, Header())
    np.testing.assert_array_equal(point_cloud2.read_points_numpy(cloud), points_xyz)


def test_cv_bridge_round_trips_images(cracked_frame):
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    for image in (cracked_frame, cracked_frame[..., 0]):
        np.testing.assert_array_equal(bridge.imgmsg_to_cv2(fill_image(Image(), image)), image)


@requires_launch
def test_ros2_launch_arguments_override_params_file_and_sigint_exits_cleanly(probe, tmp_path):
    params_file, report_directory = tmp_path / "parameters.yaml", tmp_path / "flight: 1"
    params_file.write_text("/uav/crack_detector:\n  ros__parameters: {model: surface, epsilon: 10}\n")
    command = [
        *LAUNCH_COMMAND,
        *("namespace:=uav", "demo:=true", "transport:=compressed", "image_topic:=/front", "epsilon:=70"),
        *(f"params_file:={params_file}", f"report_dir:={report_directory}"),
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        try:
            wait_for_detections(probe)
            assert get_parameter_values(probe, "model", "epsilon") == ["surface", 70]
            assert probe.wait_for_status()["topic"] == "/front/compressed"
        finally:
            os.killpg(process.pid, signal.SIGINT)
        log = process.communicate(timeout=TIMEOUT_S)[0]
    assert process.returncode == 0
    assert log.count("finished cleanly") == 2
    assert "Traceback" not in log
    assert (report_directory / "report.html").exists()


@requires_launch
def test_ros2_launch_rejects_missing_params_file(tmp_path):
    command = [*LAUNCH_COMMAND, f"params_file:={tmp_path / 'missing.yaml'}"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert process.returncode
    assert "missing.yaml does not exist" in process.stdout + process.stderr
