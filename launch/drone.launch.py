"""Start the crack detector and, with demo:=true, a simulated camera for it."""

from collections.abc import Mapping
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from crack_perception.fastdds import make_profile_environment
from crack_perception.inference.config import DETECTOR_SETTINGS

PACKAGE_NAME = "crack_perception"
DEFAULT_IMAGE_TOPIC = "/camera/image_raw"
CONFIG_DIRECTORY = Path(get_package_share_directory(PACKAGE_NAME), "config")
SHUTDOWN_TIMEOUT_S = "120"  # the survey's final revision and report can exceed the default of 5 s
# Launch arguments that override the parameter of the same name in params_file, unless they are empty.
OVERRIDE_DESCRIPTIONS = {
    "transport": "raw or compressed",
    **{setting.ros_name: setting.description.removesuffix(".") for setting in DETECTOR_SETTINGS.values()},
    "use_sim_time": "true to follow /clock",
}


def collect_parameter_overrides(arguments: Mapping[str, str]) -> dict[str, object]:
    """Return the parameters that the launch arguments set."""
    overrides: dict[str, object] = {
        name: LaunchConfiguration(name) for name in OVERRIDE_DESCRIPTIONS if arguments[name]
    }
    if arguments["report_dir"]:
        # Without value_type, a directory named 2027-01-04 would be parsed as a YAML date.
        overrides["report_dir"] = ParameterValue(arguments["report_dir"], value_type=str)
    if arguments["image_topic"] != DEFAULT_IMAGE_TOPIC:
        overrides["image_topic"] = "image"  # the remapped name, so that the argument overrides params_file
    return overrides


def create_nodes(context: LaunchContext) -> list[Node]:
    """Return the detector, and the demo camera under the condition `demo`."""
    arguments = context.launch_configurations
    params_file = Path(arguments["params_file"]).expanduser()
    if not params_file.is_file():  # launch_ros would only warn, and start the node with its defaults
        raise FileNotFoundError(f"params_file {params_file} does not exist")
    common_options = {
        "package": PACKAGE_NAME,
        "namespace": arguments["namespace"],
        "parameters": [params_file, collect_parameter_overrides(arguments)],
        "remappings": [("image", arguments["image_topic"])],
        "additional_env": make_profile_environment(CONFIG_DIRECTORY / "fastdds.xml"),
        "output": "screen",
    }
    demo_condition = IfCondition(LaunchConfiguration("demo"))
    on_detector_exit = Shutdown() if demo_condition.evaluate(context) else None
    return [
        Node(
            executable="detector",
            name="crack_detector",
            sigterm_timeout=SHUTDOWN_TIMEOUT_S,
            on_exit=on_detector_exit,
            **common_options,
        ),
        Node(executable="demo_camera", name="demo_camera", condition=demo_condition, **common_options),
    ]


def generate_launch_description() -> LaunchDescription:
    """Declare the launch arguments, then create the nodes from their values."""
    arguments = {
        "image_topic": (DEFAULT_IMAGE_TOPIC, "the camera's topic; the compressed transport appends /compressed"),
        "namespace": ("", "the detector's namespace"),
        "params_file": (str(CONFIG_DIRECTORY / "detector.yaml"), "the detector's parameter file"),
        "report_dir": ("", "the output directory of the survey and its report; overrides params_file"),
        "demo": ("false", "true to also start a simulated camera"),
        **{name: ("", f"{description}; overrides params_file") for name, description in OVERRIDE_DESCRIPTIONS.items()},
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])
