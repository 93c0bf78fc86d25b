"""A TensorFlow Datasets image dataset that is already prepared as ArrayRecord files. TensorFlow is not needed."""

from collections.abc import Iterator

from fsl_jax.data.listing import list_files
from fsl_jax.data.records import LABEL_FIELDS, Record, Source, split_called
from fsl_jax.errors import UserError, needs_extra


def read_tfds(name: str) -> Source:
    """`name` is looked up in TFDS's own folder, which `TFDS_DATA_DIR` moves."""
    with needs_extra("formats", "Reading TensorFlow Datasets"):
        import tensorflow_datasets as tfds
    import grain

    try:
        builder = tfds.core.read_only_builder.builder_from_files(name)
        # Undecoded, so that the images take the same road as any file.
        image = next(key for key, kind in builder.info.features.items() if isinstance(kind, tfds.features.Image))
        splits = tfds.data_source(name, download=False, decoders={image: tfds.decode.SkipDecoding()})
    except StopIteration:
        raise UserError(f"tfds:{name} has no image feature.") from None
    except (tfds.core.DatasetNotFoundError, NotImplementedError, ValueError):
        raise UserError(
            f"tfds:{name} is not prepared as ArrayRecord files in TFDS_DATA_DIR. Where TensorFlow is installed, run: "
            f"tfds build {name} --file_format=array_record"
        ) from None
    label = next((key for key in LABEL_FIELDS if key in builder.info.features), None)

    def records() -> Iterator[Record]:
        for split, examples in sorted(splits.items()):
            # Extra splits, such as Omniglot's small1, repeat the images of the main ones.
            if not split_called(split) and any(map(split_called, splits)):
                continue
            for example in grain.MapDataset.source(examples).to_iter_dataset(grain.ReadOptions(2, 64)):
                if label is None:
                    yield Record(example[image], "", split_called(split))
                elif example[label] >= 0:
                    yield Record(
                        example[image], builder.info.features[label].int2str(example[label]), split_called(split)
                    )

    return Source(f"tfds:{builder.info.full_name}", list_files(builder.data_dir, ("",)), records)
