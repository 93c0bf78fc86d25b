"""The one way from an image to the square of pixels that a store holds and a classifier embeds."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from fsl_jax.cores import usable_cores
from fsl_jax.data.colours import in_srgb, opaque
from fsl_jax.data.images import LARGE_PIXELS, Opened, opened
from fsl_jax.data.ranges import NOMINAL, Range, Ranges, as_bytes, covering, kind_of, range_for, share_within, used_range
from fsl_jax.data.records import Record
from fsl_jax.errors import UserError, look_up

IMAGES_A_JOB = 16
FRAMINGS = {"whole": "the whole image", "centre": "the centre square"}
# A large image is first averaged down, to no less than this many times the side.
REDUCING_GAP = 3
# What makes an image of each EXIF orientation upright, from 2.
TURNS = dict(enumerate(["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE"], 2))
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}

type OnUnreadable = Callable[[Record, UserError], None]


class Decoded(NamedTuple):
    records: Sequence[Record]
    pixels: np.ndarray
    shrunk: bool  # Whether any of them had more pixels to give.


class _Unmeasured(Exception):
    """An image has more than 8 bits, and so the range of them all is needed."""


@dataclasses.dataclass(frozen=True)
class Decoder:
    side: int
    framing: str = "whole"
    # As published benchmarks read images: colour profiles are ignored, and deep values span their type's range.
    plain: bool = False
    # For images of more than 8 bits. None until it is known whether there are any.
    ranges: Ranges | None = dataclasses.field(default_factory=dict)
    # A JPEG is decoded at the smallest scale that leaves this many pixels to spare, so that it still shows as larger.
    spare_pixels: int = 1

    def __post_init__(self) -> None:
        look_up(FRAMINGS, self.framing, "framing")

    def fitted_to[T](self, records: Callable[[], Iterable[Record]], work: Callable[[Self], T]) -> tuple[Self, T]:
        """This decoder with the ranges that the records use, and the result of `work`, which decodes them with it.

        Most data has no deep image, so they are measured only once `work` meets one. It then starts again.
        """
        try:
            return self, work(dataclasses.replace(self, ranges=None))
        except _Unmeasured:
            measured = dataclasses.replace(self, ranges=self._measured(records()))
        return measured, work(measured)

    def _measured(self, records: Iterable[Record]) -> Ranges:
        def used(record: Record) -> tuple[str, Range] | None:
            with opened(record.image, self.side) as (values, *_):
                if isinstance(values, Image.Image) or _is_ordinary(record, values):
                    return None
                return kind_of(values), used_range(values)

        by_kind, known = defaultdict(list), dict(self.ranges or {})
        with ThreadPoolExecutor(usable_cores()) as pool:
            for chunk in batched(records, 16 * IMAGES_A_JOB):
                for kind, span in filter(None, pool.map(used, chunk)):
                    by_kind[kind].append(span)
        for kind in by_kind.keys() & known.keys():
            if outside := [span for span in by_kind[kind] if share_within(span, known[kind]) < 0.5]:
                raise UserError(
                    "A new example has values from {:g} to {:g}, and the earlier ones from {:g} to {:g}. "
                    "Fit afresh on them all, so that one range covers them.".format(*outside[0], *known[kind])
                )
        return {kind: covering(kind, spans) for kind, spans in by_kind.items()} | known

    def upright(self, record: Record) -> Image.Image:
        """In RGB and in its own shape, with at least the pixels that the square needs."""
        with opened(record.image, None if record.box else self.side + self.spare_pixels) as found:
            if (image := self._in_bytes(record, found)) is not None:
                image = opaque(image)
                if not record.box and (not self.plain or image.width * image.height > 3 * LARGE_PIXELS):
                    factor = min(image.size) // (REDUCING_GAP * self.side)
                    image = image.reduce(factor) if factor > 1 else image
                if found.orientation in TURNS:
                    image = image.transpose(Image.Transpose[TURNS[found.orientation]])
                return in_srgb(image.crop(record.box), b"" if self.plain else found.profile)
        raise _Unmeasured

    def _in_bytes(self, record: Record, found: Opened) -> Image.Image | None:
        if isinstance(values := found.pixels, Image.Image):
            return values
        kind, is_ordinary = kind_of(values), _is_ordinary(record, values)
        if is_ordinary and kind not in (self.ranges or {}):
            span = NOMINAL[kind][kind == "integers"]
        elif self.plain:
            span = NOMINAL[kind][0]
        elif self.ranges is None:
            return None
        else:
            span = range_for(values, self.ranges)
        return Image.fromarray(as_bytes(values, span))

    def square(self, record: Record) -> tuple[np.ndarray, bool]:
        """The image in bytes, squashed or cropped to the square, and whether it had to shrink."""
        image, size = self.upright(record), (self.side, self.side)
        if image.size == size:
            return np.asarray(image), False
        frame = Image.Image.resize if self.framing == "whole" else ImageOps.fit
        return np.asarray(frame(image, size, Image.Resampling.BICUBIC)), self.own_side(image) > self.side

    def own_side(self, image: Image.Image) -> int:
        """Of the square that would hold all the pixels that are used."""
        return max(image.size) if self.framing == "whole" else min(image.size)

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


def _is_ordinary(record: Record, values: np.ndarray) -> bool:
    """Whether they are a caller's array of floats from 0 to 1, or of integers from 0 to 255."""
    top = 1 if values.dtype.kind == "f" else 255
    return isinstance(record.image, np.ndarray) and bool(0 <= values.min() <= values.max() <= top)
