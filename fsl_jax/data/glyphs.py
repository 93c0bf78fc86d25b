"""`glyphs`: a generated dataset of coloured characters on clutter, drawn from the fonts that matplotlib ships."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fsl_jax.data.records import Record, Source

VERSION = 1
IMAGES_PER_CLASS = 120
# No two differ only in size, so there is C but not c, and no Greek or Cyrillic twin of a Latin letter.
CHARACTERS = (
    "ABCDEFGHJKLMNOPQRSTUVWXYZabdefghijkmnqrty23456789#$%&?@+=<>*"
    "ΓΔΘΛΞΠΣΦΨΩαβγδεζλμξπστωБДЖИЦЧШЪЫЭЮЯ£¥§¶±×÷ßÆØÞðÑÇÜÅ€∞√≈≠†Łħ¿«"
)
FACES = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSansMono-Bold",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "DejaVuSerif-BoldItalic",
    "STIXGeneralBol",
)
STENCIL_SIDE = 96


def class_name(character: str) -> str:
    return f"U+{ord(character):04X} {character}"


def font_file(face: str) -> Path:
    import matplotlib  # Slow to import, and needed only while the dataset is drawn.

    return Path(matplotlib.get_data_path(), "fonts", "ttf", f"{face}.ttf")


@cache
def _stencil(character: str, face: str) -> Image.Image:
    """The character in white, centred on a black square that its longer side fills."""
    font = ImageFont.truetype(font_file(face), STENCIL_SIDE)
    left, top, right, bottom = font.getbbox(character)
    side = int(max(right - left, bottom - top))
    stencil = Image.new("L", (side, side))
    ImageDraw.Draw(stencil).text(((side - left - right) / 2, (side - top - bottom) / 2), character, 255, font)
    return stencil


def draw_glyph(index: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Image `index` of the dataset at `side` px, in bytes, and the share of each pixel that the character covers."""
    rng = np.random.default_rng([VERSION, index])
    canvas = 2 * side  # Drawn at twice the size and reduced, for smooth edges.

    # The character is brighter or darker than all of the clutter, so that it can always be read.
    dark = rng.random() < 0.5
    colours = rng.integers(0, 140, (9, 3)) + (0 if dark else 115)
    ink = rng.integers(0, 90, 3) + (165 if dark else 0)
    image = Image.new("RGB", (canvas, canvas), tuple(colours[0].tolist()))
    pen = ImageDraw.Draw(image)
    for number, (colour, points) in enumerate(zip(colours[1:].tolist(), rng.random((8, 2, 2)) * canvas, strict=True)):
        if number < 5:
            (pen.ellipse if number % 2 else pen.rectangle)(np.sort(points, 0).ravel().tolist(), tuple(colour))
        else:
            pen.line(points.ravel().tolist(), tuple(colour), max(1, canvas // 32))

    stencil = _stencil(CHARACTERS[index // IMAGES_PER_CLASS], FACES[rng.integers(len(FACES))])
    size, angle, shear = rng.uniform((0.45, -0.3, -0.15), (0.75, 0.3, 0.15))
    centre = canvas * (0.5 + rng.uniform(-0.45, 0.45, 2) * (1 - size))
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ [[1, shear], [0, 1]]
    to_stencil = turn * stencil.width / (size * canvas)
    affine = np.column_stack([to_stencil, stencil.width / 2 - to_stencil @ centre]).ravel().tolist()
    mask = stencil.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    image.paste(tuple(ink.tolist()), mask=mask)
    return np.asarray(image.reduce(2)), np.asarray(mask.reduce(2)) / np.float32(255)


def glyph_source(side: int) -> Source:
    """Row i of its store is `draw_glyph(i, side)`."""

    def records() -> Iterator[Record]:
        for index in range(len(CHARACTERS) * IMAGES_PER_CLASS):
            yield Record(draw_glyph(index, side)[0], class_name(CHARACTERS[index // IMAGES_PER_CLASS]))

    return Source("generated glyphs", [], records)
