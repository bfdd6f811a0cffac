import subprocess
import sys
from importlib.metadata import version

import pytest
from support import run_cli
from typer.testing import CliRunner

from crack_perception.cli.__main__ import app
from crack_perception.errors import SettingError
from crack_perception.inference.config import DETECTOR_SETTINGS


def test_version_option_prints_installed_version():
    result = run_cli("--version")
    assert (result.returncode, result.stdout) == (0, f"crack-perception {version('crack_perception')}\n")


@pytest.mark.parametrize("command", ["detect", "replay"])
def test_command_has_an_option_for_each_detector_setting(command):
    help_text = CliRunner().invoke(app, [command, "--help"]).stdout
    assert [name for name in DETECTOR_SETTINGS if f"--{name.replace('_', '-')} " not in help_text] == []


@pytest.mark.parametrize("command", ["detect", "replay"])
def test_out_of_range_detector_option_is_rejected(command, tmp_path):
    with pytest.raises(SettingError, match=r"input_size .*\b8\b"):
        CliRunner().invoke(app, [command, str(tmp_path), "--input-size", "8"], catch_exceptions=False)


def test_replay_without_rosbags_prints_install_command(tmp_path):
    script = "import sys; sys.modules['rosbags'] = None; from crack_perception.cli.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", script, "replay", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.strip().endswith("run: pip install -r requirements.txt")
