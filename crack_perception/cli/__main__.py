"""Entry point of `crack-perception`. Commands import large modules only when run, so that `--help` is fast."""

import logging
import sys
from typing import Annotated

import typer
from rich.logging import RichHandler

from crack_perception.cli.check import check
from crack_perception.cli.console import STDERR_CONSOLE
from crack_perception.cli.detect import detect
from crack_perception.cli.evaluate import evaluate
from crack_perception.cli.export import export
from crack_perception.cli.replay import replay
from crack_perception.cli.report import report
from crack_perception.cli.train import train
from crack_perception.errors import CrackPerceptionError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich formatting makes `--help` 50% slower
)
for command in (detect, replay, report, train, evaluate, export, check):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if not is_requested:
        return
    from importlib.metadata import PackageNotFoundError, version

    try:
        typer.echo(f"crack-perception {version('crack_perception')}")
    except PackageNotFoundError as error:
        raise CrackPerceptionError("crack_perception is not installed; its version is in package.xml") from error
    raise typer.Exit


@app.callback(help="Detect and survey cracks in images, videos and bags, also in bad weather.")
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Declare the options that precede the command."""


def main() -> None:
    package_logger = logging.getLogger("crack_perception")
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(RichHandler(console=STDERR_CONSOLE, show_path=False))
    try:
        app(prog_name="crack-perception")
    except (CrackPerceptionError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
