"""Run-time checks of what flight code loads. The static import rules are in pyproject.toml."""

import subprocess
import sys

DETECTION_SCRIPT = """
import sys

sys.modules.update(dict.fromkeys(["accelerate", "faster_coco_eval", "matplotlib", "rclpy", "rosbags"]))
network_events = []


def record_network_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        network_events.append(event)


sys.addaudithook(record_network_event)

from crack_perception import Detector
from crack_perception.inference.backends.base import EngineSpec, Heads
from crack_perception.inference.backends.openvino import compile_graph
from crack_perception.models.checkpoint import Checkpoint
from crack_perception.simulation.flight import SimulatedFlight

# Detector compiles in a child process, which the audit hook does not cover.
compile_graph(EngineSpec(Checkpoint.open("surface"), (320, 256), Heads.MASK))
assert len(Detector("surface", input_size=320)(SimulatedFlight().render_frame(25)).boxes)
assert not network_events
assert not sys.modules.get("openvino_telemetry")
"""


def test_detection_needs_no_training_library_and_makes_no_network_call(tmp_path):
    subprocess.run([sys.executable, "-c", DETECTION_SCRIPT], check=True, cwd=tmp_path)
