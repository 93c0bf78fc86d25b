"""A classifier's score on labelled images, as a page with its surest mistakes."""

from typing import Any

from fsl_jax.data.decoding import Decoder
from fsl_jax.data.readers.archives import located
from fsl_jax.outputs import OutputKind
from fsl_jax.report.classifier_text import class_table, findings
from fsl_jax.report.html import render_page, template_of
from fsl_jax.report.thumbnails import thumbnails

MOST_MISTAKES = 60
ASSESSMENT_PAGE = OutputKind("a classifier's page", lambda path: template_of(path) == "assessment")


def write_assessment_page(output: str, title: str, record: dict[str, Any], decoder: Decoder) -> None:
    mistakes = record["mistakes"][:MOST_MISTAKES]
    pictures = thumbnails((located(mistake["path"]) or "" for mistake in mistakes), decoder)
    values = {
        "findings": findings(record),
        "classes": class_table(record),
        "mistakes": zip(mistakes, pictures, strict=True),
    }
    ASSESSMENT_PAGE.write(output, render_page("assessment", title=title, record=record, **values))
