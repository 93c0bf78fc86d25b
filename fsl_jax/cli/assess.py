"""`fsl-jax evaluate --classifier`."""

import argparse
import json

from fsl_jax.cli.classifying import named_classifier, named_images
from fsl_jax.errors import UserError
from fsl_jax.fewshot.assessment import assess
from fsl_jax.report.assessment_page import ASSESSMENT_PAGE, write_assessment_page
from fsl_jax.report.classifier_text import assessment_text


def command(arguments: argparse.Namespace) -> None:
    if arguments.split not in (None, "all") or arguments.source:
        raise UserError("A classifier is scored on all of --data. For one split, name that split's folder or table.")
    if len(arguments.data) > 1 or arguments.format not in ("text", "json"):
        raise UserError("A classifier is scored on one --data, as text or JSON. --output writes a page.")
    (data,), as_json = arguments.data, arguments.json or arguments.format == "json"
    images = named_images(data, arguments)
    if arguments.output:
        ASSESSMENT_PAGE.require_free(arguments.output, [arguments.classifier, *images.files])
    classifier = named_classifier(arguments)
    record = assess(classifier, images, None, arguments.wanted_precision)
    print(json.dumps(record, indent=2) if as_json else assessment_text(record))
    if arguments.output:
        title = f"{arguments.classifier} on {data}"
        write_assessment_page(arguments.output, title, record, classifier.known.reading.decoder)
