import sys
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "crack_perception"
SOURCE_DIRECTORY = Path(__file__).resolve().parent  # colcon may run this file through a symbolic link
MANIFEST = ElementTree.parse(SOURCE_DIRECTORY / "package.xml")

TRAIN_REQUIREMENTS = ["accelerate>=1", "faster-coco-eval>=1.8", "matplotlib>=3.7"]
EXPORT_REQUIREMENTS = ["onnx>=1.17", "onnxscript>=0.2"]
TEST_REQUIREMENTS = [
    *TRAIN_REQUIREMENTS,
    *EXPORT_REQUIREMENTS,
    "hypothesis>=6",
    "onnxruntime>=1.20",
    "pycocotools>=2.0.7",
    "pytest>=7,<8.4",  # launch_pytest does not load under pytest 8.4
    "pytest-xdist>=3",
]
LINT_REQUIREMENTS = ["import-linter==2.18", "mypy==2.5.0", "ruff==0.17.9"]


def read_requirements(file_name):
    """Return a requirements file's specifiers, without its comments and pip options."""
    lines = (SOURCE_DIRECTORY / file_name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith(("#", "-"))]


def list_console_scripts():
    """Return the command line's entry point and, in a ROS build, the nodes' entry points.

    colcon runs `install` or `develop`, for which setup.cfg puts scripts in lib/crack_perception, where `ros2 run`
    finds them. pip builds a wheel instead, whose scripts go on PATH.
    """
    scripts = [f"crack-perception = {NAME}.cli.__main__:main"]
    if "install" in sys.argv or "develop" in sys.argv:
        scripts += [f"{node} = {NAME}.nodes.{node}:main" for node in ("detector", "demo_camera")]
    return scripts


setup(
    name=NAME,
    version=MANIFEST.findtext("version"),
    description=MANIFEST.findtext("description"),
    license=" AND ".join(element.text for element in MANIFEST.findall("license")),
    license_files=["LICENSE", "NOTICE"],
    python_requires=">=3.10",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={"": ["py.typed", "*.j2", "weights/*.safetensors"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml", "LICENSE", "NOTICE"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
        (f"share/{NAME}/config/training", glob("config/training/*.yaml")),
    ],
    install_requires=read_requirements("requirements-flight.txt") + read_requirements("requirements.txt"),
    extras_require={
        "train": TRAIN_REQUIREMENTS,
        "export": EXPORT_REQUIREMENTS,
        "test": TEST_REQUIREMENTS,
        "lint": LINT_REQUIREMENTS,
    },
    entry_points={"console_scripts": list_console_scripts()},
    zip_safe=False,
)
