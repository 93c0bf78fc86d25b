"""The forms in which datasets are held. Each reader returns a `Source`, or None for a form that is not its own."""

from pathlib import Path

from fsl_jax.data.images import is_hidden
from fsl_jax.data.readers import archives
from fsl_jax.data.readers.cub import read_cub
from fsl_jax.data.readers.folders import read_folders
from fsl_jax.data.readers.parquet import read_parquet
from fsl_jax.data.readers.pickles import read_arrays
from fsl_jax.data.readers.tables import read_tables
from fsl_jax.data.readers.tfds import read_tfds
from fsl_jax.data.records import Source
from fsl_jax.errors import UserError

TFDS = "tfds:"


def find_source(location: str, *, boxes: bool = False) -> Source:
    """`location` is `tfds:NAME`, or the path of a folder, an archive, a table or a Parquet file."""
    if location.startswith(TFDS):
        return read_tfds(location.removeprefix(TFDS))
    path = Path(location)
    if path.is_file() and path.name.lower().endswith(archives.SUFFIXES):
        path = archives.unpacked(path)
    if path.is_file():
        archives.require_not_web_page(path)
        source = read_tables(path) or read_parquet(path)
    else:
        source = _read_folder(path, boxes)
    if source is None:
        advice = (
            "Name the folder that holds it" if path.is_file() else "Give a folder with a subfolder of images a class"
        )
        raise UserError(f"{location} holds no images in a known form. {advice}; docs/datasets.md lists the forms.")
    if boxes and not source.cropped_to_boxes:
        raise UserError(f"Cropping to boxes needs CUB's own folder with bounding_boxes.txt, which {location} is not.")
    return source


def _read_folder(folder: Path, boxes: bool) -> Source | None:
    if source := read_cub(folder, boxes) or read_arrays(folder) or read_tables(folder) or read_parquet(folder):
        return source
    # A download usually unpacks into one wrapper folder, perhaps with a note beside it.
    entries = [entry for entry in folder.iterdir() if not is_hidden(entry.name) and entry.suffix not in (".txt", ".md")]
    if len(entries) == 1 and entries[0].is_dir():
        inner = _read_folder(entries[0], boxes)
        return inner and inner._replace(wrappers=(entries[0].name, *inner.wrappers))
    return read_folders(folder)
