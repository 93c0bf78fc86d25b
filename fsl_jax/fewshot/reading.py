"""From images to their features, through the cache: a file is decoded once, and its pixels are embedded once."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import batched, chain, pairwise
from typing import NamedTuple

import numpy as np

from fsl_jax.activations import Readout
from fsl_jax.console import progress_bar
from fsl_jax.data.decoding import Decoder, OnUnreadable
from fsl_jax.data.records import Record
from fsl_jax.disk_cache import DiskCache, file_key
from fsl_jax.errors import UserError
from fsl_jax.fewshot.embedding import FEW_IMAGES, IMAGES_AT_ONCE, Embedder
from fsl_jax.heads.views import cells, last_layer
from fsl_jax.models.encoder import Encoder, Role

# Raise it when a file would decode to other pixels.
DECODING_REVISION = 1
# The components of `cells` lie between -1 and 1, and are kept as signed bytes.
CELL_LEVELS = 127

type Arrays = dict[str, np.ndarray]


class Seen(NamedTuple):
    record: Record
    content: str  # A hash of the pixels that the model is given.
    arrays: Arrays


class _Chunk(NamedTuple):
    records: list[tuple[Record, str]]
    found: dict[str, Arrays]
    pixels: dict[str, np.ndarray]  # Of the images that are still to be embedded.
    errors: list[tuple[Record, UserError]]


def content_of(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:32]


class FeatureReader:
    """An image's arrays are a head's `features`, the `cells` that explain an answer, and if asked for its `patches`."""

    def __init__(self, encoder: Encoder, reads: Readout) -> None:
        self.encoder, self._reads = encoder, reads

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.encoder)

    def read(
        self,
        decoder: Decoder,
        records: Iterable[Record],
        count: int,
        role: Role,
        names: Sequence[str],
        known: Mapping[str, Arrays] | None = None,
        on_unreadable: OnUnreadable | None = None,
    ) -> Iterator[Seen]:
        """The `names` of each image's arrays, in order. Those that are `known` by content are not computed again."""
        readouts = {"features": self._reads, "cells": cells} | ({"patches": last_layer} if "patches" in names else {})
        cache, model = DiskCache(), self._embedder.identity(list(readouts.values()), role)

        def stored(content: str) -> Arrays | None:
            return (known or {}).get(content) or cache.get(model and (model, content), names)

        def looked_up(records: Sequence[Record]) -> _Chunk:
            keys = [file_key(record.image, record.box, decoder, DECODING_REVISION) for record in records]
            chunk, contents = _Chunk([], {}, {}, []), {}
            for record, key in zip(records, keys, strict=True):
                entry = cache.get(key, ["content"])
                if entry and (arrays := stored(content := entry["content"].tobytes().decode())):
                    contents[id(record)], chunk.found[content] = content, arrays
            unseen = {id(record): key for record, key in zip(records, keys, strict=True) if id(record) not in contents}
            wanted = [record for record in records if id(record) in unseen]
            for decoded in decoder.chunks(wanted, len(records), lambda *failure: chunk.errors.append(failure)):
                for record, pixels in zip(decoded.records, decoded.pixels, strict=True):
                    contents[id(record)] = content = content_of(pixels)
                    cache.put(unseen[id(record)], {"content": np.frombuffer(content.encode(), np.uint8)})
                    if arrays := stored(content):
                        chunk.found[content] = arrays
                    else:
                        chunk.pixels[content] = pixels
            chunk.records.extend((record, contents[id(record)]) for record in records if id(record) in contents)
            return chunk

        with progress_bar() as bar, ThreadPoolExecutor(1) as decoding:
            job = bar.add_task("Reading", total=count, status="images", visible=count > FEW_IMAGES)
            launched = (decoding.submit(looked_up, part) for part in batched(records, IMAGES_AT_ONCE))
            # The next chunk is decoded while this one is embedded.
            for future, _ in pairwise(chain(launched, [None])):
                chunk = future.result()  # type: ignore[union-attr]
                for record, error in chunk.errors:
                    if on_unreadable is None:
                        raise error
                    on_unreadable(record, error)
                for content, arrays in self._embedded(chunk.pixels, readouts, role):
                    cache.put(model and (model, content), arrays)
                    chunk.found[content] = {name: arrays[name] for name in names}
                    bar.advance(job)
                bar.advance(job, len(chunk.records) - len(chunk.pixels))
                yield from (Seen(record, content, chunk.found[content]) for record, content in chunk.records)

    def _embedded(
        self, pixels: Mapping[str, np.ndarray], readouts: Mapping[str, Readout], role: Role
    ) -> Iterator[tuple[str, Arrays]]:
        if not pixels:
            return
        images = np.stack(list(pixels.values()))
        batches = self._embedder.batches(images, np.arange(len(images)), list(readouts.values()), role)
        for content, row in zip(pixels, (row for parts in batches for row in zip(*parts, strict=True)), strict=True):
            arrays = dict(zip(readouts, row, strict=True))
            yield content, arrays | {"cells": np.rint(np.nan_to_num(arrays["cells"]) * CELL_LEVELS).astype(np.int8)}
