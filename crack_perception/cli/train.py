"""The `train` command."""

from pathlib import Path
from typing import Annotated

import typer

from crack_perception.cli.options import require_extra


def train(config: Annotated[Path, typer.Argument(help="A YAML file; see docs/training.md.", dir_okay=False)]) -> None:
    """Train a model. Run it again to resume after an interruption."""
    with require_extra("train"):
        from crack_perception.training.config import load_config

        training_config = load_config(config)  # reports a mistake before the slow import of torch
        from crack_perception.training.trainer import Trainer

    Trainer(training_config).run()
    typer.echo(f"The model is {training_config.out / 'last.safetensors'}")
