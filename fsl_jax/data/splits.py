"""Dividing a store into training, validation and test images, and checking that each can serve its purpose."""

import dataclasses
from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np

from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.data.store import SPLITS, Store
from fsl_jax.errors import UserError
from fsl_jax.places import places_in_class

NAMES = SPLITS[1:]
# Validation and test need five classes each for 5-way episodes, and training as many again.
FEWEST_CLASSES = 5


@dataclasses.dataclass(frozen=True)
class Split:
    """Some rows of a store, with their classes numbered from 0."""

    name: str
    images: np.ndarray  # The whole store's.
    rows: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def whole(cls, store: Store) -> "Split":
        return cls("all", store.images, np.arange(len(store.labels)), store.labels, store.classes)

    def where(self, chosen: np.ndarray, name: str | None = None) -> "Split":
        present, labels = np.unique(self.labels[chosen], return_inverse=True)
        classes = tuple(self.classes[label] for label in present)
        return Split(name or self.name, self.images, self.rows[chosen], labels.astype(np.int32), classes)

    def has_class_in(self, classes: Collection[str]) -> np.ndarray:
        return np.isin(self.classes, list(classes))[self.labels]

    def places(self, seed: int = 0) -> np.ndarray:
        """Each image's place, from 0, in a seeded order of its class."""
        return places_in_class(self.labels, np.random.default_rng(seed).random(len(self)))

    def portion(self, start: float, stop: float) -> "Split":
        """A slice of every class, as shares of it. Slices that do not overlap share no image."""
        share = (self.places() + 0.5) / np.bincount(self.labels)[self.labels]
        return self.where((start <= share) & (share < stop))

    def at_most(self, per_class: int) -> "Split":
        """No more than `per_class` images of each class; 0 keeps all."""
        return self.where(self.places() < per_class) if per_class else self

    def require_episodes(self, shape: EpisodeShape, keys: str) -> None:
        """`keys` tells the user where the episode's shape was set."""
        if len(self.classes) < shape.way:
            raise UserError(
                f"The {self.name} split has too few classes: {len(self.classes)}, where {shape.way}-way episodes "
                f"need {shape.way}. Add classes, or lower the way in {keys}. "
                "If the folders are no classes, train on them with --config.data.labels=none."
            )
        sizes = np.bincount(self.labels)
        if short := np.flatnonzero(sizes < shape.per_class).tolist():
            others = f" ({len(short) - 1} more classes are short too)" if len(short) > 1 else ""
            raise UserError(
                f"The class '{self.classes[short[0]]}' has {sizes[short[0]]} images in the {self.name} split, but "
                f"{shape.shot} shots and {shape.queries} queries need {shape.per_class}{others}. "
                f"Add images, or lower the shots or queries in {keys}."
            )


def by_class(whole: Split, classes: Mapping[str, Collection[str]]) -> dict[str, Split]:
    return {name: whole.where(whole.has_class_in(classes[name]), name) for name in NAMES}


def as_given(store: Store, seed: int) -> tuple[dict[str, Split], str]:
    """The source's own splits, which must share no class. One that it lacks is drawn from its training classes."""
    whole = Split.whole(store)
    classes = {name: list(whole.where(store.splits == SPLITS.index(name)).classes) for name in NAMES}
    for first, second in combinations(NAMES, 2):
        if shared := sorted(set(classes[first]) & set(classes[second])):
            raise UserError(
                f"The {first} and {second} splits overlap in {len(shared)} classes, such as '{shared[0]}', and "
                "few-shot accuracy needs new classes. Give each class to one split, or pool the images and split them "
                "anew with --resplit (--config.data.resplit=True in train)."
            )
    how = "by class, as the source gives it"
    spare = np.random.default_rng(seed).permutation(classes["train"]).tolist()
    count = max(FEWEST_CLASSES, round(0.2 * len(spare)))
    for name in ("val", "test"):
        if not classes[name] and len(spare) >= count + FEWEST_CLASSES:
            classes[name], spare = spare[:count], spare[count:]
            how += f", with {name} classes drawn from its train classes (seed {seed})"
    return by_class(whole, classes | {"train": spare}), how


def seeded(whole: Split, seed: int) -> tuple[dict[str, Split], str]:
    """A 60/20/20 split: of the classes if there are enough, and otherwise of each class's images."""
    if len(whole.classes) >= len(NAMES) * FEWEST_CLASSES:
        order = np.random.default_rng(seed).permutation(whole.classes).tolist()
        count = max(FEWEST_CLASSES, round(0.2 * len(order)))
        classes = {"test": order[:count], "val": order[count : 2 * count], "train": order[2 * count :]}
        return by_class(whole, classes), f"by class, at random (seed {seed})"
    part = np.digitize((whole.places(seed) + 0.5) / np.bincount(whole.labels)[whole.labels], (0.6, 0.8))
    splits = {name: whole.where(part == number, name) for number, name in enumerate(NAMES)}
    return splits, f"by image (seed {seed}), as there are too few classes: test classes are seen in training"


def with_fold_held_out(splits: dict[str, Split], fold: int, folds: int, seed: int) -> dict[str, Split]:
    """For cross-validation: one fold of the training classes stands in for the test classes."""
    if not 0 <= fold < folds:
        raise UserError(f"data.fold must be from 0 to {folds - 1}, not {fold}.")
    train = splits["train"]
    held_out = train.has_class_in(np.random.default_rng(seed).permutation(train.classes)[fold::folds])
    return {"train": train.where(~held_out), "val": splits["val"], "test": train.where(held_out, "test")}
