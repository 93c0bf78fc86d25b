"""Image datasets in the Hugging Face hub's Parquet layout."""

import json
from collections.abc import Iterator
from pathlib import Path

from fsl_jax.data.listing import list_files
from fsl_jax.data.readers.archives import require_not_web_page
from fsl_jax.data.records import LABEL_FIELDS, Record, Source, split_in_name
from fsl_jax.errors import UserError, blaming, look_up, needs_extra


def _records(path: Path, column: str) -> Iterator[Record]:
    with needs_extra("formats", "Reading Parquet"):
        import pyarrow
        import pyarrow.parquet

    require_not_web_page(path)
    file = pyarrow.parquet.ParquetFile(path)
    schema = file.schema_arrow
    images = [field.name for field in schema if pyarrow.types.is_struct(field.type) and "bytes" in field.type.names]
    if not images:
        raise UserError(f"{path} has no image column. Its columns are {', '.join(schema.names)}.")
    if column:
        look_up(dict.fromkeys(schema.names), column, f"column in {path} called")
    label = column or next((name for name in LABEL_FIELDS if name in schema.names), None)
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    names = dict(enumerate(features.get(label, {}).get("names", [])))
    split = split_in_name(path.stem) or split_in_name(path.parent.name)
    for batch in file.iter_batches(64, columns=[images[0], *filter(None, [label])]):
        for row in batch.to_pylist():
            image, value = row[images[0]], row.get(label, "")
            if value not in (-1, None):  # The hub's mark for a withheld label.
                yield Record(image["bytes"] or path.parent / image["path"], str(names.get(value, value)), split)


def read_parquet(path: Path, column: str = "") -> Source | None:
    files = list_files(path, (".parquet",), depth=1) if path.is_dir() else [str(path)] * (path.suffix == ".parquet")
    if not files:
        return None

    def records() -> Iterator[Record]:
        for file in files:
            with blaming(file, "Parquet"):
                yield from _records(Path(file), column)

    return Source("Parquet files", files, records)
