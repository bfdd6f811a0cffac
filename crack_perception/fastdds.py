"""The environment variables that name Fast DDS's XML profile. Standard library only: the launch file imports this."""

import os

_FASTDDS_2_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_FASTDDS_3_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"


def get_profile_variables() -> tuple[str, ...]:
    """Return the variables that $ROS_DISTRO reads, the preferred one first."""
    distribution = os.environ.get("ROS_DISTRO") or "jazzy"  # the Jazzy wheels from PyPI do not set it
    if distribution in ("humble", "iron", "jazzy"):
        return (_FASTDDS_2_VARIABLE,)
    if distribution in ("kilted", "lyrical"):  # these still read the old name, with a deprecation warning
        return _FASTDDS_3_VARIABLE, _FASTDDS_2_VARIABLE
    return (_FASTDDS_3_VARIABLE,)


def make_profile_environment(profile_path: os.PathLike[str]) -> dict[str, str]:
    """Return the variable that selects `profile_path`, or none if the environment already selects a profile."""
    variables = get_profile_variables()
    if any(variable in os.environ for variable in variables):
        return {}
    return {variables[0]: os.fspath(profile_path)}
