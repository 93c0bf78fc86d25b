"""`fsl-jax predict`."""

import argparse
from collections.abc import Iterator

from fsl_jax.cli.classifying import Queries, mention_traits, named_classifier
from fsl_jax.console import note
from fsl_jax.errors import UserError
from fsl_jax.fewshot.classifier import Answer
from fsl_jax.report.predictions import PREDICTIONS, JsonPredictions, TablePredictions, text_output


def command(arguments: argparse.Namespace) -> None:
    if arguments.top_k < 1:
        raise UserError("--top-k must be at least 1.")
    queries = Queries(arguments, PREDICTIONS)
    classifier = named_classifier(arguments)
    if queries.examples:
        classifier.partial_fit(queries.examples)
    mention_traits(classifier)
    labelled, explained = [], []

    with text_output(PREDICTIONS, arguments.output) as stream:
        table = (
            JsonPredictions(stream, classifier)
            if arguments.json
            else TablePredictions(stream, classifier, arguments.top_k)
        )

        def written() -> Iterator[Answer]:
            for answer in classifier.answers(queries.files, queries.skip, with_cells=bool(arguments.contact_sheet)):
                table.add(answer)
                labelled.append((answer.image, str(answer.label)))
                yield answer

        if arguments.contact_sheet:
            from fsl_jax.fewshot.explanation import explanations

            explained = list(explanations(classifier.known, written()))
        else:
            for _ in written():
                pass
        table.close()
    if arguments.output:
        note(f"Wrote {len(labelled):,} predictions to {arguments.output}")
    if unknown := sum(label == str(classifier.unknown_) for _, label in labelled):
        advice = " --no-unknown gives a class to those that look like no example." * (len(classifier.classes_) > 1)
        note(f"{unknown:,} of {len(labelled):,} images are {classifier.unknown_}.{advice * classifier.unknown}")
    if arguments.contact_sheet:
        from fsl_jax.report.review import review_explained

        review_explained(arguments.contact_sheet, classifier, explained, arguments)
    queries.finish(arguments, labelled)
