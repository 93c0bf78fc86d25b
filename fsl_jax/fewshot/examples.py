"""A classifier's examples. Each is known by its content, so giving one again never counts it twice."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.console import note
from fsl_jax.data.records import composed
from fsl_jax.errors import UserError, look_up

# As a share of the features' length. One image's features vary by under 1e-4 with the batch and the library's version.
SAME_FEATURES = 1e-3


class Example(NamedTuple):
    name: str
    label: Any
    content: str  # Empty if it was saved in format version 1, which kept only the features.
    features: np.ndarray
    file: str = ""  # Where it lay, from the root, so that a page can show it.
    patches: np.ndarray | None = None  # Kept only while there is one class.
    was_tuned_on: bool = False  # The encoder knows it, so holding it out of the head proves nothing.


def merged(earlier: Sequence[Example], given: Sequence[Example]) -> list[Example]:
    """Each image once in its class. What is `given` replaces what was known of the same image, label included."""
    examples = _spelled_alike([*earlier, *given])
    earlier, given = examples[: len(earlier)], examples[len(earlier) :]
    contents, superseded = {example.content for example in given}, _with_later_twin(examples)
    kept = [example for row, example in enumerate(earlier) if example.content not in contents and row not in superseded]

    tuned_on = {example.content for example in earlier if example.was_tuned_on}
    given = [example._replace(was_tuned_on=example.content in tuned_on) for example in given]
    distinct: dict[tuple[str, Any], Example] = {}
    first_seen: dict[str, Example] = {}
    for example in given:
        first = first_seen.setdefault(example.content, example)
        if first.label != example.label:
            note(
                f"{first.name} in '{first.label}' and {example.name} in '{example.label}' are the same image. "
                "It stands in both classes until you give it in one."
            )
        distinct.setdefault((example.content, example.label), example)
    if repeats := len(examples) - len(kept) - len(distinct):
        note(f"Images that came more than once count once, under their latest label. Repeats: {repeats:,}.")
    return [*kept, *distinct.values()]


def without(examples: Sequence[Example], classes: Sequence[Any], names: Sequence[Any]) -> list[Example]:
    """Less whole `classes`, and the examples of these `names` or paths."""
    by_name: dict[str, set[int]] = defaultdict(set)
    for row, example in enumerate(examples):
        for name in (example.name, example.file):
            by_name[name].add(row)
    gone = set().union(*(_rows_of_class(examples, label) for label in classes))
    for name in map(str, names):
        if not (rows := by_name.get(os.path.abspath(os.path.expanduser(name))) or by_name.get(name)):
            raise UserError(f"{name} is not among the examples. Name it by the path that it had when it was added.")
        gone |= rows
    if len(gone) == len(examples):
        raise UserError("That would remove every example.")
    return [example for row, example in enumerate(examples) if row not in gone]


def renamed(examples: Sequence[Example], new_names: Mapping[Any, Any]) -> list[Example]:
    """All at once, so that two classes can swap names. A name that is in use merges the classes."""
    if not all(str(name).strip() for name in new_names.values()):
        raise UserError("A class cannot have an empty name.")
    labels = {row: new for old, new in new_names.items() for row in _rows_of_class(examples, old)}
    relabelled = _spelled_alike([old._replace(label=labels.get(row, old.label)) for row, old in enumerate(examples)])
    return list({(example.content or row, example.label): example for row, example in enumerate(relabelled)}.values())


def _rows_of_class(examples: Sequence[Example], label: Any) -> set[int]:
    names = [composed(str(example.label)) for example in examples]
    look_up(dict.fromkeys(names), wanted := composed(str(label)), "class")
    return {row for row, name in enumerate(names) if name == wanted}


def _spelled_alike(examples: list[Example]) -> list[Example]:
    """With labels of one type, and each class in the form of its name that came first."""
    spellings: dict[str, Any] = {}
    labels = np.array([example.label for example in examples]).tolist()
    return [
        example._replace(label=spellings.setdefault(composed(str(label)), label))
        for example, label in zip(examples, labels, strict=True)
    ]


def _with_later_twin(examples: list[Example]) -> set[int]:
    """The examples of unknown content whose features come again in a later one."""
    rows = [row for row, example in enumerate(examples) if not example.content]
    if not rows:
        return set()
    from scipy.spatial import KDTree

    features = np.stack([example.features for example in examples])
    twins = KDTree(features).query_ball_point(features[rows], SAME_FEATURES * np.linalg.norm(features[rows], axis=1))
    return {row for row, found in zip(rows, twins, strict=True) if max(found) > row}
