"""Checks of ROS 2, and of what its middleware needs to carry large images."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from crack_perception.fastdds import get_profile_variables
from crack_perception.preflight.results import CheckResult, Status

_MIB = 2**20
# One segment for the camera and one for the node, of the size in config/fastdds.xml. Zenoh's are 48 MiB.
MIN_SHARED_MEMORY_BYTES = 2 * 64 * _MIB
MIN_RECEIVE_BUFFER_BYTES = 10 * _MIB
_ROS_REMEDY = (
    "source /opt/ros/DISTRO/setup.bash, then run the README's rosdep and pip commands. "
    "To check a machine that does not run the node, pass --no-ros"
)


def check_ros() -> Iterator[CheckResult]:
    """Check that the node imports, then check the settings of the RMW implementation that it would use."""
    command = [sys.executable, "-m", "crack_perception.nodes.rmw_probe"]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if probe.returncode:
        reason = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        yield CheckResult(Status.FAIL, "ROS 2", f"the node cannot be imported: {reason}", _ROS_REMEDY)
        return
    rmw_name = probe.stdout.split()[-1]
    yield CheckResult(Status.OK, "ROS 2", f"ROS_DISTRO={os.environ.get('ROS_DISTRO', '(unset)')}, RMW {rmw_name}")
    yield from check_rmw_settings(rmw_name)


def check_rmw_settings(rmw_name: str) -> list[CheckResult]:
    """Check the settings without which this RMW implementation drops or delays large images."""
    if "fastrtps" in rmw_name or "fastdds" in rmw_name:
        return [check_shared_memory(), check_fastdds_profile()]
    if "cyclonedds" in rmw_name:
        return [check_receive_buffer()]
    if "zenoh" in rmw_name:
        return [check_shared_memory(), check_zenoh_config()]
    return []


def check_shared_memory(directory: Path = Path("/dev/shm")) -> CheckResult:
    """Check that the camera's and the node's shared-memory segments fit."""
    free_bytes = shutil.disk_usage(directory).free if directory.is_dir() else 0
    detail = f"{free_bytes // _MIB} MiB free in {directory}"
    if free_bytes >= MIN_SHARED_MEMORY_BYTES:
        return CheckResult(Status.OK, "Shared memory", detail)
    return CheckResult(
        Status.FAIL,
        "Shared memory",
        f"{detail}; the camera and the node need {MIN_SHARED_MEMORY_BYTES // _MIB} MiB",
        "in Docker, pass --ipc=host or --shm-size=512m; `fastdds shm clean` removes the segments of killed processes",
    )


def check_fastdds_profile() -> CheckResult:
    """Check that a camera started from this shell would load a Fast DDS profile."""
    variables = get_profile_variables()
    remedy = f"export {variables[0]}=$(ros2 pkg prefix --share crack_perception)/config/fastdds.xml"
    for variable in variables:
        if path := os.environ.get(variable):
            if Path(path).is_file():
                return CheckResult(Status.OK, "Fast DDS profile", f"{variable}={path}")
            return CheckResult(Status.FAIL, "Fast DDS profile", f"{variable}={path} is not a file", remedy)
    detail = f"{variables[0]} is not set; a best-effort camera started without it loses most large images"
    return CheckResult(Status.WARN, "Fast DDS profile", detail, remedy)


def check_receive_buffer(limit_path: Path = Path("/proc/sys/net/core/rmem_max")) -> CheckResult:
    """Check that Cyclone DDS can have a socket receive buffer that holds a large image."""
    remedy = (
        "sudo sysctl -w net.core.rmem_max=2147483647, and set SocketReceiveBufferSize in CYCLONEDDS_URI "
        "(docs/installation.md)"
    )
    try:
        limit_bytes = int(limit_path.read_text())
    except OSError as error:  # some containers hide it
        return CheckResult(Status.WARN, "Cyclone DDS", f"net.core.rmem_max is unreadable: {error}", remedy)
    uri = os.environ.get("CYCLONEDDS_URI")
    detail = f"net.core.rmem_max={limit_bytes}, CYCLONEDDS_URI={uri or '(unset)'}"
    if uri and limit_bytes >= MIN_RECEIVE_BUFFER_BYTES:
        return CheckResult(Status.OK, "Cyclone DDS", detail)
    return CheckResult(Status.WARN, "Cyclone DDS", f"{detail}; large images may be dropped", remedy)


def check_zenoh_config() -> CheckResult:
    """Check that Zenoh is configured to send images through shared memory."""
    setting = "transport/shared_memory/enabled=true"
    if setting in os.environ.get("ZENOH_CONFIG_OVERRIDE", ""):
        return CheckResult(Status.OK, "Zenoh", setting)
    return CheckResult(
        Status.WARN,
        "Zenoh",
        "ZENOH_CONFIG_OVERRIDE does not enable shared memory, so images may go through TCP",
        f"export ZENOH_CONFIG_OVERRIDE='{setting}' for the camera and the node",
    )
