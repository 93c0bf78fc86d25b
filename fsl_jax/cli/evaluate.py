"""`fsl-jax evaluate`."""

import argparse

import jax

from fsl_jax.cli.arguments import reading_options
from fsl_jax.files import folder_path
from fsl_jax.recipe.evaluating import evaluate
from fsl_jax.report.comparison import TABLE
from fsl_jax.report.finished_runs import files_of, finished_run
from fsl_jax.report.table_formats import format_of

SETTINGS = "head way shot queries episodes images_per_class seed split distortion imbalance image_size precision source"


def command(arguments: argparse.Namespace) -> None:
    if arguments.output:
        format_of(arguments.output)
        runs = [folder for folder in map(folder_path, arguments.model) if finished_run(folder)]
        TABLE.require_free(
            arguments.output, [*arguments.model, *arguments.data, *(f for r in runs for f in files_of(r))]
        )
    settings = {name: getattr(arguments, name) for name in SETTINGS.split()}
    comparison = evaluate(arguments.model, arguments.data, **settings, **reading_options(arguments))
    if jax.process_index() == 0:
        print(comparison.render("json" if arguments.json else arguments.format), end="")
        if arguments.output:
            comparison.save(arguments.output)
