"""What a classifier consists of: how it reads images, its examples, and the head that was fitted to them."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fsl_jax.data.decoding import Decoder
from fsl_jax.data.records import Record, composed
from fsl_jax.errors import UserError
from fsl_jax.fewshot.examples import Example
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.fewshot.reading import FeatureReader, Seen
from fsl_jax.heads import find_head, one_class
from fsl_jax.models.encoder import Encoder


class Reading:
    """The way from an image to the features that a head works on."""

    def __init__(self, encoder: Encoder, head_name: str, decoder: Decoder) -> None:
        self.encoder, self.head_name, self.head, self.decoder = encoder, head_name, find_head(head_name), decoder
        self._reader = FeatureReader(encoder, self.head.reads)

    def with_decoder(self, decoder: Decoder) -> "Reading":
        changed = copy.copy(self)
        changed.decoder = decoder
        return changed

    def queries(
        self,
        records: Iterable[Record],
        count: int,
        names: Sequence[str],
        on_unreadable: Callable[[Any, UserError], None] | None = None,
    ) -> Iterator[Seen]:
        skip = (lambda record, error: on_unreadable(record.image, error)) if on_unreadable else None
        return self._reader.read(self.decoder, records, count, "query", names, on_unreadable=skip)

    def examples_of(
        self, records: Callable[[], Iterable[Record]], labels: list[Any], earlier: list[Example]
    ) -> tuple["Reading", list[Example]]:
        """The examples, and this reading with the range of values that they use."""
        is_one_class = len({composed(str(label)) for label in [*labels, *(old.label for old in earlier)]}) == 1
        known = {} if is_one_class else {old.content: {"features": old.features} for old in earlier}
        names, patches_each = ["features", *["patches"] * is_one_class], one_class.patches_each(len(labels))

        def example(number: int, seen: Seen) -> Example:
            image, arrays, label = seen.record.image, seen.arrays, labels[number]
            is_file = isinstance(image, str | os.PathLike)
            name = str(image) if is_file else f"example {len(earlier) + number}"
            patches = one_class.varied_patches(arrays["patches"], patches_each) if is_one_class else None
            features: np.ndarray = arrays["features"].astype(self.head.stored_as)
            return Example(name, label, seen.content, features, os.path.abspath(name) * is_file, patches)

        def read(decoder: Decoder) -> list[Example]:
            seen = self._reader.read(decoder, records(), len(labels), "support", names, known)
            return [example(number, one) for number, one in enumerate(seen)]

        decoder, examples = self.decoder.fitted_to(records, read)
        return self.with_decoder(decoder), examples

    def patch_count(self) -> int:
        images = jax.ShapeDtypeStruct((1, self.decoder.side, self.decoder.side, 3), np.uint8)
        patches = jax.eval_shape(lambda encoder, images: encoder.activations(images).patches, self.encoder, images)
        return patches.shape[1]


class Knowledge(NamedTuple):
    reading: Reading
    examples: list[Example]
    classes: np.ndarray
    fitted: FittedHead

    @classmethod
    def learn(cls, reading: Reading, examples: list[Example]) -> "Knowledge":
        """It takes the list over."""
        classes, numbers = np.unique([example.label for example in examples], return_inverse=True)
        patches = [example.patches for example in examples if example.patches is not None]
        if len(classes) == 1 and len(patches) < len(examples):
            raise UserError(
                f"Only the class '{classes[0]}' would be left. To tell unusual images from it, fit afresh on it."
            )
        support = np.stack([example.features for example in examples])
        for row, example in enumerate(examples):  # In place, so that the features are not held twice.
            examples[row] = example._replace(
                features=support[row], patches=None if len(classes) > 1 else example.patches
            )
        if len(classes) > 1:
            was_tuned_on = np.array([example.was_tuned_on for example in examples])
            return cls(reading, examples, classes, FittedHead.fit(reading.head, support, numbers, was_tuned_on))
        return cls(
            reading, examples, classes, FittedHead.of_one_class(reading.head, support, patches, reading.patch_count())
        )

    @property
    def checkable(self) -> np.ndarray:
        """The examples that could be held out."""
        labels, is_fair = self.fitted.labels, [not example.was_tuned_on for example in self.examples]
        return np.flatnonzero((np.bincount(labels)[labels] > 1) & is_fair & (len(self.classes) > 1))

    def tuned(self, records: Mapping[str, Record]) -> "Knowledge":
        """With a tuned encoder, if that helps. `records` holds each example's image by its content."""
        from fsl_jax.fewshot.tuning import tuned_encoder

        old, sources = self.reading, [records[example.content] for example in self.examples]

        def pixels_of(rows: np.ndarray) -> np.ndarray:
            return next(old.decoder.chunks([sources[row] for row in rows], len(rows))).pixels

        if (found := tuned_encoder(old.encoder, self.fitted, pixels_of)) is None:
            return self
        reading, taught = Reading(found[0], old.head_name, old.decoder), set(found[1].tolist())
        seen = reading.queries(sources, len(sources), ["features"])
        examples = [
            example._replace(features=one.arrays["features"].astype(old.head.stored_as), was_tuned_on=row in taught)
            for row, (example, one) in enumerate(zip(self.examples, seen, strict=True))
        ]
        return Knowledge.learn(reading, examples)
