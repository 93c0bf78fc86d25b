"""CUB-200-2011 as its archive unpacks, with or without the crop to each bird's bounding box."""

from collections.abc import Iterator
from pathlib import Path

from fsl_jax.data.records import Record, Source
from fsl_jax.errors import UserError, blaming


def _by_id(path: Path) -> dict[str, list[str]]:
    return {row[0]: row[1:] for row in map(str.split, path.read_text().splitlines()) if row}


def read_cub(folder: Path, boxes: bool) -> Source | None:
    listing, box_listing = folder / "images.txt", folder / "bounding_boxes.txt"
    if not (listing.is_file() and box_listing.is_file()):
        return None
    with blaming(listing, "CUB's list of images"):
        files = {number: folder / "images" / name for number, (name,) in _by_id(listing).items()}
        if missing := next((file for file in files.values() if not file.is_file()), None):
            raise UserError(f"{listing} lists {missing}, which does not exist. Get a fresh copy.")

    def records() -> Iterator[Record]:
        with blaming(box_listing, "CUB's list of boxes"):
            rectangles = _by_id(box_listing)
            for number, file in files.items():
                left, top, width, height = (round(float(value)) for value in rectangles[number])
                yield Record(file, file.parent.name, box=(left, top, left + width, top + height) if boxes else None)

    form = "CUB's folders" + ", cropped to the bounding boxes" * boxes
    return Source(form, [*map(str, (listing, box_listing, *files.values()))], records, cropped_to_boxes=boxes)
