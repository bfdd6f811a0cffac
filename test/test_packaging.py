import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement
from support import ROOT

JETSON_ENVIRONMENT = {"platform_release": "5.15.148-tegra", "python_version": "3.10"}
FILES_OUTSIDE_PACKAGE = shutil.ignore_patterns(".*", "*.egg-info", "build", "install", "log", "runs", "data", "test")


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A copy of the source tree, since setuptools writes into it."""
    directory = shutil.copytree(ROOT, tmp_path_factory.mktemp("packaging") / "source", ignore=FILES_OUTSIDE_PACKAGE)
    shutil.copytree(ROOT / "crack_perception", directory / "crack_perception", dirs_exist_ok=True)
    return directory


@pytest.fixture(scope="module")
def wheel(source_directory):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(command, cwd=source_directory, check=True)
    with zipfile.ZipFile(next(source_directory.glob("*.whl"))) as archive:
        yield archive


def read_dist_info(wheel, file_name):
    return wheel.read(next(name for name in wheel.namelist() if name.endswith(f".dist-info/{file_name}")))


def test_wheel_has_only_the_command_line_entry_point(wheel):
    lines = read_dist_info(wheel, "entry_points.txt").decode().splitlines()
    assert [line.split()[0] for line in lines if "=" in line] == ["crack-perception"]


def test_wheel_contains_every_file_of_the_package(wheel):
    paths = (path for path in (ROOT / "crack_perception").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {path.relative_to(ROOT).as_posix() for path in paths} - set(wheel.namelist()) == set()


def test_wheel_metadata_has_the_manifest_version_and_the_non_commercial_licence(wheel):
    metadata = message_from_bytes(read_dist_info(wheel, "METADATA"))
    assert metadata["Version"] == ElementTree.parse(ROOT / "package.xml").findtext("version")
    assert "NonCommercial" in metadata["License"]


def test_requirements_accept_jetpack_builds_and_omit_openvino_on_a_jetson(wheel):
    metadata = message_from_bytes(read_dist_info(wheel, "METADATA"))
    specifiers = {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, metadata.get_all("Requires-Dist"))
        if not requirement.marker or requirement.marker.evaluate(JETSON_ENVIRONMENT)
    }
    assert "2.5.0a0+872d972e41.nv24.8" in specifiers["torch"]
    assert "0.20.0a0+afc54f7" in specifiers["torchvision"]
    assert "openvino" not in specifiers


def test_flight_modules_import_without_the_bag_libraries_or_openvino():
    script = """
import sys
sys.modules.update(dict.fromkeys(["rosbags", "lz4", "backports.zstd", "ruamel", "openvino"]))
import crack_perception.cli.__main__, crack_perception.nodes.detector_node, crack_perception.preflight.checklist
"""
    subprocess.run([sys.executable, "-c", script], check=True)
