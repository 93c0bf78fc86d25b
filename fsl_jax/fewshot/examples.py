"""A classifier's examples. Each is known by its content, so giving one again never counts it twice."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.console import note
from fsl_jax.data.records import composed

# As a share of the features' length. One image's features vary by under 1e-4 with the batch and the library's version.
SAME_FEATURES = 1e-3


class Example(NamedTuple):
    name: str
    label: Any
    content: str  # Empty if it was saved in format version 1, which kept only the features.
    features: np.ndarray


def content_of(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:32]


def merged(earlier: Sequence[Example], given: Sequence[Example]) -> list[Example]:
    """Each image once in its class. What is `given` replaces what was known of the same image, label included."""
    examples = _spelled_alike([*earlier, *given])
    earlier, given = examples[: len(earlier)], examples[len(earlier) :]
    contents, superseded = {example.content for example in given}, _with_later_twin(examples)
    kept = [example for row, example in enumerate(earlier) if example.content not in contents and row not in superseded]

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
