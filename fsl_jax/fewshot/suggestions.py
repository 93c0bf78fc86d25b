"""Which images of a pool are most worth labelling, and how a pool without labels falls into groups."""

from typing import Any, NamedTuple

import numpy as np

from fsl_jax.console import note
from fsl_jax.data.records import Record
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier import Classifier, OnUnreadable
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.fewshot.inputs import Images, listed_images
from fsl_jax.fewshot.neighbours import nearest_examples

# Every pair of the pool is compared.
MOST_CONSIDERED = 5000
# Without labels, this many images stand in as classes of one example, from which a head learns how they differ.
STAND_INS = 64
MOST_GROUPS = 20
DOUBTFUL = 0.7
# Stressing doubt more than this picks outliers, and teaches less than picking at random.
DOUBT_EMPHASIS = 1.0


class Suggestion(NamedTuple):
    image: Any
    guess: Any
    reason: str


class Suggestions(NamedTuple):
    picks: list[Suggestion]
    groups: list[tuple[Any, str]]  # Without a fitted classifier: each image with the name of its group.


def covering(directions: np.ndarray, covered: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Each pick most raises the pool's likeness to its nearest labelled image, which starts as `covered`."""
    likeness, picks = directions @ directions.T, list[int]()
    # A gain can only fall, so most need not be worked out again.
    bounds = np.full(len(directions), np.inf)
    while len(picks) < min(count, len(directions)):
        row = int(bounds.argmax())
        bounds[row] = weights @ np.maximum(likeness[row] - covered, 0)
        if bounds[row] == bounds.max():
            picks.append(row)
            covered, bounds[row] = np.maximum(covered, likeness[row]), -1
    return picks


def suggest(
    classifier: Classifier, images: Images, count: int, groups: int = 0, on_unreadable: OnUnreadable | None = None
) -> Suggestions:
    if count < 1 or groups < 0:
        raise UserError("The count of suggestions must be at least 1, and that of groups cannot be negative.")
    pool = listed_images(images)
    if len(pool) > MOST_CONSIDERED:
        note(f"Picking from a sample of {MOST_CONSIDERED:,} of the {len(pool):,} images.")
        pool = [pool[row] for row in np.sort(np.random.default_rng(0).permutation(len(pool))[:MOST_CONSIDERED])]
    if not hasattr(classifier, "knowledge_"):
        return _grouped(classifier, pool, count, groups, on_unreadable)
    if groups:
        raise UserError("Groups are for a pool without examples. Leave out --groups, or the examples.")
    return Suggestions(_beside_examples(classifier, pool, count, on_unreadable), [])


def _beside_examples(
    classifier: Classifier, pool: list[Any], count: int, on_unreadable: OnUnreadable | None
) -> list[Suggestion]:
    fitted, labelled = classifier.known.fitted, {example.content for example in classifier.known.examples}
    distinct = {answer.content: answer for answer in classifier.answers(pool, on_unreadable)}
    if not (answers := [answer for content, answer in distinct.items() if content not in labelled]):
        raise UserError("The pool holds no readable image that is not already an example.")
    features = np.stack([answer.arrays["features"] for answer in answers])
    doubts = np.array([1 if answer.is_unknown else 1 - answer.probabilities.max() for answer in answers], np.float32)
    covered = nearest_examples(fitted, features, 1).likeness[:, 0]
    picks = []
    for row in covering(fitted.directions(features), covered, 1 + DOUBT_EMPHASIS * doubts, count):
        answer = answers[row]
        usual_reason = (
            "uncertain" if answer.probabilities.max() < DOUBTFUL else "stands for many that no example is near"
        )
        reason = "like no known class" if answer.unusualness > 1 else usual_reason
        picks.append(Suggestion(answer.image, answer.label, reason))
    return picks


def _grouped(
    classifier: Classifier, pool: list[Any], count: int, groups: int, on_unreadable: OnUnreadable | None
) -> Suggestions:
    reading = classifier.new_reading()
    seen = list(reading.queries(map(Record, pool), len(pool), ["features"], on_unreadable))
    distinct = list({one.content: one for one in seen}.values())
    if len(distinct) < max(3, groups):
        raise UserError(f"Grouping needs at least {max(3, groups)} different images, and there are {len(distinct)}.")
    features = np.stack([one.arrays["features"] for one in distinct])
    stand_ins = features[np.random.default_rng(0).permutation(len(features))[:STAND_INS]]
    directions = FittedHead.fit(reading.head, stand_ins, np.arange(len(stand_ins))).directions(features)
    numbers = _clusters(directions, groups)
    names = {one.content: f"group {number + 1}" for one, number in zip(distinct, numbers, strict=True)}
    order = covering(directions, np.full(len(distinct), -1, np.float32), np.ones(len(distinct), np.float32), count)
    picks = [Suggestion(distinct[row].record.image, names[distinct[row].content], "typical") for row in order]
    return Suggestions(picks, [(one.record.image, names[one.content]) for one in seen])


def _clusters(directions: np.ndarray, count: int) -> np.ndarray:
    """Numbered from the largest. Without a `count`, as many as have the clearest silhouette."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.metrics import silhouette_score

    points = PCA(min(32, *directions.shape), random_state=0).fit_transform(directions)
    counts = [count] if count else range(2, min(MOST_GROUPS, max(2, len(points) // 4)) + 1)
    found = [KMeans(clusters, n_init=4, random_state=0).fit_predict(points) for clusters in counts]
    numbers = found[0] if count else max(found, key=lambda numbers: silhouette_score(points, numbers))
    return np.argsort(np.argsort(-np.bincount(numbers), kind="stable"))[numbers]
