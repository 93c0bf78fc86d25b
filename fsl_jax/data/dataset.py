"""Opening a dataset by name or path: its store, its splits, and an honest name for them."""

import dataclasses
from pathlib import Path
from typing import Any

from fsl_jax.console import note
from fsl_jax.data import glyphs, splits
from fsl_jax.data.benchmarks import BENCHMARKS, Benchmark
from fsl_jax.data.readers import find_source
from fsl_jax.data.splits import Split
from fsl_jax.data.store import Store, digest, prepared
from fsl_jax.errors import UserError, look_up

GLYPHS, OWN = "glyphs", "folder"
NAMES = dict.fromkeys([GLYPHS, OWN, *BENCHMARKS])


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str  # A benchmark's bare name only for a complete copy of it.
    store: Store
    splits: dict[str, Split]
    split_by: str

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
            "stored_size": self.store.images.shape[1],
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


def open_dataset(name: str, path: str = "", *, side: int, resplit: bool = False, split_seed: int = 0) -> Dataset:
    """`name` is a benchmark, `glyphs`, or `folder` for the user's own data. Images are stored at up to `side` px."""
    look_up(NAMES, name, "dataset")
    if name == GLYPHS and not path:
        store = prepared(glyphs.glyph_source(side), (GLYPHS, glyphs.VERSION, side), side)
        return Dataset("glyphs (generated)", store, *splits.seeded(Split.whole(store), split_seed))
    benchmark = BENCHMARKS.get(name)
    if not path:
        how = f"{benchmark.how_to_get}. Then" if benchmark else "So"
        raise UserError(f"There is no copy of {name} here. {how} name it with --config.data.path=PATH.")
    location = Path(path).expanduser().resolve()
    if not location.exists():
        raise UserError(f"The data path {path} does not exist. Check its spelling.")
    store = prepared(find_source(location), str(location), side)
    if benchmark and (dataset := _as_benchmark(store, benchmark)):
        return dataset
    if name != OWN:
        note(f"{path} does not hold the classes of {name}, so it is used and reported as your own data.")
    return Dataset(f"own data ({location.name})", store, *_own_splits(store, resplit, split_seed))


def _as_benchmark(store: Store, benchmark: Benchmark) -> Dataset | None:
    standard = benchmark.classes()
    if any(not set(classes) & set(store.classes) for classes in standard.values()):
        return None
    parts = splits.by_class(Split.whole(store), standard)
    classes, images = sum(len(part.classes) for part in parts.values()), sum(map(len, parts.values()))
    name = benchmark.name
    if (classes, images) != (sum(map(len, standard.values())), benchmark.images):
        name = f"a non-standard copy of {name} ({classes} classes, {images:,} of {benchmark.images:,} images)"
    return Dataset(name, store, parts, "by the standard class lists")


def _own_splits(store: Store, resplit: bool, seed: int) -> tuple[dict[str, Split], str]:
    whole = Split.whole(store)
    if store.classes == ("",):
        return splits.by_class(whole, {"train": [""], "val": [], "test": []}), "not at all, as there are no labels"
    return splits.seeded(whole, seed) if resplit or not store.splits.all() else splits.as_given(store, seed)
