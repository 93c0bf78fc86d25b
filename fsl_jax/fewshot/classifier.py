"""A classifier from a few examples of each class, with scikit-learn's interface."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.arrays import filled
from fsl_jax.console import progress_bar
from fsl_jax.data.images import ImageLike, decode, decoder_pool
from fsl_jax.errors import UserError, require_format
from fsl_jax.fewshot.embedding import IMAGES_AT_ONCE, embed_rows
from fsl_jax.fewshot.examples import Example, content_of, merged
from fsl_jax.fewshot.inputs import Images, labelled_files, listed_images, listed_labels, same_label
from fsl_jax.fewshot.linear import LinearHead, fit_linear_head
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.models.storage import encoder_bytes, load_encoder, read_encoder, stored_notes
from fsl_jax.outputs import OutputKind

DEFAULT_MODEL = "facebook/dinov2-small"
FORMAT_VERSION = 2
UNKNOWN = "unknown"
CLASSIFIER = OutputKind("a saved classifier", lambda path: "classifier_version" in stored_notes(path))


def _tuned(encoder: Encoder, image_size: int | None) -> Encoder:
    card = encoder.card.replace(image_size=image_size or encoder.card.image_size)
    if card.backbone == "vit":  # Worth about a point at one shot.
        card = card.replace(options={**card.options, "patch_mean": True})
    return encoder if card == encoder.card else encoder.rebuilt(card)


class FewShotClassifier:
    """Embeds the examples once and fits a calibrated linear head. A prediction depends on no other query.

    `model` is a run's folder, a hub id, a folder of weights or an encoder. With a `threshold`, `predict` answers
    "unknown" where no class reaches that probability.
    """

    classes_: np.ndarray

    def __init__(
        self,
        model: str | os.PathLike | Encoder = DEFAULT_MODEL,
        *,
        image_size: int | None = None,
        threshold: float = 0.0,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is a probability from 0 to 1, not {threshold}.")
        self.encoder = _tuned(model if isinstance(model, Encoder) else load_encoder(model), image_size)
        self.threshold = threshold
        self._examples: list[Example] = []
        self._head: LinearHead | None = None

    @property
    def head(self) -> LinearHead:
        if self._head is None:
            raise UserError("The classifier has no examples yet. Call fit first.")
        return self._head

    def fit(self, images: Images, labels: Sequence[Any] | None = None) -> "FewShotClassifier":
        """Learn from images and their labels, or from one folder with a subfolder for each class."""
        return self._learn(images, labels, earlier=[])

    def partial_fit(self, images: Images, labels: Sequence[Any] | None = None) -> "FewShotClassifier":
        """Add examples, of new classes or known ones. An image that is already among them takes its new label."""
        return self._learn(images, labels, earlier=self._examples)

    def _learn(self, images: Images, labels: Sequence[Any] | None, earlier: list[Example]) -> "FewShotClassifier":
        if labels is None:
            if not isinstance(images, str | os.PathLike):
                raise UserError("Give a label for each image, or one folder with a subfolder for each class.")
            images, labels = labelled_files(images)
        listed = listed_images(images)
        labels = listed_labels(labels, len(listed))
        contents, features = self._embed_examples(listed, {example.content: example.features for example in earlier})
        given = []
        for number, (image, label, content) in enumerate(zip(listed, labels, contents, strict=True), len(earlier)):
            name = os.fspath(image) if isinstance(image, str | os.PathLike) else f"example {number}"
            given.append(Example(name, label, content, features[content]))
        examples = merged(earlier, given)
        classes, numbers = np.unique([example.label for example in examples], return_inverse=True)
        if len(classes) < 2:
            raise UserError(f"A classifier needs at least two classes, but the only one is '{classes[0]}'.")
        self._head = fit_linear_head(np.stack([example.features for example in examples]), numbers)
        self._examples, self.classes_ = examples, classes
        return self

    def _embed_examples(
        self, images: list[ImageLike], known: dict[str, np.ndarray]
    ) -> tuple[list[str], dict[str, np.ndarray]]:
        """Each image's content, and the features of each content. Those that are `known` are not computed again."""
        contents, features = [], dict(known)
        for _, pixels in self._decode(images):
            found = [content_of(square) for square in pixels]
            if new := {content: row for row, content in enumerate(found) if content not in features}:
                features |= zip(new, self._embed(pixels[list(new.values())], "support"), strict=True)
            contents += found
        return contents, features

    def _embed(self, pixels: np.ndarray, role: Role) -> np.ndarray:
        return embed_rows(self.encoder, pixels, np.arange(len(pixels)), role)

    def _decode(
        self, images: list[ImageLike], on_unreadable: Callable[[Any, UserError], None] | None = None
    ) -> Iterator[tuple[list[Any], np.ndarray]]:
        def read(image: ImageLike) -> np.ndarray | UserError:
            try:
                return decode(image, self.encoder.card.image_size)
            except UserError as error:
                if on_unreadable is None:
                    raise
                return error

        with decoder_pool() as pool, progress_bar() as bar:
            job = bar.add_task("Reading", total=len(images), status="images", visible=len(images) > IMAGES_AT_ONCE)
            for chunk in batched(images, IMAGES_AT_ONCE):
                readable = []
                for image, pixels in zip(chunk, pool.map(read, chunk), strict=True):
                    if isinstance(pixels, np.ndarray):
                        readable.append((image, pixels))
                    elif on_unreadable:
                        on_unreadable(image, pixels)
                if readable:
                    yield [image for image, _ in readable], np.stack([pixels for _, pixels in readable])
                bar.advance(job, len(chunk))

    def stream_proba(
        self, images: Images, on_unreadable: Callable[[Any, UserError], None] | None = None
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Each image with its probabilities, in bounded memory. Unreadable ones raise, or go to `on_unreadable`."""
        head = self.head
        for chunk, pixels in self._decode(listed_images(images), on_unreadable):
            yield from zip(chunk, head.probabilities(self._embed(pixels, "query")), strict=True)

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
        return [
            (self.classes_[n].item(), float(probabilities[n]))
            for n in np.argsort(-probabilities, kind="stable")[:count]
        ]

    def score(self, images: Images, labels: Sequence[Any]) -> float:
        listed = listed_images(images)
        truth = listed_labels(labels, len(listed))
        return float(np.mean(list(map(same_label, self.predict(listed).tolist(), truth))))

    def leave_one_out(self) -> list[tuple[str, Any, Any, float]]:
        """Each example's name and label, then the label and probability that the other examples give it.

        The only example of a class cannot be checked, and is left out.
        """
        head, examples = self.head, self._examples
        numbers = np.searchsorted(self.classes_, [example.label for example in examples])
        guesses, probabilities = self.classes_[head.held_out_guesses].tolist(), head.held_out_probabilities.tolist()
        return [
            (examples[row].name, examples[row].label, guesses[row], probabilities[row])
            for row in np.flatnonzero(np.bincount(numbers)[numbers] > 1)
        ]

    def save(self, path: str | os.PathLike) -> None:
        """One safetensors file with the encoder, the examples' features and the head. It needs nothing else to load."""
        head = self.head
        names, labels, contents, features = zip(*self._examples, strict=True)
        notes = {
            "classifier_version": FORMAT_VERSION,
            "labels": labels,
            "names": names,
            "contents": contents,
            "threshold": self.threshold,
        }
        CLASSIFIER.write(path, encoder_bytes(self.encoder, notes, {"features": np.stack(features), **head._asdict()}))

    @classmethod
    def load(cls, path: str | os.PathLike) -> "FewShotClassifier":
        file = Path(path).expanduser()
        card, weights, notes = read_encoder(file) if file.is_file() else (None, {}, {})
        if card is None or "classifier_version" not in notes:
            raise UserError(f"There is no saved classifier at {path}. Make one with `fsl-jax fit`.")
        if notes["classifier_version"] == 1:
            notes |= {"classifier_version": 2, "contents": [""] * len(notes["labels"])}
        require_format(notes["classifier_version"], FORMAT_VERSION, path)
        classifier = cls(filled(Encoder.blank(card), weights, path), threshold=notes["threshold"])
        columns = (notes[column] for column in ("names", "labels", "contents", "features"))
        classifier._examples = [Example(*row) for row in zip(*columns, strict=True)]
        classifier._head = LinearHead(*(notes[field] for field in LinearHead._fields))
        classifier.classes_ = np.unique(notes["labels"])
        return classifier
