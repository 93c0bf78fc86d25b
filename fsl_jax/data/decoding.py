"""The one way from an image to the square of pixels that a store holds and a classifier embeds."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

import numpy as np

from fsl_jax.cores import usable_cores
from fsl_jax.data.images import centre_square, open_image
from fsl_jax.data.records import Record
from fsl_jax.errors import UserError

IMAGES_A_JOB = 16

type OnUnreadable = Callable[[Record, UserError], None]


class Decoded(NamedTuple):
    records: Sequence[Record]
    pixels: np.ndarray
    shrunk: bool  # Whether any of them had more pixels to give.


@dataclasses.dataclass(frozen=True)
class Decoder:
    side: int
    # A JPEG is decoded at the smallest scale that leaves this many pixels to spare, so that it still shows as larger.
    spare_pixels: int = 1

    def square(self, record: Record) -> tuple[np.ndarray, bool]:
        """The image's centre square in bytes, and whether it had to shrink."""
        if record.box:
            image = open_image(record.image).crop(record.box)
        else:
            image = open_image(record.image, self.side + self.spare_pixels)
        return centre_square(image, self.side), min(image.size) > self.side

    def chunks(
        self, records: Iterable[Record], size: int, on_unreadable: OnUnreadable | None = None
    ) -> Iterator[Decoded]:
        """Up to `size` images at a time, in order. Unreadable ones raise, or go to `on_unreadable`."""
        # A thread for each core: Pillow releases the interpreter's lock while it decodes and resizes.
        workers = usable_cores()
        with ThreadPoolExecutor(workers) as pool:
            for chunk in batched(records, size):
                jobs = batched(chunk, min(IMAGES_A_JOB, max(1, len(chunk) // (4 * workers))))
                outcomes = (outcome for job in pool.map(self._outcomes, jobs) for outcome in job)
                readable = []
                for record, outcome in zip(chunk, outcomes, strict=True):
                    if not isinstance(outcome, UserError):
                        readable.append((record, *outcome))
                    elif on_unreadable:
                        on_unreadable(record, outcome)
                    else:
                        raise outcome
                if readable:
                    kept, squares, shrunk = zip(*readable, strict=True)
                    yield Decoded(kept, np.stack(squares), any(shrunk))

    def _outcomes(self, records: Sequence[Record]) -> list[tuple[np.ndarray, bool] | UserError]:
        outcomes: list[tuple[np.ndarray, bool] | UserError] = []
        for record in records:
            try:
                outcomes.append(self.square(record))
            except UserError as error:
                outcomes.append(error)
        return outcomes
