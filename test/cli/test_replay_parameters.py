import re

import pytest
from support import ROOT

from crack_perception.cli.replay_parameters import load_replay_parameters
from crack_perception.errors import SettingError
from crack_perception.inference.config import OFFLINE_DEFAULTS
from crack_perception.survey.config import SurveyConfig


@pytest.mark.parametrize(("name", "pose_topic"), [("detector", ""), ("mavros", "/mavros/local_position/pose")])
def test_shipped_parameter_files_load(name, pose_topic):
    assert load_replay_parameters(ROOT / f"config/{name}.yaml", [], {}).survey_config.pose_topic == pose_topic


def test_options_override_assignments_which_override_the_file(tmp_path):
    params_file = tmp_path / "params.yaml"
    params_file.write_text("/**: {ros__parameters: {model: file, min_views: 2, input_size: 320}}")
    parameters = load_replay_parameters(params_file, ["min_views:=5", "model:=assignment"], {"model": "option"})
    assert parameters.detector_config.model == "option"
    assert parameters.survey_config.min_views == 5
    assert parameters.detector_config.input_size == 320


def test_null_values_and_builtin_parameters_of_a_dump_are_ignored(tmp_path):
    params_file = tmp_path / "dump.yaml"
    params_file.write_text(
        """
        /uav/crack_detector:
          ros__parameters:
            camera_mount: null
            image_topic: image
            qos_overrides: {/clock: {subscription: {depth: 1}}}
            severity_limits: {pothole: null, repair: null, transverse: [5.0, 20.0]}
            start_type_description_service: true
            use_sim_time: false
        """
    )
    expected_survey_config = SurveyConfig(severity_limits={"transverse": (5, 20)})
    assert load_replay_parameters(params_file, [], {}) == (OFFLINE_DEFAULTS, expected_survey_config, "")


@pytest.mark.parametrize(
    "assignment",
    ["min_veiws:=2", "camera_mount:=[1, 2]", "confidence_threshold:=2", "backend:=tpu", "min_views:=[", "min_views"],
)
def test_error_names_the_invalid_parameter(assignment):
    with pytest.raises(SettingError, match=re.split(r"\W", assignment)[0]):
        load_replay_parameters(None, [assignment], {})
