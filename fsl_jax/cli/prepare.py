"""`fsl-jax prepare`."""

import argparse

from fsl_jax.cli.arguments import reading_options
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.dataset import name_and_path, open_dataset, remember
from fsl_jax.errors import UserError


def command(arguments: argparse.Namespace) -> None:
    if arguments.image_size < 1:
        raise UserError("--image-size must be at least 1.")
    name, path = name_and_path(arguments.name, arguments.source)
    dataset = open_dataset(name, path, side=arguments.image_size, **reading_options(arguments))
    store = dataset.store
    print(f"Found {store.form}: {len(store.labels):,} images, {len(store.classes) * dataset.labelled} classes.")
    print(dataset.summary())
    side, megabytes = store.images.shape[1], store.images.nbytes / 1e6
    print(f"Stored at {side} px in {megabytes:,.0f} MB; fingerprint {dataset.fingerprint}.")
    if path and dataset.is_complete_benchmark:
        remember(name, path)
        print(f"{name} now means this copy wherever no path is given.")
    elif path and name in BENCHMARKS:
        print(f"This is not the whole of {name}, so it is used only where its path is given.")
