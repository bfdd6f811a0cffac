import os
import signal
import subprocess
import sys

import pytest
from ros_support import TIMEOUT_S, Probe
from support import ROOT

from crack_perception.fastdds import make_profile_environment


@pytest.fixture
def probe():
    probe = Probe()
    yield probe
    probe.close()


@pytest.fixture
def start_node(probe, tmp_path):
    """Return a function that starts a node process in the probe's domain. Each must exit without a traceback."""
    processes = []

    def start_node(*assignments, arguments=(), module="detector", **environment_overrides):
        command = [sys.executable, "-m", f"crack_perception.nodes.{module}", "--ros-args", *arguments]
        for assignment in assignments:
            command += ["-p", assignment]
        environment = os.environ | make_profile_environment(ROOT / "config/fastdds.xml")
        environment |= {"ROS_DOMAIN_ID": str(probe.domain_id), **environment_overrides}
        log_path = tmp_path / f"{len(processes)}.log"
        with log_path.open("w") as log_file:
            process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)
        process.read_log = log_path.read_text
        processes.append(process)
        return process

    yield start_node
    running_processes = [process for process in processes if process.poll() is None]
    for process in running_processes:
        process.send_signal(signal.SIGINT)
    assert [process.wait(TIMEOUT_S) for process in running_processes] == [0] * len(running_processes)
    for process in processes:
        assert "Traceback" not in process.read_log()
