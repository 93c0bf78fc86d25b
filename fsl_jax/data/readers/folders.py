"""Image files in folders: a folder a class, with or without split folders above, or no classes at all."""

import os
from collections.abc import Iterator
from pathlib import Path

from fsl_jax.data.listing import is_hidden, walk_files
from fsl_jax.data.readers.layout import MASKS, layout_of
from fsl_jax.data.records import SPLIT_NAMES, Record, Source

# miniImageNet's folders may come with further images of the training classes, which the benchmark does not use.
SPARE = ("train_val", "train_test")


def read_folders(root: Path, labels: str = "auto") -> Source | None:
    spare = tuple(os.path.join(root, name, "") for name in SPARE)
    samples = {os.path.dirname(file): file for file in walk_files(root) if not file.startswith(spare)}
    if not samples:
        return None
    layout = layout_of({Path(folder).relative_to(root).parts: file for folder, file in samples.items()}, root, labels)
    places = {str(root.joinpath(*folder)): place for folder, place in layout.classes_and_splits.items()}

    # The tree is walked again for each use, so that memory does not grow with the number of images.
    def records() -> Iterator[Record]:
        found = ((file, places.get(os.path.dirname(file))) for file in walk_files(root))
        return (Record(file, *place) for file, place in found if place)

    classes, splits = (frozenset(column) for column in zip(*places.values(), strict=True))
    top = Path(os.path.commonpath(places))
    used = {part for folder in samples for part in Path(folder).relative_to(root).parts[:1]} | set(SPARE)
    others = [entry for entry in sorted(root.iterdir()) if entry.is_dir() and entry.name not in used]
    empty = [entry for entry in others if not is_hidden(entry.name) and not MASKS.fullmatch(entry.name)]
    in_splits = f" of {', '.join(name for name in SPLIT_NAMES if name in splits)}" * any(splits)
    return Source(
        f"the {'class' if any(classes) else 'image'} folders{in_splits}",
        (str(record.image) for record in records()),
        records,
        classes,
        wrappers=top.relative_to(root).parts,
        empty_folders=tuple(str(entry) for entry in empty if top == root and not any(splits)),
        left_out=tuple("/".join(folder) for folder in layout.left_out),
    )
