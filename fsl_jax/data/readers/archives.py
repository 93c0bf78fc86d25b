"""Unpacking an archive into the cache, and telling a failed download from data."""

import copy
import dataclasses
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, cast

import filelock

from fsl_jax.console import note
from fsl_jax.data.readers.encodings import names_encoding
from fsl_jax.errors import UserError, blaming
from fsl_jax.files import cache_folder, digest

SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
# An archive may unpack to a gigabyte, or beyond that to this many times its own size. Images hardly compress.
ALWAYS_ALLOWED, MOST_GROWTH = 10**9, 50
# What even an empty file takes on a disk.
BLOCK = 4096
DEFLATE64, ENCRYPTED, NAMED_IN_UTF8 = 9, 0x1, 0x800
# Part of the unpacked folder's name. Raise it when an archive would unpack to other names.
REVISION = 2


@dataclasses.dataclass(frozen=True)
class Member(os.PathLike):
    """A file that opens from the cache, and is shown as lying in its archive."""

    file: str
    shown: str

    def __fspath__(self) -> str:
        return self.file

    def __str__(self) -> str:
        return self.shown


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def located(path: str) -> str | Member | None:
    """The file that a path names, also if it leads through an archive."""
    if os.path.isfile(path):
        return path
    for archive in filter(is_archive, Path(path).parents):
        if (file := unpacked(archive) / Path(path).relative_to(archive)).is_file():
            return Member(str(file), path)
    return None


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
    home = cache_folder() / "unpacked" / digest([str(archive.resolve())])
    folder, partial = home / digest([stat.st_size, stat.st_mtime_ns, REVISION]), home / "partial"
    if folder.exists():
        return folder
    with filelock.FileLock(home / "lock"):
        if folder.exists():
            return folder
        require_not_web_page(archive)
        note(f"Unpacking {archive}")
        for outdated in home.glob("*/"):
            shutil.rmtree(outdated)
        partial.mkdir()
        try:
            with blaming(archive, "an archive"):
                (_unzip if archive.suffix.lower() == ".zip" else _untar)(archive, partial)
            return partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _require_room(archive: Path, target: Path, sizes: Iterable[int]) -> None:
    """It stops reading `sizes` at the limit."""
    allowed = max(ALWAYS_ALLOWED, MOST_GROWTH * archive.stat().st_size)
    limit, total = min(allowed, 0.9 * shutil.disk_usage(target).free), 0
    for size in sizes:
        if (total := total + size + BLOCK) > limit:
            rule = f"{MOST_GROWTH} times its size, or 1 GB" if limit == allowed else "nine tenths of the free space"
            raise UserError(
                f"{archive} would unpack to more than {limit / 1e9:,.1f} GB, which is the limit ({rule}). "
                "If you trust it, unpack it yourself and name the folder."
            )


def _encoding(archive: Path, names: list[bytes]) -> str:
    folders = b"\n".join(name.replace(b"\\", b"/").rpartition(b"/")[0] for name in names)
    # Only the folders' names become classes. Any one-byte encoding keeps the files' apart.
    if (encoding := names_encoding(b"\n".join(names))) or folders.isascii():
        return encoding or "cp850"
    raise UserError(
        f"{archive} names its folders in a legacy encoding, and they are too few to tell which. "
        "Unpack it yourself, and name the folder."
    )


def _unzip(archive: Path, target: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        if any(member.flag_bits & ENCRYPTED for member in members):
            raise UserError(f"{archive} needs a password. Unpack it yourself, and name the folder.")
        _require_room(archive, target, (member.file_size for member in members))
        unstated = (m for m in members if not m.flag_bits & NAMED_IN_UTF8 and m.filename == m.orig_filename)
        if legacy := [
            (member, member.filename.encode("cp437")) for member in unstated if not member.filename.isascii()
        ]:
            encoding = _encoding(archive, [name for _, name in legacy])
            for member, name in legacy:
                member.filename = name.decode(encoding)
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # As PowerShell writes them.
            if member.compress_type == DEFLATE64:
                _extract_deflate64(zipped, member, target)
            else:
                zipped.extract(member, target)


def _extract_deflate64(zipped: zipfile.ZipFile, member: zipfile.ZipInfo, target: Path) -> None:
    """zipfile lacks this method, which Windows uses for large archives. So it extracts the bytes as they are stored."""
    import inflate64

    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    if (file := Path(zipped.extract(stored, target))).is_dir():
        return
    packed, inflater, checksum = file.rename(target / ".packed"), inflate64.Inflater(), 0
    with packed.open("rb") as source, file.open("wb") as output:
        while (piece := source.read(BLOCK)) and output.tell() <= member.file_size:
            output.write(content := inflater.inflate(piece))
            checksum = zlib.crc32(content, checksum)
        if (checksum, output.tell()) != (member.CRC, member.file_size):
            raise zipfile.BadZipFile(f"the checksum of {member.filename} is wrong")
    packed.unlink()


def _untar(archive: Path, target: Path) -> None:
    with tarfile.open(archive, encoding="utf-8") as tar:
        _require_room(archive, target, (member.size for member in tar))
        members = tar.getmembers()
        # A whole archive ends in a block of zeros. Without this check, one cut between files would pass.
        stream = cast(BinaryIO, tar.fileobj)
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end is missing")
        while stream.read(2**20):  # To the compressed stream's own checksum.
            pass
        names = ((member, member.name.encode(errors="surrogateescape")) for member in members)
        if legacy := [(member, name) for member, name in names if name.decode(errors="replace") != member.name]:
            encoding = _encoding(archive, [name for _, name in legacy])
            for member, name in legacy:
                member.name = name.decode(encoding.replace("cp850", "cp1252"))
        tar.extractall(target, filter="data")
