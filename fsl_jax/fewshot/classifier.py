"""A classifier from a few examples of each class, with scikit-learn's interface."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from fsl_jax.console import progress_bar
from fsl_jax.data.decoding import Decoded, Decoder, OnUnreadable
from fsl_jax.data.labelled import LabelledImages
from fsl_jax.data.records import Record
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier_file import SavedClassifier, read_classifier, write_classifier
from fsl_jax.fewshot.embedding import IMAGES_AT_ONCE, embed_rows
from fsl_jax.fewshot.examples import Example, content_of, merged
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.fewshot.inputs import Images, listed_images, listed_labels, same_label
from fsl_jax.heads import find_head
from fsl_jax.models.encoder import Encoder, Model, Role
from fsl_jax.models.storage import load_encoder

DEFAULT_MODEL = "facebook/dinov2-small"
DEFAULT_HEAD = "calibrated_ridge"
UNKNOWN = "unknown"
# Some transductive heads compare every pair of queries.
MOST_JOINT_QUERIES = 10_000


class FewShotClassifier:
    """Embeds the examples once and fits a head. Unless that is transductive, a prediction depends on no other query.

    `model` is a run's folder, a hub id, a folder of weights or an encoder. With a `threshold`, `predict` answers
    "unknown" where no class reaches that probability.
    """

    classes_: np.ndarray

    def __init__(
        self,
        model: str | os.PathLike | Encoder = DEFAULT_MODEL,
        *,
        head: str = DEFAULT_HEAD,
        image_size: int | None = None,
        threshold: float = 0.0,
        framing: str = "whole",
    ) -> None:
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is a probability from 0 to 1, not {threshold}.")
        self.head_name, self.head, self.threshold = head, find_head(head), threshold
        self.encoder = model if isinstance(model, Encoder) else load_encoder(model)
        if image_size:
            self.encoder = self.encoder.replace(preprocessing=self.encoder.preprocessing.at_size(image_size))
        self._decoder = Decoder(self.encoder.image_size, framing)
        self._examples: list[Example] = []
        self._fitted: FittedHead | None = None

    @property
    def fitted(self) -> FittedHead:
        if self._fitted is None:
            raise UserError("The classifier has no examples yet. Call fit first.")
        return self._fitted

    def fit(self, images: Images | LabelledImages, labels: Sequence[Any] | None = None) -> Self:
        """Learn from images and their labels, or from a dataset: class folders, a table, an archive and so on."""
        return self._learn(images, labels, earlier=[])

    def partial_fit(self, images: Images | LabelledImages, labels: Sequence[Any] | None = None) -> Self:
        """Add examples, of new classes or known ones. An image that is already among them takes its new label."""
        return self._learn(images, labels, earlier=self._examples)

    def _learn(self, images: Images | LabelledImages, labels: Sequence[Any] | None, earlier: list[Example]) -> Self:
        if labels is None and isinstance(images, str | os.PathLike):
            images = LabelledImages.open(images)
        if isinstance(images, LabelledImages):
            records, labels = images.records, images.labels({old.label for old in earlier})
        elif labels is None:
            raise UserError("Give a label for each image, or one folder with a subfolder for each class.")
        else:
            listed = listed_images(images)
            records, labels = partial(map, Record, listed), listed_labels(labels, len(listed))
        decoder = self._decoder if earlier else Decoder(self.encoder.image_size, self._decoder.framing)
        decoder, given = decoder.fitted_to(
            records, lambda decoder: self._examples_of(decoder, records(), labels, earlier)
        )
        examples = merged(earlier, given)
        classes, numbers = np.unique([example.label for example in examples], return_inverse=True)
        if len(classes) < 2:
            raise UserError(f"A classifier needs at least two classes, but the only one is '{classes[0]}'.")
        support = np.stack([example.features for example in examples])
        self._fitted, self.classes_, self._decoder = FittedHead.fit(self.head, support, numbers), classes, decoder
        self._examples = [example._replace(features=row) for example, row in zip(examples, support, strict=True)]
        return self

    def _examples_of(
        self, decoder: Decoder, records: Iterable[Record], labels: list[Any], earlier: list[Example]
    ) -> list[Example]:
        """The features of an image that is among the `earlier` examples are not computed again."""
        features = {example.content: example.features for example in earlier}
        names: list[str] = []
        contents: list[str] = []
        for chunk in self._decoded(decoder, records, len(labels)):
            found = [content_of(square) for square in chunk.pixels]
            if new := {content: row for row, content in enumerate(found) if content not in features}:
                features |= zip(new, self._embed(chunk.pixels[list(new.values())], "support"), strict=True)
            for number, record in enumerate(chunk.records, len(earlier) + len(names)):
                is_file = isinstance(record.image, str | os.PathLike)
                names.append(str(record.image) if is_file else f"example {number}")
            contents += found
        rows = zip(names, labels, contents, strict=True)
        return [Example(name, label, content, features[content]) for name, label, content in rows]

    def _embed(self, pixels: np.ndarray, role: Role) -> np.ndarray:
        return embed_rows(self.encoder, pixels, np.arange(len(pixels)), role, self.head.reads)

    def _decoded(
        self, decoder: Decoder, records: Iterable[Record], count: int, on_unreadable: OnUnreadable | None = None
    ) -> Iterator[Decoded]:
        with progress_bar() as bar:
            job = bar.add_task("Reading", total=count, status="images", visible=count > IMAGES_AT_ONCE)
            for chunk in decoder.chunks(records, IMAGES_AT_ONCE, on_unreadable):
                yield chunk
                bar.advance(job, len(chunk.records))

    def stream_proba(
        self, images: Images, on_unreadable: Callable[[Any, UserError], None] | None = None
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Each image with its probabilities, in bounded memory. Unreadable ones raise, or go to `on_unreadable`."""
        fitted, listed = self.fitted, listed_images(images)
        if self.head.transductive and len(listed) > MOST_JOINT_QUERIES:
            raise UserError(
                f"The head {self.head_name} reads all queries at once, and takes at most {MOST_JOINT_QUERIES:,}, "
                f"not {len(listed):,}. Give fewer at a time, or use an inductive head."
            )
        skip = (lambda record, error: on_unreadable(record.image, error)) if on_unreadable else None
        chunks = self._decoded(self._decoder, map(Record, listed), len(listed), skip)
        groups = ((chunk.records, self._embed(chunk.pixels, "query")) for chunk in chunks)
        for records, features in _joined(groups) if self.head.transductive else groups:
            for record, probabilities in zip(records, fitted.probabilities(features), strict=True):
                yield record.image, probabilities

    def predict_proba(self, images: Images) -> np.ndarray:
        """A row for each image, and a column for each of `classes_`."""
        return np.array([row for _, row in self.stream_proba(images)]).reshape(-1, len(self.classes_))

    def predict(self, images: Images) -> np.ndarray:
        answers = [self.ranked(row, 1)[0][0] for _, row in self.stream_proba(images)]
        return np.array(answers, object if self.threshold else self.classes_.dtype)

    def ranked(self, probabilities: np.ndarray, count: int) -> list[tuple[Any, float]]:
        """The likeliest labels of one image, with their probabilities."""
        if probabilities.max() < self.threshold:
            return [(UNKNOWN, float(probabilities.max()))]
        likeliest = np.argsort(-probabilities, kind="stable")[:count]
        return [(self.classes_[number].item(), float(probabilities[number])) for number in likeliest]

    def score(self, images: Images, labels: Sequence[Any]) -> float:
        listed = listed_images(images)
        truth = listed_labels(labels, len(listed))
        return float(np.mean(list(map(same_label, self.predict(listed).tolist(), truth))))

    def leave_one_out(self) -> list[tuple[str, Any, Any, float]]:
        """Each example's name and label, then the label and probability that the other examples give it.

        The only example of a class cannot be checked, and is left out.
        """
        fitted, examples = self.fitted, self._examples
        guesses, probabilities = self.classes_[fitted.held_out_guesses].tolist(), fitted.held_out_probabilities.tolist()
        checkable = np.flatnonzero(np.bincount(fitted.labels)[fitted.labels] > 1)
        return [(examples[row].name, examples[row].label, guesses[row], probabilities[row]) for row in checkable]

    def save(self, path: str | os.PathLike) -> None:
        """One safetensors file with the encoder, the examples' features and the head."""
        model = Model(self.encoder, self.head_name)
        write_classifier(SavedClassifier(model, self._decoder, self._examples, self.fitted, self.threshold), path)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        saved = read_classifier(path)
        classifier = cls(saved.model.encoder, head=saved.model.head, threshold=saved.threshold)
        classifier._decoder, classifier._examples, classifier._fitted = saved.decoder, saved.examples, saved.fitted
        classifier.classes_ = np.unique([example.label for example in saved.examples])
        return classifier


def _joined(groups: Iterable[tuple[Sequence[Record], np.ndarray]]) -> list[tuple[Sequence[Record], np.ndarray]]:
    """All the groups as one, if there is any."""
    listed = list(groups)
    records = [record for records, _ in listed for record in records]
    return [(records, np.concatenate([features for _, features in listed]))] if listed else []
