"""Entry point of `ros2 run crack_perception detector`."""

from crack_perception.nodes.process import run_node


def main() -> None:
    run_node("crack_perception.nodes.detector_node:DetectorNode")


if __name__ == "__main__":
    main()
