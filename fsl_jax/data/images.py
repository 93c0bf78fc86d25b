"""Opening an image file, whatever its depth and however damaged its metadata."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import IO, Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin

from fsl_jax.errors import UserError

# Phones reach 200 million, and cameras that shift their sensor 400.
MOST_PIXELS = 500_000_000
MOST_METADATA_BYTES = 2**26
# Images that decode to more are opened one at a time, so memory does not grow with the cores.
LARGE_PIXELS = 2**26
PNG_START, TIFF_STARTS = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TIFF_BITS, TIFF_SAMPLE_FORMAT = 258, 339

# A file's path, its bytes, or its pixels.
ImageLike = str | os.PathLike | bytes | np.ndarray | Image.Image

_one_large_image = threading.Lock()


class Opened(NamedTuple):
    pixels: Image.Image | np.ndarray  # An array where the values are not bytes.
    orientation: int = 1  # As EXIF numbers them.
    profile: bytes = b""


class _WiderLimits:
    """Pillow's limits are the whole process's, so they are ours only while one of our images is open."""

    def __init__(self) -> None:
        self._lock, self._users, self._theirs = threading.Lock(), 0, (Image.MAX_IMAGE_PIXELS, 0)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._theirs = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = MOST_PIXELS, MOST_METADATA_BYTES
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = self._theirs


_wider_limits = _WiderLimits()


@cache
def _register_heif() -> None:
    pillow_heif.register_heif_opener()


@contextmanager
def opened(image: ImageLike, side: int | None = None) -> Iterator[Opened]:
    """Given the `side` that will be needed, a JPEG or a HEIC is decoded no larger than that calls for."""
    _register_heif()
    try:
        with _wider_limits:
            if isinstance(image, np.ndarray):
                yield Opened(_of_array(image))
            elif isinstance(image, Image.Image):
                yield _of_pillow(image)
            else:
                with io.BytesIO(image) if isinstance(image, bytes) else open(image, "rb") as file:
                    yield from _of_file(file, side)
    except UserError:
        raise
    except Exception as error:  # Each codec has errors of its own for a damaged file.
        name = image if isinstance(image, str | os.PathLike) else "An image"
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        if isinstance(error, Image.DecompressionBombError):
            cause = f"it has more than {MOST_PIXELS // 10**6} megapixels, which is the limit"
        raise UserError(f"{name} cannot be read as an image ({cause}). Replace or remove it.") from None


def _of_array(values: np.ndarray) -> Image.Image | np.ndarray:
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"pixels need to be numbers of shape (height, width, channels), not {values.shape}")
    values = values[..., 0] if values.shape[2:] == (1,) else values
    return Image.fromarray(values) if values.dtype in (np.uint8, bool) else values


def _of_pillow(image: Image.Image) -> Opened:
    image.load()
    pixels = np.asarray(image) if image.mode[0] in "IF" else image
    profile = image.info.get("icc_profile")
    return Opened(pixels, _orientation(image), profile if isinstance(profile, bytes) else b"")


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # EXIF may hold anything.
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(value[0] if isinstance(value, bytes | tuple) else value)
    return 1


def _turn_of(width: int, height: int) -> Any:
    return _one_large_image if width * height > LARGE_PIXELS else nullcontext()


def _require_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise Image.DecompressionBombError


def _of_file(file: IO[bytes], side: int | None) -> Iterator[Opened]:
    start = file.read(len(PNG_START))
    try:
        image = Image.open(file)
        if image.format == "PNG" and "16B" in str(image.tile[0].args) and image.mode != "I;16":
            yield from _deep_colour_png(image, file)
            return
        if image.format == "TIFF" and _is_deep_tiff(image):
            raise ValueError("Pillow would keep only its high bytes")
    except (OSError, ValueError):
        if start.startswith(TIFF_STARTS):
            yield from _deep_tiff(file)
            return
        if start != PNG_START:
            raise
        image = Image.open(_with_sound_chunks(file))
    _require_size(*image.size)
    if side:
        image.draft("RGB", (side, side))
    with _turn_of(*image.size), image:
        try:
            found = _of_pillow(image)
        except (SyntaxError, ValueError):  # Metadata may also follow the pixels.
            if start != PNG_START:
                raise
            found = _of_pillow(Image.open(_with_sound_chunks(file)))
        yield found


def _is_deep_tiff(image: Any) -> bool:
    """Pillow reads grey of 16 or 32 bits well, but neither such colour nor signed bytes."""
    bits, formats = image.tag_v2.get(TIFF_BITS, (8,)), image.tag_v2.get(TIFF_SAMPLE_FORMAT, (1,))
    return (image.mode.startswith("RGB") and bits[0] > 8) or (image.mode == "L" and formats[0] == 2)


def _deep_tiff(file: IO[bytes]) -> Iterator[Opened]:
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file, name="") as tiff:
        page = tiff.pages.first
        _require_size(page.imagewidth * page.imagedepth, page.imagelength * max(1, page.samplesperpixel // 4))
        with _turn_of(page.imagewidth, page.imagelength):
            values = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
            yield Opened(_of_array(values), int(page.tags.valueof("Orientation", 1)), page.iccprofile or b"")


def _deep_colour_png(image: Image.Image, file: IO[bytes]) -> Iterator[Opened]:
    import imagecodecs

    _require_size(*image.size)
    with _turn_of(*image.size):
        found = _of_pillow(image)
        file.seek(0)
        yield found._replace(pixels=imagecodecs.png_decode(file.read()))


def _with_sound_chunks(file: IO[bytes]) -> io.BytesIO:
    """A PNG without the optional chunks that Pillow refuses."""
    file.seek(len(PNG_START))
    stream, kept, kind = PngImagePlugin.PngStream(file), [PNG_START], b""
    while kind != b"IEND":
        kind, start, length = stream.read()
        try:
            if kind != b"IDAT":
                stream.crc(kind, stream.call(kind, start, length))
            is_sound = True
        except (AttributeError, EOFError, IndexError, SyntaxError, ValueError):
            is_sound = kind[:1].isupper()
        file.seek(start - 8)
        kept.append(file.read(length + 12) * is_sound)
    return io.BytesIO(b"".join(kept))
