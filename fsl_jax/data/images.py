"""Finding image files and decoding them to upright RGB squares."""

import io
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from fsl_jax.errors import UserError

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
    ".heif",
)

# A file's path, its bytes, or its pixels.
ImageLike = str | os.PathLike | bytes | np.ndarray | Image.Image


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one of those that operating systems and notebooks leave among photos."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def walk_files(folder: str | os.PathLike, suffixes: tuple[str, ...] = SUFFIXES, depth: int = 64) -> Iterator[str]:
    """The files under `folder` with these suffixes in any letter case, sorted. Links are followed, but not in loops."""

    def walk(folder: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in above or len(above) > depth:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from walk(entry.path, above | {real})
            elif entry.name.lower().endswith(suffixes):
                yield entry.path

    return walk(os.fspath(folder), frozenset())


def list_files(folder: str | os.PathLike, suffixes: tuple[str, ...] = SUFFIXES, depth: int = 64) -> list[str]:
    return list(walk_files(folder, suffixes, depth))


def image_files(path: str | os.PathLike) -> list[str]:
    """The images under a folder, or the one file named."""
    path = os.path.expanduser(path)
    if not os.path.exists(path):
        raise UserError(f"{path} does not exist. Check its spelling.")
    if not (files := list_files(path) if os.path.isdir(path) else [path]):
        raise UserError(f"{path} holds no images ({', '.join(SUFFIXES)}).")
    return files


@cache
def _register_heif() -> None:
    pillow_heif.register_heif_opener()


def open_image(image: ImageLike, side: int | None = None) -> Image.Image:
    """An upright RGB image. Given the `side` that will be needed, a JPEG is decoded no larger than that calls for."""
    _register_heif()
    try:
        if isinstance(image, np.ndarray):
            return _to_rgb(Image.fromarray(_as_bytes(image)))
        if isinstance(image, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(image))
        with Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as opened:
            if side:
                opened.draft("RGB", (side, side))
            ImageOps.exif_transpose(opened, in_place=True)
            return _to_rgb(opened)
    except (OSError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        name = image if isinstance(image, str | Path) else "An image"
        raise UserError(f"{name} cannot be read as an image ({error}). Replace or remove it.") from None


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim not in (2, 3):
        raise ValueError(f"pixels need the shape (height, width, channels), not {pixels.shape}")
    if pixels.dtype != np.uint8:
        top = 1 if pixels.dtype.kind in "fb" else 255
        if not 0 <= pixels.min() <= pixels.max() <= top:
            raise ValueError(f"{pixels.dtype} pixels must lie from 0 to {top}")
        pixels = np.round(pixels * (255 / top)).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 255 and leave a white image.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(_as_bytes(np.asarray(image)))
    if image.has_transparency_data:  # The colour under a transparent pixel is arbitrary, and viewers show white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def centre_square(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(
        image if image.size == (side, side) else ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    )
