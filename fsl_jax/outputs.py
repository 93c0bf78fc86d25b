"""The files that a user names as output: what each may replace, and who may write it when."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from fsl_jax.console import note
from fsl_jax.errors import UserError
from fsl_jax.files import digest, is_remote, is_stream, real_path, write_atomically

type Named = str | os.PathLike[str]


def same_file_as(path: Named) -> Callable[[Named], bool]:
    """A test of whether another name leads to this file, by whatever links or spelling. It need not exist yet."""
    file = real_path(path)
    status = file.stat() if file.exists() else None

    def is_same(other: Named) -> bool:
        try:
            other_status = os.stat(os.path.expanduser(other))
        except OSError:
            return real_path(other) == file
        return status is not None and os.path.samestat(status, other_status)

    return is_same


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


@dataclasses.dataclass(frozen=True)
class OutputKind:
    """A kind of file that fsl_jax writes. One replaces only an empty file or another of its kind."""

    name: str
    recognises: Callable[[Path], bool]

    def require_free(self, path: Named, inputs: Iterable[Named] = ()) -> None:
        """Call this before the work, so that a wrong name costs none."""
        if is_remote(path):
            return
        if any(map(same_file_as(path), inputs)):
            raise UserError(f"{path} is one of this command's inputs, so it cannot be the output. Name another file.")
        if is_stream(path):
            return
        file = real_path(path)
        folder = next(folder for folder in (*file.parents, file) if folder.exists())
        protected = file.exists() and not (file.is_file() and os.access(file, os.W_OK))
        if protected or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"{path} cannot be written. Name a file in a folder that you may write to.")
        if file.exists() and file.stat().st_size and not self.recognises(file):
            raise UserError(f"{path} exists and is not {self.name}, so it is left as it is. Name another file.")

    def write(self, path: Named, content: bytes) -> None:
        self.require_free(path)  # Again, because the work may have taken hours.
        write_atomically(path, content)


@contextmanager
def taking_turns(path: Named) -> Iterator[None]:
    """Keeps other processes that read, change and write this file waiting, so that none undoes another's change."""
    file = real_path(path)
    if not file.is_file():
        yield
        return
    lock_file = file.with_name(f".{digest([file.name])}.lock")
    lock = filelock.FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        note(f"Waiting for another command to finish with {path}")
        lock.acquire()
    try:
        yield
    finally:
        # While it is still held: a waiter that then locks the removed file notices, and tries again.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
