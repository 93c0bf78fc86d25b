"""`fsl-jax predict`."""

import argparse
import csv
import io
import os
import sys

from fsl_jax.cli.fit import fitted_classifier, named_examples
from fsl_jax.console import note
from fsl_jax.data.readers import image_files
from fsl_jax.errors import UserError
from fsl_jax.outputs import same_file_as
from fsl_jax.report.predictions import HEADER, PREDICTIONS, prediction_row


def _require_free_outputs(table: str | None, sheet: str | None, inputs: list[str]) -> None:
    if table and sheet and same_file_as(table)(sheet):
        raise UserError(f"--output and --contact-sheet both name {table}. Give each a file of its own.")
    if table:
        PREDICTIONS.require_free(table, inputs)
    if sheet:
        from fsl_jax.report.contact_sheet import CONTACT_SHEET

        CONTACT_SHEET.require_free(sheet, inputs)


def command(arguments: argparse.Namespace) -> None:
    if arguments.top_k < 1 or not 0 <= arguments.threshold <= 1:
        raise UserError("--top-k must be at least 1, and --threshold a probability from 0 to 1.")
    files = [file for path in arguments.images for file in image_files(path)]
    examples = named_examples(arguments)
    models = filter(None, [arguments.classifier, arguments.model])
    inputs = [*map(os.fspath, files), *arguments.images, *models, *(examples.files if examples else [])]
    _require_free_outputs(arguments.output, arguments.contact_sheet, inputs)
    classifier = fitted_classifier(arguments, examples)
    classifier.threshold = arguments.threshold or classifier.threshold

    table = io.StringIO() if arguments.output else sys.stdout
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(HEADER)
    answers, unreadable = [], []

    def skip(path: str, error: UserError) -> None:
        note(str(error))
        unreadable.append(path)

    for path, probabilities in classifier.stream_proba(files, skip):
        ranked = classifier.ranked(probabilities, arguments.top_k)
        writer.writerows(prediction_row(str(path), str(label), probability) for label, probability in ranked)
        best_label, best_probability = ranked[0]
        answers.append((path, str(best_label), best_probability))
    if isinstance(table, io.StringIO) and arguments.output:
        PREDICTIONS.write(arguments.output, table.getvalue().encode(errors="surrogateescape"))
        note(f"Wrote {len(answers):,} predictions to {arguments.output}")
    if arguments.contact_sheet:
        from fsl_jax.report.contact_sheet import write_contact_sheet

        write_contact_sheet(answers, arguments.contact_sheet)
    if unreadable:
        raise UserError(
            f"{len(unreadable)} of {len(files):,} images could not be read and have no row. The rest are done."
        )
