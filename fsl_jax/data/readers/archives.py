"""Unpacking a dataset's archive into the cache, and telling a failed download from data."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO, cast

import filelock

from fsl_jax.console import note
from fsl_jax.errors import UserError
from fsl_jax.files import cache_folder, digest

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def require_not_web_page(path: Path, origin: str = "") -> None:
    with path.open("rb") as file:
        start = file.read(512).lower()
    if b"<html" in start or b"<!doctype html" in start:
        raise UserError(
            f"{origin or path} is a saved HTML page, not data. The link probably led to a sign-in page: "
            "download the file in a browser."
        )


def unpacked(archive: Path) -> Path:
    stat = archive.stat()
    home = cache_folder() / "unpacked" / digest([str(archive)])
    folder, partial = home / digest([stat.st_size, stat.st_mtime_ns]), home / "partial"
    with filelock.FileLock(home / "lock"):
        if folder.exists():
            return folder
        require_not_web_page(archive)
        note(f"Unpacking {archive}")
        for outdated in home.glob("*/"):
            shutil.rmtree(outdated)
        try:
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(archive) as zipped:
                    zipped.extractall(partial)
            else:
                with tarfile.open(archive) as tar:
                    tar.extractall(partial, filter="data")
                    # A whole archive ends in a block of zeros. Without this check, one cut between files would pass.
                    stream = cast(BinaryIO, tar.fileobj)
                    stream.seek(tar.offset)
                    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                        raise EOFError("its end is missing")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise UserError(f"{archive} is a truncated or damaged archive ({error}). Download it again.") from None
        partial.mkdir(exist_ok=True)
        return partial.rename(folder)
