"""Why a classifier answered as it did."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.fewshot.classifier import Answer
from fsl_jax.fewshot.embedding import IMAGES_AT_ONCE
from fsl_jax.fewshot.examples import Example
from fsl_jax.fewshot.knowledge import Knowledge
from fsl_jax.fewshot.neighbours import nearest_examples
from fsl_jax.heads.views import CELLS

NEAREST = 3


class Explanation(NamedTuple):
    image: Any
    label: Any
    is_unknown: bool
    unusualness: float
    likeliest: tuple[Any, float]
    runner_up: tuple[Any, float] | None
    nearest: list[tuple[Example, float]]  # With their likeness, which is at most 1.
    # From 0 to 1 over the image: where it speaks for the likeliest class against the runner-up, or with one class,
    # where it is unusual.
    map: np.ndarray


def _deciding_cells(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # Features that are wider than the last map end in its channels, as when they join a token and the patches' mean.
    width = min(cells.shape[-1], weights.shape[-1])
    evidence = np.einsum("lpc,lc->p", cells[..., :width].astype(np.float32), weights[:, -width:])
    evidence = np.maximum(evidence - np.median(evidence), 0)
    return (evidence / (evidence.max() or 1)).reshape(CELLS, CELLS)


def explanations(knowledge: Knowledge, answers: Iterable[Answer]) -> Iterator[Explanation]:
    """The answers must have been asked for `with_cells`."""
    fitted, classes = knowledge.fitted, knowledge.classes.tolist()
    weights = None if fitted.has_one_class else fitted.head.patch_weights(fitted.support, fitted.labels, fitted.learnt)
    for group in batched(answers, IMAGES_AT_ONCE):
        neighbours = nearest_examples(fitted, np.stack([answer.arrays["features"] for answer in group]), NEAREST)
        for answer, rows, likeness in zip(group, *neighbours, strict=True):
            order = np.argsort(-answer.probabilities, kind="stable")[:2]
            likeliest, *others = ((classes[number], float(answer.probabilities[number])) for number in order)
            if weights is None:
                places = (2 * answer.arrays["map"] - 1.5).clip(0, 1)  # A half is the limit.
            else:
                places = _deciding_cells(answer.arrays["cells"], weights[order[0]] - weights[order[1]])
            nearest = [(knowledge.examples[row], alike) for row, alike in zip(rows, likeness.tolist(), strict=True)]
            runner_up = others[0] if others else None
            yield Explanation(*answer[:3], answer.unusualness, likeliest, runner_up, nearest, places)
