import pytest
from support import ROOT

from crack_perception.fastdds import make_profile_environment
from crack_perception.preflight.middleware import (
    check_fastdds_profile,
    check_receive_buffer,
    check_rmw_settings,
    check_ros,
    check_shared_memory,
    check_zenoh_config,
)
from crack_perception.preflight.results import Status

OLD_VARIABLE, NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE_PATH = ROOT / "config/fastdds.xml"


@pytest.fixture(autouse=True)
def _clear_middleware_environment(monkeypatch):
    for variable in (OLD_VARIABLE, NEW_VARIABLE, "CYCLONEDDS_URI", "ZENOH_CONFIG_OVERRIDE"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(
    ("distribution", "user_variable", "expected_variables"),
    [
        ("humble", None, [OLD_VARIABLE]),
        ("jazzy", OLD_VARIABLE, []),
        ("jazzy", NEW_VARIABLE, [OLD_VARIABLE]),
        ("lyrical", None, [NEW_VARIABLE]),
        ("lyrical", OLD_VARIABLE, []),
        ("rolling", OLD_VARIABLE, [NEW_VARIABLE]),
    ],
)
def test_profile_is_set_unless_distribution_reads_users_variable(
    monkeypatch, distribution, user_variable, expected_variables
):
    monkeypatch.setenv("ROS_DISTRO", distribution)
    if user_variable:
        monkeypatch.setenv(user_variable, "user.xml")
    assert make_profile_environment(PROFILE_PATH) == dict.fromkeys(expected_variables, str(PROFILE_PATH))


@pytest.mark.parametrize(
    ("variable", "path", "expected_status"),
    [(OLD_VARIABLE, PROFILE_PATH, Status.OK), (OLD_VARIABLE, "x.xml", Status.FAIL), (NEW_VARIABLE, "x", Status.WARN)],
)
def test_fastdds_profile_must_exist_under_the_variable_that_humble_reads(monkeypatch, variable, path, expected_status):
    monkeypatch.setenv("ROS_DISTRO", "humble")
    monkeypatch.setenv(variable, str(path))
    assert check_fastdds_profile().status is expected_status


def test_missing_shared_memory_fails(tmp_path):
    assert check_shared_memory(tmp_path).status is Status.OK
    assert check_shared_memory(tmp_path / "missing").status is Status.FAIL


@pytest.mark.parametrize(("limit_bytes", "expected_status"), [(212992, Status.WARN), (2**31 - 1, Status.OK)])
def test_cyclone_dds_needs_a_large_receive_buffer(tmp_path, monkeypatch, limit_bytes, expected_status):
    monkeypatch.setenv("CYCLONEDDS_URI", "file:///cyclonedds.xml")
    (tmp_path / "rmem_max").write_text(f"{limit_bytes}\n")
    assert check_receive_buffer(tmp_path / "rmem_max").status is expected_status


def test_zenoh_needs_shared_memory_enabled(monkeypatch):
    assert check_zenoh_config().status is Status.WARN
    monkeypatch.setenv("ZENOH_CONFIG_OVERRIDE", "transport/shared_memory/enabled=true")
    assert check_zenoh_config().status is Status.OK


@pytest.mark.parametrize(
    ("rmw_name", "expected_subjects"),
    [
        ("rmw_fastrtps_cpp", ["Shared memory", "Fast DDS profile"]),
        ("rmw_cyclonedds_cpp", ["Cyclone DDS"]),
        ("rmw_zenoh_cpp", ["Shared memory", "Zenoh"]),
    ],
)
def test_checks_depend_on_the_rmw_implementation(rmw_name, expected_subjects):
    assert [result.subject for result in check_rmw_settings(rmw_name)] == expected_subjects


def test_rmw_implementation_that_is_not_installed_fails(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_missing_cpp")
    [result] = check_ros()
    assert result.status is Status.FAIL
    assert "rmw_missing_cpp" in result.detail
