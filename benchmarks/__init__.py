"""Speed and accuracy against Ultralytics. Run each from the repository's root, with `python -m benchmarks.NAME`."""

import os

# Disable the libraries' telemetry, and Ultralytics' automatic package installation.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")
