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


def how_to_set(key: str, value: object) -> str:
    """A setting of how data is read, as each command spells it."""
    return f"--{key}={value} (--config.data.{key}={value} in train)"


@contextmanager
def blaming(path: object, kind: str) -> Iterator[None]:
    """Around the reading of a user's file. A damaged one can raise any error at all from inside a library."""
    try:
        yield
    except (UserError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in OUT_OF_SPACE:
            raise
        cause = ascii(str(error) or type(error).__name__)[1:-1][:200]
        raise UserError(f"{path} is truncated or damaged, or is not {kind} ({cause}). Get a fresh copy.") from None


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f'{purpose} needs {error.name}. In fsl_jax\'s folder, run: pip install ".[{extra}]"') from None
