"""The prepared store: a source decoded once into a memory-mapped array of square RGB images."""

import dataclasses
import hashlib
import os
import shutil
from array import array
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import filelock
import numpy as np

from fsl_jax.console import note, progress_bar
from fsl_jax.cores import usable_cores
from fsl_jax.data.decoding import IMAGES_A_JOB, Decoder
from fsl_jax.data.records import Source, composed
from fsl_jax.errors import UserError, require_format
from fsl_jax.files import cache_folder, digest, read_json, write_json

FORMAT_VERSION = 1
SPLITS = ("", "train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Store:
    images: np.ndarray
    labels: np.ndarray  # Positions in `classes`.
    splits: np.ndarray  # Positions in `SPLITS`.
    classes: tuple[str, ...]
    fingerprint: str  # Of the pixels, classes and splits, in order.
    form: str
    full_size: bool  # No image had more pixels than are stored, so this store serves any larger size too.
    framing: str = "centre"

    @classmethod
    def open(cls, folder: Path) -> "Store":
        index = read_json(folder / "store.json")
        require_format(index["format_version"], FORMAT_VERSION, folder)
        labels, splits = np.load(folder / "labels.npy"), np.load(folder / "splits.npy")
        shape = (len(labels), index["side"], index["side"], 3)
        if (folder / "images.u8").stat().st_size != np.prod(shape):
            raise UserError(f"The prepared data in {folder} is damaged. Delete that folder to have it prepared again.")
        images = np.asarray(np.memmap(folder / "images.u8", np.uint8, "r", shape=shape))
        described = {key: index[key] for key in ("fingerprint", "form", "full_size", "framing") if key in index}
        return cls(images, labels, splits, tuple(index["classes"]), **described)

    def relabelled(self, names: Sequence[str]) -> "Store":
        """The store that the same images would make with these class names, one for each."""
        classes, labels = np.unique(names, return_inverse=True)
        labels = labels.astype(np.int32)
        fingerprint = _fingerprint(hashlib.sha256(self.images.data), labels, self.splits, classes.tolist())
        return dataclasses.replace(self, labels=labels, classes=tuple(classes.tolist()), fingerprint=fingerprint)


def _fingerprint(pixels: "hashlib._Hash", labels: np.ndarray, splits: np.ndarray, classes: list[str]) -> str:
    pixels.update(labels.tobytes() + splits.tobytes() + repr(classes).encode())
    return pixels.hexdigest()[:16]


def _stores_of(identity: object) -> Path:
    """Where all that is prepared from one source lies: a folder for each of its versions, and in it each size."""
    return cache_folder() / "data" / digest([identity])


def _find_store(version: Path, side: int) -> Store | None:
    stores = (Store.open(index.parent) for index in sorted(version.glob("[0-9]*/store.json")))
    return next((s for s in stores if s.images.shape[1] == side or (s.full_size and s.images.shape[1] < side)), None)


def prepared(source: Source, identity: object, decoder: Decoder) -> Store:
    """The source's store at the decoder's side, or at the images' own if that is smaller. It is built if need be."""
    home, side = _stores_of(identity), decoder.side
    stats = ((file, os.stat(file)) for file in source.files)
    version = home / digest((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats)
    if store := _find_store(version, side):
        return store
    version.mkdir(parents=True, exist_ok=True)
    # Whoever comes second waits here, then finds the first one's work.
    with filelock.FileLock(home / "lock"):
        if store := _find_store(version, side):
            return store
        note(f"Preparing {source.form} in {home}")
        partial_folder = version / "partial"
        try:
            _, own_side = decoder.fitted_to(source.records, partial(_write_smallest, source, partial_folder))
            folder = partial_folder.rename(version / str(own_side))
        finally:
            shutil.rmtree(partial_folder, ignore_errors=True)
        for outdated in home.glob("*/"):
            if outdated != version:
                shutil.rmtree(outdated)
        return Store.open(folder)


def prepared_earlier(identity: object, side: int, location: str) -> Store:
    """What was prepared from a source that has since been removed."""
    for version in _stores_of(identity).glob("*/"):
        if store := _find_store(version, side):
            return store
    raise UserError(f"{location} is gone, and was not prepared at {side} px. Name another copy of the data.")


def _write_smallest(source: Source, folder: Path, decoder: Decoder) -> int:
    """Write a store, and return its side. The first images suggest the largest that the source has to give."""
    largest = 0
    for record in islice(source.records(), 64):
        if (largest := max(largest, decoder.own_side(decoder.upright(record._replace(box=None))))) >= decoder.side:
            break
    if 0 < largest < decoder.side and _write(source, folder, dataclasses.replace(decoder, side=largest), True):
        return largest
    _write(source, folder, decoder, must_hold_all=False)
    return decoder.side


def _write(source: Source, folder: Path, decoder: Decoder, must_hold_all: bool) -> bool:
    """With `must_hold_all`, give up and return False at the first image larger than the decoder's side."""
    folder.mkdir(exist_ok=True)
    numbers: dict[str, int] = {}
    labels, splits, hasher, full_size = array("i"), array("b"), hashlib.sha256(), True
    at_once = 32 * IMAGES_A_JOB * usable_cores()
    with (folder / "images.u8").open("wb") as file, progress_bar() as bar:
        job = bar.add_task("Decoding", total=None, status="images")
        for records, pixels, shrunk in decoder.chunks(source.records(), at_once):
            if shrunk and must_hold_all:
                return False
            full_size &= not shrunk
            file.write(pixels.data)
            hasher.update(pixels.data)
            labels.extend(numbers.setdefault(composed(record.label), len(numbers)) for record in records)
            splits.extend(SPLITS.index(record.split) for record in records)
            bar.advance(job, len(records))
        file.flush()
        os.fsync(file.fileno())
    if not labels:
        raise UserError(f"No image was found in {source.form}.")
    classes = sorted(numbers)
    sorted_labels = np.argsort([numbers[name] for name in classes]).astype(np.int32)[np.asarray(labels)]
    np.save(folder / "labels.npy", sorted_labels)
    np.save(folder / "splits.npy", np.asarray(splits))
    fingerprint = _fingerprint(hasher, sorted_labels, np.asarray(splits), classes)
    index = {"side": decoder.side, "full_size": full_size, "form": source.form, "fingerprint": fingerprint}
    index |= {"framing": decoder.framing, "ranges": decoder.ranges or {}}
    write_json(folder / "store.json", {"format_version": FORMAT_VERSION, **index, "classes": classes})
    return True
