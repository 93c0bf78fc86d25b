"""`fsl-jax suggest`."""

import argparse
import csv

from fsl_jax.cli.classifying import Queries, named_classifier
from fsl_jax.fewshot.explanation import explanations
from fsl_jax.fewshot.suggestions import suggest
from fsl_jax.report.predictions import SUGGESTIONS, text_output
from fsl_jax.report.review import review_explained, review_groups
from fsl_jax.spreadsheets import SUGGESTIONS_HEADER, safe_path, safe_text


def command(arguments: argparse.Namespace) -> None:
    queries = Queries(arguments, SUGGESTIONS)
    classifier = named_classifier(arguments)
    if queries.examples:
        classifier.partial_fit(queries.examples)
    picks, groups = suggest(classifier, queries.files, arguments.count, arguments.groups, queries.skip)
    with text_output(SUGGESTIONS, arguments.output) as stream:
        rows = ((safe_path(str(pick.image)), "", safe_text(str(pick.guess)), pick.reason) for pick in picks)
        csv.writer(stream, lineterminator="\n").writerows([SUGGESTIONS_HEADER, *rows])
    if arguments.contact_sheet and groups:
        review_groups(arguments.contact_sheet, groups, arguments)
    elif arguments.contact_sheet:
        answers = classifier.answers([pick.image for pick in picks], with_cells=True)
        review_explained(arguments.contact_sheet, classifier, list(explanations(classifier.known, answers)), arguments)
    queries.finish(arguments, groups or [(pick.image, str(pick.guess)) for pick in picks])
