"""The forms in which datasets are held. Each reader returns a `Source`, or None for a form that is not its own."""

from pathlib import Path

from fsl_jax.data.readers.folders import read_folders
from fsl_jax.data.records import Source
from fsl_jax.errors import UserError


def find_source(path: Path) -> Source:
    if source := read_folders(path):
        return source
    raise UserError(f"{path} holds no images. Give a folder with one subfolder of images for each class.")
