"""Entry point of `ros2 run crack_perception demo_camera`, which publishes the simulated flight in a loop."""

from crack_perception.nodes.process import run_node


def main() -> None:
    run_node("crack_perception.nodes.demo_camera_node:DemoCamera")


if __name__ == "__main__":
    main()
