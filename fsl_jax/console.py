"""Progress and notes, all on standard error so that standard output holds only results."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Paths and class names may hold brackets and colons, which must print as they are.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    stderr.print(message)


def progress_bar() -> Progress:
    """A bar whose tasks carry a `status` field. It draws nothing unless standard error is a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        TimeRemainingColumn(),
        console=stderr,
        disable=not stderr.is_terminal,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )
