import logging
import os

import pytest
from huggingface_hub import constants
from hypothesis import settings
from support import write_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# In a ROS workspace, launch's pytest plugins install a logger class that does not propagate, which empties caplog.
logging.setLoggerClass(logging.Logger)

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
os.environ["HF_HOME"] = constants.HF_HOME  # keeps downloaded backbones outside the temporary XDG_CACHE_HOME


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache_and_logs(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["ROS_LOG_DIR"] = str(tmp_path_factory.mktemp("ros-log"))


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """A directory with images/, masks/ and coco.json."""
    return write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def road_detector():
    from crack_perception import Detector

    return Detector("road")


@pytest.fixture(scope="session")
def pcdetr_backbones():
    """Skip the test unless PCDETR's backbone weights are cached or can be downloaded."""
    from crack_perception.errors import CheckpointError
    from crack_perception.models.pcdetr.config import PcdetrConfig
    from crack_perception.models.registry import build_network

    try:
        build_network(PcdetrConfig(), 1)
    except CheckpointError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def cracked_frame():
    from crack_perception.simulation.flight import SimulatedFlight

    return SimulatedFlight().render_frame(25)


@pytest.fixture(scope="session")
def two_crack_ground():
    """A transverse crack at x = 1 m (14 mm by 1.2 m) and a longitudinal one at x = 3 m (22 mm by 0.8 m)."""
    from survey_support import SyntheticGround, make_crack_points

    return SyntheticGround(
        (make_crack_points((1, -0.6), (1, 0.6)), 0.014), (make_crack_points((2.6, 0.3), (3.4, 0.3), 1), 0.022)
    )


@pytest.fixture(scope="session")
def recorded_messages(two_crack_ground):
    """The messages of a 21-frame flight over `two_crack_ground`, with the map's x axis pointing north."""
    from survey_support import generate_flight_messages, make_leg

    return list(generate_flight_messages(two_crack_ground, make_leg(0, 4), map_yaw_deg=90))
