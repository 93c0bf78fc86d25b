"""Scoring several models and heads on the same episodes of one dataset or of several."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fsl_jax.console import note
from fsl_jax.data.dataset import Dataset, name_and_path
from fsl_jax.data.splits import Split
from fsl_jax.errors import UserError, look_up
from fsl_jax.fewshot.evaluation import Protocol
from fsl_jax.fewshot.outside import stored_features
from fsl_jax.fewshot.record import results_record, seen_classes
from fsl_jax.heads import find_head
from fsl_jax.hosts import wait_for_all_hosts
from fsl_jax.recipe.contenders import Contender, contender, titled
from fsl_jax.recipe.run_data import dataset_of
from fsl_jax.report.comparison import Comparison, Tested

USUAL_SIDE = 224
EPISODES_OF_MANY_WAYS = 600
# The settings of its test that a run's model keeps on the run's own data, unless others are asked for.
KEPT_SETTINGS = ("queries", "episodes", "images_per_class", "seed")


class Entry(NamedTuple):
    contender: Contender
    dataset: Dataset
    is_own_data: bool = False  # Whether the contender's run was trained and tested on exactly this.


def evaluate(
    model: Any,
    data: Any,
    *,
    head: Any = (),
    way: int | str = 5,
    shot: int | Sequence[int] = (1, 5),
    queries: int | None = None,
    episodes: int | None = None,
    images_per_class: int | None = None,
    seed: int | None = None,
    split: str | None = None,
    distortion: str = "none",
    imbalance: float = 0.0,
    image_size: int | None = None,
    precision: str | None = None,
    pretrained_on: str = "unknown data",
    source: str = "",
    boxes: bool = False,
    resplit: bool = False,
    numbering: str = "auto",
    labels: str = "auto",
    framing: str = "auto",
) -> Comparison:
    """What `fsl-jax evaluate` does. `model`, `data` and `head` may each be one, a list, or a dictionary by title.

    A model is a name, a path, an encoder, or a function from images in bytes to their features. It may also be an array
    of features, and `data` is then their labels. `pretrained_on` is recorded for those two.
    A head is a name or a function.
    """
    heads, shots = titled(head), list(shot) if isinstance(shot, Sequence) else [shot]
    for one in heads.values():
        find_head(one)
    asked = dict(queries=queries, episodes=episodes, images_per_class=images_per_class, seed=seed)
    settings: dict[str, Any] = {key: value for key, value in asked.items() if value is not None}
    settings |= dict(way=way, shots=shots, distortion=distortion, imbalance=imbalance)
    if isinstance(way, str):
        settings.setdefault("episodes", EPISODES_OF_MANY_WAYS)
    Protocol(**settings)

    contenders = [contender(*pair, image_size, precision, pretrained_on) for pair in titled(model).items()]
    reading = dict(boxes=boxes, resplit=resplit, numbering=numbering, labels=labels, framing=framing)
    reading = {key: value for key, value in reading.items() if value not in (False, "auto")}
    groups = _entries_by_data(contenders, data, source, reading)
    wait_for_all_hosts("data prepared")
    # All are checked before any is embedded.
    plans = {title: _planned(entries, settings, split) for title, entries in groups.items()}
    return Comparison([tested for title, plan in plans.items() for tested in _scored(title, *plan, heads)])


def _entries_by_data(
    contenders: list[Contender], data: Any, source: str, reading: dict[str, Any]
) -> dict[str, list[Entry]]:
    are_stored = {one.features is not None for one in contenders}
    if len(are_stored) != 1:
        raise UserError("Give at least one model, and either all as stored features or none.")
    if True in are_stored:
        return {"stored features": [Entry(one, stored_features(one.features, data)) for one in contenders]}
    named = titled(data)
    if not named or (source and len(named) > 1):
        raise UserError(
            "Give at least one dataset. With several, give each one's copy to `fsl-jax prepare`, not --from."
        )
    return {title: _entries(contenders, *name_and_path(str(one), source), reading) for title, one in named.items()}


def _entries(contenders: list[Contender], name: str, path: str, reading: dict[str, Any]) -> list[Entry]:
    """A run's own data is split for all models as it was for that run, and is stored at each run's own size."""
    runs = {one.name: one.run for one in contenders if one.run and one.may_have_run_on(name, path)}
    section = next((run.config["data"] for run in runs.values()), {}) | reading | {"name": name, "path": path}
    entries, opened = [], dict[tuple[int, str | None], Dataset]()
    for one in contenders:
        side, fingerprint = one.subject.image_size or USUAL_SIDE, None
        if (run := runs.get(one.name)) and run.results["model"]["image_size"] == side:
            side, fingerprint = max(side, run.results["data"]["stored_size"]), run.results["data_fingerprint"]
        if (side, fingerprint) not in opened:
            opened[side, fingerprint] = dataset_of(section, side, fingerprint)
        if not (dataset := opened[side, fingerprint]).labelled:
            raise UserError(f"Evaluation needs labels, but the images of {path} are not in class folders.")
        entries.append(Entry(one, dataset, dataset.fingerprint == fingerprint))
    return entries


def _planned(
    entries: list[Entry], settings: dict[str, Any], split_name: str | None
) -> tuple[Protocol, list[tuple[Entry, Split]]]:
    own_tests = [one.run.results["protocol"] for one, _, is_own_data in entries if one.run and is_own_data]
    kept = {key: own_tests[0][key] for key in KEPT_SETTINGS if own_tests and key not in settings}
    if unusual := [f"{key} {value}" for key, value in kept.items() if value != getattr(Protocol, key)]:
        note(f"As in the run's own test: {', '.join(unusual)}.")
    protocol = Protocol(**kept | settings)

    def is_new_folder(entry: Entry) -> bool:
        store = entry.dataset.store
        is_plain = entry.dataset.name.startswith("own data") and not store.splits.any()
        return is_plain and not seen_classes(entry.contender.subject.provenance, store.classes)

    # A plain folder that no model has seen needs no part held back.
    is_whole = "all" in entries[0].dataset.splits or all(map(is_new_folder, entries))
    split_name, planned = split_name or ("all" if is_whole else "test"), []
    for entry in entries:
        if split_name == "all":
            whole = {"all": Split.whole(entry.dataset.store)}
            entry = entry._replace(dataset=dataclasses.replace(entry.dataset, splits=whole, split_by="not at all"))
        split = look_up(entry.dataset.splits, split_name, "split")
        planned.append((entry, protocol.images_of(split, "--way, --shot and --queries")))
    return protocol, planned


def _scored(
    title: str, protocol: Protocol, planned: list[tuple[Entry, Split]], heads: dict[str, Any]
) -> Iterator[Tested]:
    for (one, dataset, is_own_data), split in planned:
        scores, _ = protocol.run(one.embed, split, one.head, dataset.splits.get("train"), heads)
        record = results_record(one.subject, dataset, split, protocol, scores, is_own_data=is_own_data)
        record["protocol"]["heads"] = list(heads)
        arrays = [score.accuracies for score in scores], [score.influences for score in scores]
        episodes = split.classes, split.rows.tobytes(), split.labels.tobytes()
        yield Tested(one.name, title, record, *arrays, episodes, one.run and one.run.recipe)
