"""A classifier from a few examples of each class. It keeps scikit-learn's conventions without importing it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np

from fsl_jax.data.decoding import Decoder
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.data.records import Record
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier_file import CLASSIFIER, classifier_bytes, read_classifier
from fsl_jax.fewshot.embedding import IMAGES_AT_ONCE
from fsl_jax.fewshot.examples import Example, merged, renamed, without
from fsl_jax.fewshot.inputs import Images, listed_images, listed_labels, same_label
from fsl_jax.fewshot.knowledge import Knowledge, Reading
from fsl_jax.heads import find_head
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.storage import load_encoder

DEFAULT_MODEL = "facebook/dinov2-small"
# Some transductive heads compare every pair of queries.
MOST_JOINT_QUERIES = 10_000

type OnUnreadable = Callable[[Any, UserError], None]


class Answer(NamedTuple):
    image: Any
    label: Any  # A class, or the classifier's `unknown_`.
    is_unknown: bool
    probabilities: np.ndarray  # Shares among the classes, in the order of `classes_`.
    unusualness: float  # Above 1 for an image that looks like none of the classes.
    content: str
    arrays: dict[str, np.ndarray]


class Classifier:
    """Embeds the examples once and fits a head. Unless that is transductive, a prediction depends on no other query.

    `model` is a run's folder, a hub id, a folder of weights or an encoder. The answer is `unknown_` where no class
    reaches the probability `threshold`, and with `unknown` also for an image that looks like none of the classes.
    With `tune`, `fit` also tunes a copy of the model, and keeps it if held-out examples say that it helps.
    """

    knowledge_: Knowledge

    def __init__(
        self,
        model: str | os.PathLike | Encoder = DEFAULT_MODEL,
        *,
        head: str = "auto",
        image_size: int | None = None,
        threshold: float = 0.0,
        unknown: bool = True,
        framing: str = "whole",
        precision: str = "auto",
        tune: bool = False,
    ) -> None:
        self.model, self.head, self.precision = model, head, precision
        self.image_size, self.framing = image_size, framing
        self.threshold, self.unknown, self.tune = threshold, unknown, tune

    @property
    def known(self) -> Knowledge:
        if not hasattr(self, "knowledge_"):
            raise self._not_fitted("The classifier has no examples yet. Call fit first.")
        return self.knowledge_

    _not_fitted: Callable[..., UserError] = UserError

    @property
    def classes_(self) -> np.ndarray:
        return self.known.classes

    @property
    def encoder(self) -> Encoder:
        return self.knowledge_.reading.encoder if hasattr(self, "knowledge_") else self.new_reading().encoder

    @property
    def unknown_(self) -> Any:
        """The answer that is no class, and is spelt like none. Among numbers it is one too, so that metrics take it."""
        classes = self.classes_
        if classes.dtype.kind in "if" and not self.threshold:
            return min(-1, classes.min().item() - 1)
        taken, name = {str(label).strip().lower() for label in classes}, "unknown"
        while name in taken:
            name = f"({name})"
        return name

    def new_reading(self) -> Reading:
        """The model and the head that the settings name."""
        if not 0 <= self.threshold <= 1:
            raise UserError(f"The threshold is a probability from 0 to 1, not {self.threshold}.")
        if self.head != "auto":
            find_head(self.head)
        encoder = self.model if isinstance(self.model, Encoder) else load_encoder(self.model)
        encoder = encoder.replace(
            preprocessing=encoder.preprocessing.at_size(self.image_size),
            precision=None if self.precision == "auto" else self.precision,
        )
        # Two towers agree only in their last layer.
        usual_head = "calibrated_ridge" if encoder.is_dual else "adaptive"
        return Reading(
            encoder, usual_head if self.head == "auto" else self.head, Decoder(encoder.image_size, self.framing)
        )

    def fit(self, images: Images | LabelledImages, labels: Sequence[Any] | None = None) -> Self:
        """Learn from images and their labels, or from a dataset: class folders, a table, an archive and so on."""
        records, labels = labelled_records(images, labels)
        return self._learn(self.new_reading(), records, labels, [])

    def partial_fit(self, images: Images | LabelledImages, labels: Sequence[Any] | None = None) -> Self:
        """Add examples, of new classes or known ones. An image that is already among them takes its new label."""
        if not hasattr(self, "knowledge_"):
            return self.fit(images, labels)
        records, labels = labelled_records(images, labels, self.classes_.tolist())
        return self._learn(self.known.reading, records, labels, self.known.examples)

    def _learn(
        self, reading: Reading, records: Callable[[], Iterable[Record]], labels: list[Any], earlier: list[Example]
    ) -> Self:
        reading, examples = reading.examples_of(records, labels, earlier)
        contents, examples = [example.content for example in examples], merged(earlier, examples)
        knowledge = Knowledge.learn(reading, examples)
        if self.tune and not earlier:
            knowledge = knowledge.tuned(dict(zip(contents, records(), strict=True)))
        self.knowledge_ = knowledge
        return self

    def remove(self, *, classes: Sequence[Any] = (), examples: Sequence[Any] = ()) -> Self:
        """Forget whole classes, and examples by their paths or by their names in `leave_one_out`."""
        classes, examples = (np.array(names, object).ravel().tolist() for names in (classes, examples))
        self.knowledge_ = Knowledge.learn(self.known.reading, without(self.known.examples, classes, examples))
        return self

    def rename(self, new_names: Mapping[Any, Any]) -> Self:
        """Give classes other names. A name that is in use merges the two."""
        self.knowledge_ = Knowledge.learn(self.known.reading, renamed(self.known.examples, new_names))
        return self

    def answers(
        self, images: Images, on_unreadable: OnUnreadable | None = None, *, with_cells: bool = False
    ) -> Iterator[Answer]:
        """One for each image, in bounded memory. Unreadable ones raise, or go to `on_unreadable`."""
        listed = listed_images(images)
        return self.answers_to(map(Record, listed), len(listed), on_unreadable, with_cells=with_cells)

    def answers_to(
        self,
        records: Iterable[Record],
        count: int,
        on_unreadable: OnUnreadable | None = None,
        *,
        with_cells: bool = False,
    ) -> Iterator[Answer]:
        reading, fitted, classes, unknown = self.known.reading, self.known.fitted, self.classes_.tolist(), self.unknown_
        if fitted.head.transductive and count > MOST_JOINT_QUERIES:
            raise UserError(
                f"The head {reading.head_name} reads all queries at once, and takes at most {MOST_JOINT_QUERIES:,}, "
                f"not {count:,}. Give fewer at a time, or use an inductive head."
            )
        judged = "patches" if fitted.has_one_class else "features"
        seen = reading.queries(records, count, ["features", judged, *["cells"] * with_cells], on_unreadable)
        for group in batched(seen, MOST_JOINT_QUERIES if fitted.head.transductive else IMAGES_AT_ONCE):
            verdicts = fitted.verdicts({judged: np.stack([one.arrays[judged] for one in group])})
            unknowns = self.are_unknown(verdicts.probabilities, verdicts.unusualness).tolist()
            for row, (record, content, arrays) in enumerate(group):
                if fitted.has_one_class:
                    arrays = {"features": arrays["features"], "map": verdicts.unusual_patches[row]}
                shares, unusualness = verdicts.probabilities[row], float(verdicts.unusualness[row])
                label = unknown if unknowns[row] else classes[shares.argmax()]
                yield Answer(record.image, label, unknowns[row], shares, unusualness, content, arrays)

    def are_unknown(self, probabilities: Any, unusualness: Any) -> Any:
        return (probabilities.max(1) < self.threshold) | (unusualness > (1 if self.unknown else np.inf))

    def stream_proba(
        self, images: Images, on_unreadable: OnUnreadable | None = None
    ) -> Iterator[tuple[Any, np.ndarray]]:
        return ((answer.image, answer.probabilities) for answer in self.answers(images, on_unreadable))

    def predict_proba(self, images: Images) -> np.ndarray:
        """A row for each image, and a column for each of `classes_`."""
        return np.array([answer.probabilities for answer in self.answers(images)]).reshape(-1, len(self.classes_))

    def predict(self, images: Images) -> np.ndarray:
        labels = [answer.label for answer in self.answers(images)]
        is_mixed = isinstance(self.unknown_, str) and self.classes_.dtype.kind != "U" and self.unknown_ in labels
        return np.array(labels, object if is_mixed else None) if labels else self.classes_[:0]

    def unusualness(self, images: Images) -> np.ndarray:
        """For each image, how unlike the examples it is. Above 1 it is unknown."""
        return np.array([answer.unusualness for answer in self.answers(images)])

    def transform(self, images: Images) -> np.ndarray:
        """The features that the head reads, as a row for each image. They do not depend on the examples."""
        rows = [answer.arrays["features"] for answer in self.answers(images)]
        return np.array(rows, np.float32).reshape(-1, self.known.fitted.support[0].size)

    def ranked(self, answer: Answer, count: int) -> list[tuple[Any, float]]:
        """The likeliest labels of one image, with their probabilities."""
        if answer.is_unknown:
            return [(answer.label, float(answer.probabilities.max()))]
        likeliest = np.argsort(-answer.probabilities, kind="stable")[:count]
        return list(zip(self.classes_[likeliest].tolist(), answer.probabilities[likeliest].tolist(), strict=True))

    def score(self, images: Images, labels: Sequence[Any]) -> float:
        listed = listed_images(images)
        truth = listed_labels(labels, len(listed))
        return float(np.mean(list(map(same_label, self.predict(listed).tolist(), truth))))

    def leave_one_out(self) -> list[tuple[str, Any, Any, float]]:
        """Each example's name and label, then the label and probability that it gets when it is held out.

        The only example of a class cannot be checked, and is left out.
        """
        fitted, examples = self.known.fitted, self.known.examples
        guesses, probabilities = self.classes_[fitted.held_out_guesses].tolist(), fitted.held_out_probabilities.tolist()
        return [
            (examples[row].name, examples[row].label, guesses[row], probabilities[row]) for row in self.known.checkable
        ]

    def save(self, path: str | os.PathLike) -> None:
        """One safetensors file with the encoder, the examples' features and the head."""
        # Left to `auto`, the machine that loads it chooses.
        is_auto = self.precision == "auto" and self.encoder.precision == self.encoder.settled("auto")
        precision = "auto" if is_auto else self.encoder.precision
        settings = {"threshold": self.threshold, "unknown": self.unknown, "precision": precision}
        CLASSIFIER.write(path, classifier_bytes(self.known, settings))

    @classmethod
    def load(cls, path: str | os.PathLike, *, precision: str | None = None) -> Self:
        """`precision` replaces the one that it was saved with."""
        knowledge, settings = read_classifier(path, precision)
        reading = knowledge.reading
        classifier = cls(reading.encoder, head=reading.head_name, framing=reading.decoder.framing, **settings)
        classifier.knowledge_ = knowledge
        return classifier


def labelled_records(
    images: Images | LabelledImages, labels: Sequence[Any] | None, known_classes: Sequence[Any] = ()
) -> tuple[Callable[[], Iterable[Record]], list[Any]]:
    if labels is None and isinstance(images, str | os.PathLike):
        images = LabelledImages.open(images)
    if isinstance(images, LabelledImages):
        return images.records, list(images.labels(known_classes))
    if labels is None:
        raise UserError("Give a label for each image, or one folder with a subfolder for each class.")
    listed = listed_images(images)
    return partial(map, Record, listed), listed_labels(labels, len(listed))
