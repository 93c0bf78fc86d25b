"""The array files in which benchmarks circulate: Gidaris's, Ren's and MetaOptNet's, and CIFAR-100's own."""

import pickle
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.data.listing import list_files
from fsl_jax.data.readers.archives import require_not_web_page
from fsl_jax.data.records import Record, Source, numbered_class, split_in_name
from fsl_jax.errors import UserError, blaming

# All that a pickle of arrays, lists and dictionaries refers to. Anything else could run code.
ALLOWED = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "_codecs": {"encode"},
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list", "dict", "set", "bytearray", "bytes"},
}


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if name not in ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which plain data never needs")
        return super().find_class(module, name)


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def unpickle(path: Path) -> Any:
    """Plain data from a pickle of Python 2 or 3. A dictionary's keys come back as text."""
    require_not_web_page(path)
    with blaming(path, "a pickle of plain data"), path.open("rb") as file:
        content = _PlainDataUnpickler(file, encoding="latin1").load()
    return {_text(key): value for key, value in content.items()} if isinstance(content, dict) else content


def _field(content: Any, path: Path, *keys: str) -> Any:
    for key in keys:
        if isinstance(content, dict) and key in content:
            return content[key]
    raise UserError(f"{path} has no {' or '.join(keys)} entry, so it is in no known form. See docs/datasets.md.")


def _records(images: Iterable[Any], labels: Iterable[str], split: str, path: Path) -> Iterator[Record]:
    for image, label in zip_longest(images, labels):
        if not (isinstance(image, np.ndarray | bytes) and isinstance(label, str)):
            raise UserError(f"{path} does not hold one label for each image. Get a fresh copy.")
        yield Record(image, label, split)


def _read_split(path: Path) -> Iterator[Record]:
    content, split = unpickle(path), split_in_name(path.stem)
    images = _field(content, path, "data", "image_data")
    if "class_dict" in content:
        names = {row: _text(name) for name, rows in content["class_dict"].items() for row in rows}
        return _records(images, (names[row] for row in sorted(names)), split, path)
    names = {label: _text(name) for name, label in content.get("catname2label", {}).items()}
    labels = (names.get(label) or numbered_class(split, _text(label)) for label in _field(content, path, "labels"))
    return _records(images, labels, split, path)


def _npz_images(path: Path) -> Iterator[np.ndarray]:
    """One image at a time, since tieredImageNet's training array is 9 GB."""
    require_not_web_page(path)
    with zipfile.ZipFile(path) as archive, archive.open("images.npy") as file:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if fortran_order or dtype != np.uint8 or len(shape) != 4:
            raise ValueError("its images are not rows of bytes")
        for _ in range(shape[0]):
            # The arrays were decoded by OpenCV, whose channels run blue, green, red.
            yield np.frombuffer(file.read(int(np.prod(shape[1:]))), np.uint8).reshape(shape[1:])[..., ::-1]


def _labels_beside(path: Path) -> Path:
    labels = path.with_name(re.sub(r"_images.*", "_labels.pkl", path.name))
    if not labels.exists():
        raise UserError(f"{path} needs {labels.name} beside it.")
    return labels


def _read_tiered(path: Path) -> Iterator[Record]:
    split, content = split_in_name(path.stem), unpickle(_labels_beside(path))
    images = _npz_images(path) if path.suffix == ".npz" else (png.tobytes() for png in unpickle(path))
    labels = _field(content, _labels_beside(path), "label_specific", "labels")
    ids = dict(enumerate(map(_synset_ids(path.parent).get, map(_text, content.get("label_specific_str", [])))))
    return _records(images, (ids.get(label) or numbered_class(split, label) for label in labels), split, path)


def _synset_ids(folder: Path) -> dict[str, str]:
    """ImageNet's id for each English class name, where the copy lists both and the names are distinct."""
    lists = [
        (folder / name).read_text().splitlines()
        for name in ("class_names.txt", "synsets.txt")
        if (folder / name).exists()
    ]
    return (
        dict(zip(*lists, strict=True))
        if len(lists) == 2 and len(set(lists[0])) == len(lists[0]) == len(lists[1])
        else {}
    )


def _read_cifar(meta: Path, path: Path) -> Iterator[Record]:
    names, content = _field(unpickle(meta), meta, "fine_label_names"), unpickle(path)
    images = _field(content, path, "data").reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return _records(images, (_text(names[label]) for label in _field(content, path, "fine_labels")), "", path)


def _source(form: str, read: Any, parts: list[Path], others: Iterable[Path] = ()) -> Source:
    def records() -> Iterator[Record]:
        for part in parts:
            with blaming(part, "a file of images and labels"):
                yield from read(part)

    return Source(form, [*map(str, parts), *map(str, others)], records)


def read_arrays(folder: Path) -> Source | None:
    if all((folder / name).is_file() for name in ("train", "test", "meta")):
        parts = [folder / "test", folder / "train"]
        return _source("CIFAR-100's Python archive", partial(_read_cifar, folder / "meta"), parts, [folder / "meta"])
    files = [
        path for path in map(Path, list_files(folder, (".pickle", ".pkl", ".npz"), depth=0)) if split_in_name(path.stem)
    ]
    # Ren's download may hold both forms of the same images.
    for ending in ("_images_png.pkl", "_images.npz"):
        if parts := [path for path in files if path.name.endswith(ending)]:
            return _source(f"tieredImageNet's *{ending} files", _read_tiered, parts, map(_labels_beside, parts))
    # These two hold further images of the training classes, beyond the benchmark's 600 each.
    parts = [
        path for path in files if not re.search(r"train_phase_(val|test)|_labels$", path.stem) and path.suffix != ".npz"
    ]
    if len({split_in_name(path.stem) for path in parts}) < len(parts):
        raise UserError(f"{folder} holds more than one set of split pickles. Keep each dataset in its own folder.")
    return _source("a pickle for each split", _read_split, parts) if parts else None
