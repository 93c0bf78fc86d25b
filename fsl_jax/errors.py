"""The exceptions that the command line shows without a traceback."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class NotFinite(UserError):
    """A model's numbers have overflowed."""


class Interrupted(Exception):
    """Training stopped on request, and its state is saved."""


def out_of_space_in(text: str) -> int | None:
    """The number of the error for a full disk that a library's message tells of, if any."""
    return next((code for code in OUT_OF_SPACE if os.strerror(code) in text), None)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one, or lists them all."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."


def look_up[T](registry: Mapping[str, T], name: str, kind: str) -> T:
    if name not in registry:
        raise UserError(f"There is no {kind} '{name}'. {suggestion(name, registry)}")
    return registry[name]


def require_format(found: object, supported: int, what: object) -> None:
    if found != supported:
        raise UserError(f"{what} has format version {found}; this fsl_jax reads {supported}. Upgrade fsl_jax.")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f'{purpose} needs {error.name}. In fsl_jax\'s folder, run: pip install ".[{extra}]"') from None
