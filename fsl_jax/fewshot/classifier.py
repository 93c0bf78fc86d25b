"""A classifier from a few examples of each class, with scikit-learn's interface."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.arrays import filled
from fsl_jax.console import progress_bar
from fsl_jax.data.images import ImageLike, chunks, decode, decoder_pool, image_files, is_hidden, list_files
from fsl_jax.data.records import composed
from fsl_jax.errors import UserError, require_format
from fsl_jax.fewshot.embedding import IMAGES_AT_ONCE, embed_rows
from fsl_jax.fewshot.linear import LinearHead, fit_linear_head
from fsl_jax.models.encoder import Encoder, Role
from fsl_jax.models.storage import load_encoder, read_encoder, save_encoder

DEFAULT_MODEL = "facebook/dinov2-small"
FORMAT_VERSION = 1
UNKNOWN = "unknown"

# Paths, folders, PIL images or arrays of pixels; or one path.
Images = Iterable[ImageLike] | str | os.PathLike


def labelled_files(folder: str | os.PathLike) -> tuple[list[str], list[str]]:
    """The images under each subfolder, and that subfolder's name for each."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise UserError(f"{folder} is not a folder. Give one with a subfolder of example images for each class.")
    if loose := list_files(root, depth=0):
        raise UserError(f"{loose[0]} is in no class's subfolder. Put each example in a subfolder named for its class.")
    classes = {
        entry.name: list_files(entry)
        for entry in sorted(root.iterdir())
        if entry.is_dir() and not is_hidden(entry.name)
    }
    if empty := [name for name, files in classes.items() if not files]:
        raise UserError(f"The class folder {root / empty[0]} holds no images. Add some, or remove it.")
    labels = [composed(name) for name, files in classes.items() for _ in files]
    return [file for files in classes.values() for file in files], labels


def _listed(images: Images) -> list[ImageLike]:
    listed: list[ImageLike] = []
    for image in [images] if isinstance(images, str | os.PathLike) else images:
        listed += image_files(image) if isinstance(image, str | os.PathLike) else [image]
    return listed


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
        self._features = np.empty((0, self.encoder.feature_count), np.float32)
        self._labels: list[Any] = []
        self._names: list[str] = []
        self._head: LinearHead | None = None

    @property
    def head(self) -> LinearHead:
        if self._head is None:
            raise UserError("The classifier has no examples yet. Call fit first.")
        return self._head

    def fit(self, images: Images, labels: Sequence[Any] | None = None) -> "FewShotClassifier":
        """Learn from images and their labels, or from one folder with a subfolder for each class."""
        return self._learn(images, labels, keep=0)

    def partial_fit(self, images: Images, labels: Sequence[Any] | None = None) -> "FewShotClassifier":
        """Add examples, of new classes or known ones. The earlier ones are not embedded again."""
        return self._learn(images, labels, keep=len(self._labels))

    def _learn(self, images: Images, labels: Sequence[Any] | None, keep: int) -> "FewShotClassifier":
        if labels is None:
            if not isinstance(images, str | os.PathLike):
                raise UserError("Give a label for each image, or one folder with a subfolder for each class.")
            images, labels = labelled_files(images)
        listed = _listed(images)
        if len(listed) != len(labels) or not listed:
            raise UserError(f"There are {len(listed)} images and {len(labels)} labels. Give one label for each image.")
        spellings: dict[str, Any] = {}  # A class keeps the form of its name that came first.
        given = np.array([*self._labels[:keep], *labels]).tolist()
        all_labels = [spellings.setdefault(composed(str(label)), label) for label in given]
        if len(set(all_labels)) < 2:
            raise UserError(f"A classifier needs at least two classes, but the only one is '{all_labels[0]}'.")
        features = np.concatenate([self._features[:keep], *(part for _, part in self._embed(listed, "support"))])
        names = [
            os.fspath(x) if isinstance(x, str | os.PathLike) else f"example {keep + i}" for i, x in enumerate(listed)
        ]
        classes, numbers = np.unique(all_labels, return_inverse=True)
        self._head, self.classes_ = fit_linear_head(features, numbers), classes
        self._features, self._labels, self._names = features, all_labels, self._names[:keep] + names
        return self

    def _embed(
        self, images: list[ImageLike], role: Role, on_unreadable: Callable[[Any, UserError], None] | None = None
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
            for chunk in chunks(images, IMAGES_AT_ONCE):
                readable = []
                for image, pixels in zip(chunk, pool.map(read, chunk), strict=True):
                    if isinstance(pixels, np.ndarray):
                        readable.append((image, pixels))
                    elif on_unreadable:
                        on_unreadable(image, pixels)
                if readable:
                    stacked = np.stack([pixels for _, pixels in readable])
                    yield (
                        [image for image, _ in readable],
                        embed_rows(self.encoder, stacked, np.arange(len(stacked)), role),
                    )
                bar.advance(job, len(chunk))

    def stream_proba(
        self, images: Images, on_unreadable: Callable[[Any, UserError], None] | None = None
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Each image with its probabilities, in bounded memory. Unreadable ones raise, or go to `on_unreadable`."""
        head = self.head
        for chunk, features in self._embed(_listed(images), "query", on_unreadable):
            yield from zip(chunk, head.probabilities(features), strict=True)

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
        return float(np.mean(self.predict(images) == np.asarray(labels)))

    def leave_one_out(self) -> list[tuple[str, Any, Any, float]]:
        """Each example's name and label, then the label and probability that the other examples give it.

        The only example of a class cannot be checked, and is left out.
        """
        numbers = np.searchsorted(self.classes_, self._labels)
        guesses, probabilities = self.head.held_out_guesses, self.head.held_out_probabilities
        return [
            (self._names[row], self._labels[row], self.classes_[guesses[row]].item(), float(probabilities[row]))
            for row in np.flatnonzero(np.bincount(numbers)[numbers] > 1)
        ]

    def save(self, path: str | os.PathLike) -> None:
        """One safetensors file with the encoder, the examples' features and the head. It needs nothing else to load."""
        notes = {
            "classifier_version": FORMAT_VERSION,
            "labels": self._labels,
            "names": self._names,
            "threshold": self.threshold,
        }
        save_encoder(self.encoder, Path(path).expanduser(), notes, {"features": self._features, **self.head._asdict()})

    @classmethod
    def load(cls, path: str | os.PathLike) -> "FewShotClassifier":
        file = Path(path).expanduser()
        card, weights, notes = read_encoder(file) if file.is_file() else (None, {}, {})
        if card is None or "classifier_version" not in notes:
            raise UserError(f"There is no saved classifier at {path}. Make one with `fsl-jax fit`.")
        require_format(notes["classifier_version"], FORMAT_VERSION, path)
        classifier = cls(filled(Encoder.blank(card), weights, path), threshold=notes["threshold"])
        classifier._features, classifier._labels, classifier._names = notes["features"], notes["labels"], notes["names"]
        classifier._head = LinearHead(*(notes[field] for field in LinearHead._fields))
        classifier.classes_ = np.unique(notes["labels"])
        return classifier
