"""Opening a dataset by name or path: its store, its splits, and an honest name for them."""

import dataclasses
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.console import note
from fsl_jax.data import glyphs, splits
from fsl_jax.data.benchmarks import BENCHMARKS, Benchmark
from fsl_jax.data.decoding import Decoder
from fsl_jax.data.download import download
from fsl_jax.data.numbering import NUMBERED, with_numbering
from fsl_jax.data.readers import TFDS, find_source
from fsl_jax.data.records import Source, reading_line
from fsl_jax.data.splits import Split
from fsl_jax.data.store import FORMAT_VERSION, SPLITS, Store, prepared, prepared_earlier
from fsl_jax.errors import UserError, look_up, suggestion
from fsl_jax.files import cache_folder, digest, read_json, write_json

GLYPHS, OWN = "glyphs", "folder"
NAMES = dict.fromkeys([GLYPHS, OWN, *BENCHMARKS])


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str  # A benchmark's bare name only for a complete copy of it.
    store: Store
    splits: dict[str, Split]
    split_by: str
    generated: bool = False
    from_imagenet: bool = False
    is_complete_benchmark: bool = False
    missing_classes: tuple[str, ...] = ()

    @property
    def labelled(self) -> bool:
        return self.store.classes != ("",)

    @property
    def fingerprint(self) -> str:
        return digest([self.store.fingerprint, *(split.rows.tobytes() for split in self.splits.values())])

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "split_by": self.split_by,
            "stored_size": self.store.images.shape[1] if self.store.images.dtype == np.uint8 else None,
            "framing": self.store.framing,
            "splits": {
                name: {"classes": len(split.classes) * self.labelled, "images": len(split)}
                for name, split in self.splits.items()
            },
        }

    def summary(self) -> str:
        sizes = ", ".join(
            f"{name} {size['classes']} classes / {size['images']:,} images"
            for name, size in self.describe()["splits"].items()
        )
        return f"{self.name}: {sizes}; split {self.split_by}"


def open_dataset(
    name: str,
    path: str = "",
    *,
    side: int,
    boxes: bool = False,
    resplit: bool = False,
    numbering: str = "auto",
    labels: str = "auto",
    framing: str = "auto",
    split_seed: int = 0,
    plain: bool = False,
    spelling: Callable[[str], str] | None = None,
    note: Callable[[str], object] = note,
) -> Dataset:
    """`name` is a benchmark, `glyphs`, `tfds:NAME`, or `folder` for the user's own data at `path`.

    Images are stored at up to `side` px. Without a path, a benchmark is the copy that `prepare` was last given, or
    its official download. `plain` decodes any data as benchmarks are. `spelling` names the classes anew from the
    source's own labels. `note` is told what was read.
    """
    if name == GLYPHS and not path:
        store = prepared(open_source(name, side=side), (GLYPHS, glyphs.VERSION, side), Decoder(side, "centre"))
        return Dataset("glyphs (generated)", store, *splits.seeded(Split.whole(store), split_seed), generated=True)
    benchmark, location = BENCHMARKS.get(name), _location(name, path)
    source = None
    if location.startswith(TFDS) or Path(location).exists():
        source = open_source(name, location, side=side, boxes=boxes, labels=labels)

    def stored(plain: bool) -> Store:
        usual_framing = "centre" if plain else "whole"
        decoder = Decoder(side, usual_framing if framing == "auto" else framing, plain)
        identity: tuple[object, ...] = (location, boxes, _wanted_classes(name))
        if (plain, decoder.framing, labels) != (True, "centre", "auto"):
            identity += (plain, decoder.framing, labels)
        store = prepared(source, identity, decoder) if source else prepared_earlier(identity, side, location)
        if source and spelling:
            store = store.relabelled([spelling(record.label) for record in source.records()])
        is_settled = benchmark and _has_standard_counts(store, benchmark) and numbering == "auto"
        return store if is_settled else with_numbering(store, numbering)

    dataset = None
    is_other_data = source and source.classes and source.classes.isdisjoint(_wanted_classes(name))
    if benchmark and not is_other_data and (dataset := _as_benchmark(stored(plain=True), benchmark)):
        dataset = dataclasses.replace(dataset, name=dataset.name + ", cropped to boxes" * boxes)
    else:
        if name != OWN and not name.startswith(TFDS):
            note(f"{location} does not hold the classes of {name}, so it is used and reported as your own data.")
        store = stored(plain or not source)
    found = dataset.store if dataset else store
    counts = dict(zip(found.classes, np.bincount(found.labels).tolist(), strict=True))
    note(reading_line(f"{found.form} in {location}", counts, source.left_out if source else ()))
    if dataset and dataset.missing_classes:
        note(f"This copy lacks {len(dataset.missing_classes)} classes of {name}: {', '.join(dataset.missing_classes)}.")
    return dataset or Dataset(f"own data ({Path(location).name})", store, *_own_splits(store, resplit, split_seed))


def open_source(name: str, path: str = "", *, side: int, boxes: bool = False, labels: str = "auto") -> Source:
    """The records behind `open_dataset`, with nothing decoded. `side` matters to generated images alone."""
    if name == GLYPHS and not path:
        return glyphs.glyph_source(side)
    return _narrowed(find_source(_location(name, path), boxes=boxes, labels=labels), set(_wanted_classes(name)))


def name_and_path(data: str, path: str = "") -> tuple[str, str]:
    """The arguments of `open_dataset` for what a command was given, which is a dataset's name or a path."""
    if data in NAMES or data.startswith(TFDS):
        return data, path
    if not path and not Path(data).expanduser().exists():
        raise UserError(f"{data} is neither a path that exists nor a dataset's name. {suggestion(data, NAMES)}")
    return OWN, path or data


def remember(name: str, path: str) -> None:
    """Make `path` the copy of a benchmark that is used when none is named."""
    write_json(_memo(name), {"format_version": FORMAT_VERSION, "location": _locate(path)})


def _memo(name: str) -> Path:
    return cache_folder() / "data" / f"{name}.json"


def _location(name: str, path: str) -> str:
    if name.startswith(TFDS):
        return name
    look_up(NAMES, name, "dataset")
    return _locate(path) if path else _default_location(BENCHMARKS.get(name))


def _wanted_classes(name: str) -> list[str]:
    return sorted(chain.from_iterable(BENCHMARKS[name].classes().values())) if name in BENCHMARKS else []


def _locate(path: str) -> str:
    if path.startswith(TFDS):
        return path
    if not Path(path).expanduser().exists():
        raise UserError(f"The data path {path} does not exist. Check its spelling.")
    return str(Path(path).expanduser().resolve())


def _default_location(benchmark: Benchmark | None) -> str:
    how_to_name = "--config.data.path=DIR"
    if benchmark is None:
        raise UserError(f"Your own data needs a path: {how_to_name}.")
    if _memo(benchmark.name).exists():
        return read_json(_memo(benchmark.name))["location"]
    if benchmark.download:
        return str(download(*benchmark.download))
    raise UserError(
        f"There is no copy of {benchmark.name} here. {benchmark.how_to_get}\n"
        f"Then add {how_to_name}, or run once: fsl-jax prepare {benchmark.name} --from DIR\n"
        "To try the config on generated data instead, add --config.data.name=glyphs."
    )


def _narrowed(source: Source, wanted: set[str]) -> Source:
    """Of a source that has all of a benchmark's classes and more, as ImageNet does, only those."""
    if not wanted or not wanted < source.classes:
        return source
    return source._replace(records=lambda: (record for record in source.records() if record.label in wanted))


def _has_standard_counts(store: Store, benchmark: Benchmark) -> bool:
    """Then its splits share no class, however they are numbered, or it would have too few for the benchmark."""
    counts = [len(np.unique(store.labels[store.splits == SPLITS.index(name)])) for name in splits.NAMES]
    return counts == [len(benchmark.classes()[name]) for name in splits.NAMES]


def _with_standard_names(store: Store, standard: dict[str, list[str]]) -> Store:
    """Name numbered classes, if as places in the alphabetical list of all classes they fall in the standard splits."""
    names = {f"{number:03}": name for number, name in enumerate(sorted(chain.from_iterable(standard.values())))}
    numbered = [match for name in store.classes if (match := NUMBERED.fullmatch(name))]
    if len(numbered) < len(store.classes) or any(names.get(match[2]) not in standard[match[1]] for match in numbered):
        return store
    classes, order = np.unique([names[match[2]] for match in numbered], return_inverse=True)
    return dataclasses.replace(store, classes=tuple(classes.tolist()), labels=order[store.labels].astype(np.int32))


def _as_benchmark(store: Store, benchmark: Benchmark) -> Dataset | None:
    standard, name = benchmark.classes(), benchmark.name
    store = _with_standard_names(store, standard)
    if all(map(NUMBERED.fullmatch, store.classes)):
        parts, how = splits.as_given(store, 0)
        name += " (by its counts; the copy does not name its classes)"
    elif all(set(classes) & set(store.classes) for classes in standard.values()) or not set(store.classes).difference(
        *standard.values()
    ):
        parts, how = splits.by_class(Split.whole(store), standard), "by the standard class lists"
    else:
        return None
    counts, images = [len(part.classes) for part in parts.values()], sum(map(len, parts.values()))
    if not (is_complete := counts == list(map(len, standard.values())) and images == benchmark.images):
        found = f"{sum(counts)} classes; {images:,} images, not {benchmark.images:,}"
        name = f"a non-standard copy of {benchmark.name} ({found})"
    absent = set(chain.from_iterable(standard.values())) - set(store.classes)
    missing = () if all(map(NUMBERED.fullmatch, store.classes)) else tuple(sorted(absent))
    return Dataset(name, store, parts, how, False, benchmark.from_imagenet, is_complete, missing)


def _own_splits(store: Store, resplit: bool, seed: int) -> tuple[dict[str, Split], str]:
    whole = Split.whole(store)
    if store.classes == ("",):
        return splits.by_class(whole, {"train": [""], "val": [], "test": []}), "not at all, as there are no labels"
    return splits.seeded(whole, seed) if resplit or not store.splits.all() else splits.as_given(store, seed)
