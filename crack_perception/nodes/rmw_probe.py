"""Import the detector node and print the RMW implementation's name, for `crack-perception check`.

It runs as a subprocess, because rclpy exits the process if the RMW implementation cannot be loaded. It creates no
DDS participant.
"""

from importlib import import_module

from rclpy.utilities import get_rmw_implementation_identifier

if __name__ == "__main__":
    import_module("crack_perception.nodes.detector_node")
    print(get_rmw_implementation_identifier())
