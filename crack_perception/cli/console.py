"""The console that log records and progress bars share, so that neither overwrites the other."""

from rich.console import Console

STDERR_CONSOLE = Console(stderr=True)
