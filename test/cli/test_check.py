import subprocess

import pytest
from support import COMMAND

SMALL_CASE = "--model", "road-fast", "--frame", "640x360", "--input-size", "320"


def run_check(*arguments):
    return subprocess.run([*COMMAND, "check", *SMALL_CASE, *arguments], capture_output=True, text=True, timeout=900)


def test_working_backend_is_fit_to_fly():
    process = run_check("--backend", "openvino")
    assert process.returncode == 0, process.stdout
    assert "RMW rmw_" in process.stdout
    assert process.stdout.count("ok    openvino [road-fast, boxes") == 3
    assert process.stdout.endswith("Fit to fly with backend:=openvino.\n")


def test_backend_below_min_rate_is_not_fit_to_fly():
    process = run_check("--backend", "torch", "--no-ros", "--min-rate", "1e9")
    assert process.returncode == 1
    assert "ROS 2" not in process.stdout
    assert "To fix: use --model road-fast" in process.stdout
    assert process.stdout.endswith("Not fit to fly. Failed checks: 3.\n")


@pytest.mark.parametrize(
    ("option", "value"), [("--backend", "tpu"), ("--frame", "wide"), ("--model", "missing"), ("--input-size", "7")]
)
def test_invalid_option_is_rejected_before_any_check(option, value):
    process = run_check(option, value)
    assert process.returncode
    assert not process.stdout
    assert value in process.stderr
    assert "Traceback" not in process.stderr
