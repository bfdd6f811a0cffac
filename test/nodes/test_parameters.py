"""The detector node's parameters, set at start-up and through the parameter services."""

import re

import pytest
import yaml
from rcl_interfaces.srv import DescribeParameters, GetParameters, ListParameters
from rclpy.parameter import parameter_value_to_python
from ros_support import TIMEOUT_S
from support import ROOT

from crack_perception.cli.replay_parameters import load_replay_parameters
from crack_perception.inference.config import DetectorConfig
from crack_perception.pipeline.parameters import is_builtin_parameter
from crack_perception.survey.config import SurveyConfig, merge_parameters


def list_parameter_names(probe):
    return sorted(probe.call_service(ListParameters, "list_parameters").result.names)


def dump_parameters(probe):
    """Read all parameters through the services that `ros2 param dump` calls, nested by dots as it writes them."""
    names = list_parameter_names(probe)
    values = probe.call_service(GetParameters, "get_parameters", names=names).values
    return merge_parameters([dict(zip(names, map(parameter_value_to_python, values), strict=True))])


def test_parameter_dump_loads_in_the_node_and_in_replay(probe, start_node, tmp_path):
    assignments = "min_views:=5", "severity_limits.transverse:=[5.0, 20.0]", "epsilon:=60", "confidence_threshold:=0.4"
    process = start_node("autostart:=false", *assignments)
    dump = dump_parameters(probe)
    assert dump["camera_mount"] is dump["severity_limits"]["pothole"] is None
    dump_path = tmp_path / "dump.yaml"
    dump_path.write_text(yaml.dump({"/crack_detector": {"ros__parameters": dump}}))
    process.terminate()
    process.wait(TIMEOUT_S)

    assert load_replay_parameters(dump_path, [], {}) == (
        DetectorConfig(epsilon=60, confidence=0.4),
        SurveyConfig(min_views=5, severity_limits={"transverse": (5, 20)}),
        "",
    )

    probe.detector_name = "/reloaded/crack_detector"  # so that no request goes to the first node's stale endpoints
    dump_path.write_text(yaml.dump({probe.detector_name: {"ros__parameters": dump}}))
    process = start_node(arguments=["--params-file", str(dump_path), "-r", "__ns:=/reloaded"])
    assert dump_parameters(probe) == dump
    assert "no parameter" not in process.read_log()


def test_dynamic_parameters_take_effect_and_invalid_values_are_rejected(probe, start_node, cracked_frame):
    start_node("epsilon:=60")
    camera = probe.create_publisher()

    def detect_scores():
        reply = probe.publish_until_reply(camera, cracked_frame)
        return [detection.results[0].hypothesis.score for detection in reply.detections]

    initial_scores = detect_scores()
    assert initial_scores
    assert probe.set_parameter("epsilon", 60.0).successful
    for name, value in [
        ("epsilon", -1),
        ("epsilon", 1e9),
        ("epsilon", "50"),
        ("epsilon", True),
        ("epsilon", None),
        ("confidence_threshold", 2),
        ("confidence_threshold", float("nan")),
    ]:
        result = probe.set_parameter(name, value)
        assert not result.successful
        assert name in result.reason
    assert not probe.set_parameter("model", "surface").successful
    assert detect_scores() == initial_scores

    assert probe.set_parameter("epsilon", 10_000).successful
    assert detect_scores() != initial_scores
    assert probe.set_parameter("confidence_threshold", 1).successful
    assert detect_scores() == []

    response = probe.call_service(DescribeParameters, "describe_parameters", names=["epsilon", "confidence_threshold"])
    assert [descriptor.floating_point_range[0].to_value for descriptor in response.descriptors] == [10_000, 1]
    assert all(descriptor.description for descriptor in response.descriptors)


@pytest.mark.parametrize(
    ("assignment", "expected_error"),
    [
        ("model:=raod", "raod"),
        ("epsilon:=-5", "epsilon"),
        ("input_size:=8", "input_size"),
        ("transport:=theora", "theora"),
        ("backend:=tpu", "tpu"),
        ("severity_limits.cracks:=[1, 2]", "cracks"),
        ("report_dir:=/dev/null/survey", "/dev/null/survey"),
        ("epsilom:=0.5", "no parameter 'epsilom'; did you mean 'epsilon'"),
        ("modle:=road", "no parameter 'modle'; did you mean 'model'"),
        ("confidence:=0.5", "no parameter 'confidence'; did you mean 'confidence_threshold'"),
    ],
)
def test_invalid_parameter_exits_with_status_1_and_the_reason(start_node, assignment, expected_error):
    process = start_node(assignment)
    assert process.wait(TIMEOUT_S) == 1
    assert expected_error in process.read_log()


def test_unrelated_parameter_only_logs_a_warning(probe, start_node):
    start_node("camera:=front", "imu_topic:=imu", "wheel_radius:=0.1")
    assert "wheel_radius" in probe.wait_for_status(lambda status: status["backend"])["last_warning"]


def read_documented_names():
    """Return the code spans in the first column of the manual's parameter and topic tables."""
    pages = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("node", "survey"))
    tables = re.findall(r"^\| (?:Parameter|Topic) \|.*?\n\n", pages, re.MULTILINE | re.DOTALL)
    first_cells = [row.split("|")[1] for row in "".join(tables).splitlines() if row]
    return {name for cell in first_cells for name in re.findall("`(.+?)`", cell)}


def test_manual_lists_every_parameter_and_published_topic(probe, start_node):
    start_node()
    probe.wait_for_status(lambda status: status["backend"])
    names = [name for name in list_parameter_names(probe) if not is_builtin_parameter(name)]
    parameters = {re.sub(r"\..*", ".CLASS", name) for name in names}
    publishers = probe.node.get_publisher_names_and_types_by_node("crack_detector", "/")
    topics = {topic.replace("/crack_detector", "~") for topic, _ in publishers}
    builtin_topics = {"/rosout", "/parameter_events", "~/transition_event"}
    input_topics = {"image", "image/compressed", "/tf", "/tf_static"}
    assert read_documented_names() - input_topics == parameters | (topics - builtin_topics)
