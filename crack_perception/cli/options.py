"""Options that several commands share."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Annotated, Any

import typer

from crack_perception.errors import CrackPerceptionError, SettingError
from crack_perception.inference.config import DETECTOR_SETTINGS, OFFLINE_DEFAULTS, SettingSpec


def with_detector_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command an option for each of the DetectorConfig fields `names`, or by default for all.

    The command receives those that the user passed as the keyword argument `detector_overrides`, by field name.
    """
    settings = [DETECTOR_SETTINGS[name] for name in names or DETECTOR_SETTINGS]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            values = {setting.name: arguments.pop(setting.name) for setting in settings}
            overrides = {name: value for name, value in values.items() if value is not None}
            command(**arguments, detector_overrides=overrides)

        parameters = dict(inspect.signature(command).parameters)
        del parameters["detector_overrides"]
        parameters |= {setting.name: _make_option_parameter(setting) for setting in settings}
        # Typer reads both the signature and the annotations.
        run_command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return run_command

    return decorate


def _make_option_parameter(setting: SettingSpec) -> inspect.Parameter:
    """Build a Typer option whose value is None unless the user passes it."""
    default = getattr(OFFLINE_DEFAULTS, setting.name)
    help_text = setting.description
    if setting.choices:
        help_text += f" One of: {', '.join(setting.choices)}."
    if setting.range:
        help_text += f" From {setting.range.low:g} to {setting.range.high:g}."
    option = typer.Option(help=help_text, show_default=str(setting.none_means if default is None else default))
    annotation = Annotated[setting.value_type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_frame_size(text: str) -> tuple[int, int]:
    """Parse the value of --frame into (width, height)."""
    if not (match := re.fullmatch(r"([1-9]\d{0,4})[xX]([1-9]\d{0,4})", text.strip())):
        raise SettingError(f"--frame must be WIDTHxHEIGHT, such as 1920x1080, got '{text}'")
    return int(match[1]), int(match[2])


def require_extra(name: str) -> AbstractContextManager[None]:
    """Report a failed import in the block as the missing extra `name`."""
    return _report_missing_module(f"pip install '.[{name}]'")


def require_desktop_packages() -> AbstractContextManager[None]:
    """Report a failed import in the block as a package that requirements-flight.txt omits."""
    return _report_missing_module("pip install -r requirements.txt")


@contextmanager
def _report_missing_module(install_command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise CrackPerceptionError(f"{error}; in the package's directory, run: {install_command}") from error
