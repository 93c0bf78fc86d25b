"""A config's data, read as it was when its run began."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from fsl_jax.data.dataset import Dataset, open_dataset
from fsl_jax.data.records import composed
from fsl_jax.data.splits import with_fold_held_out
from fsl_jax.errors import UserError

READING_KEYS = ("boxes", "resplit", "numbering", "labels", "framing", "split_seed")


def dataset_of(data: Mapping[str, Any], side: int, trained_on: str | None) -> Dataset:
    """The `data` section's dataset, read as it was for the run whose fingerprint is `trained_on`.

    Format versions 1 and 2 decoded all data as benchmarks are, and took the outermost folders for the classes. Version
    1 kept the source's own spelling of their names, which sets their order and so the seeded splits.
    """
    if trained_on is None:
        return _read_dataset(data, side)
    earlier = product((None, str, composed), ("auto", "folders"))
    for changes in ({}, *(dict(plain=True, spelling=spelling, labels=labels) for spelling, labels in earlier)):
        with suppress(UserError):
            if _read_dataset(data, side, note=lambda _: None, **changes).fingerprint == trained_on:
                return _read_dataset(data, side, **changes)
    return _read_dataset(data, side)


def _read_dataset(data: Mapping[str, Any], side: int, **changes: Any) -> Dataset:
    options = {key: data[key] for key in READING_KEYS if key in data}
    dataset = open_dataset(data["name"], data["path"], side=side, **options | changes)
    fold, folds = data.get("fold", -1), data.get("folds", 0)
    if fold < 0:
        return dataset
    return dataclasses.replace(
        dataset,
        splits=with_fold_held_out(dataset.splits, fold, folds, data["split_seed"]),
        split_by=f"{dataset.split_by}, with fold {fold + 1} of {folds} of the training classes as the test",
    )
