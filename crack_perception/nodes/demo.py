"""Entry point of `make demo`."""

from crack_perception.nodes.process import run_node


def main() -> None:
    run_node("crack_perception.nodes.demo_node:Demo")


if __name__ == "__main__":
    main()
