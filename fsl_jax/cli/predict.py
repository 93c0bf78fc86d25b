"""`fsl-jax predict`."""

import argparse
import csv
import io
import sys

from fsl_jax.cli.fit import fitted_classifier
from fsl_jax.console import note
from fsl_jax.data.images import image_files
from fsl_jax.errors import UserError
from fsl_jax.files import require_writable, write_atomically

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def command(arguments: argparse.Namespace) -> None:
    if arguments.top_k < 1 or not 0 <= arguments.threshold <= 1:
        raise UserError("--top-k must be at least 1, and --threshold a probability from 0 to 1.")
    require_writable(arguments.output, arguments.contact_sheet)
    files = [file for path in arguments.images for file in image_files(path)]
    classifier = fitted_classifier(arguments)
    classifier.threshold = arguments.threshold or classifier.threshold

    table = io.StringIO() if arguments.output else sys.stdout
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["path", "label", "probability"])
    answers, unreadable = [], []

    def skip(path: str, error: UserError) -> None:
        note(str(error))
        unreadable.append(path)

    for path, probabilities in classifier.stream_proba(files, skip):
        ranked = [(str(label), probability) for label, probability in classifier.ranked(probabilities, arguments.top_k)]
        answers.append((path, *ranked[0]))
        for label, probability in ranked:
            cells = "./" * path.startswith(FORMULA_STARTS) + path, "'" * label.startswith(FORMULA_STARTS) + label
            writer.writerow([*cells, f"{probability:.4f}"])
    if isinstance(table, io.StringIO) and arguments.output:
        write_atomically(arguments.output, table.getvalue().encode(errors="surrogateescape"))
        note(f"Wrote {len(answers):,} predictions to {arguments.output}")
    if arguments.contact_sheet:
        from fsl_jax.report.contact_sheet import write_contact_sheet

        write_contact_sheet(answers, arguments.contact_sheet)
    if unreadable:
        raise UserError(
            f"{len(unreadable)} of {len(files):,} images could not be read and have no row. The rest are done."
        )
