"""The review page: one file on which images are checked and labelled, and which saves a table of corrections."""

import argparse
import base64
import os
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from fsl_jax.data.decoding import Decoder
from fsl_jax.data.readers.archives import located
from fsl_jax.fewshot.classifier import Classifier
from fsl_jax.fewshot.explanation import Explanation
from fsl_jax.files import digest
from fsl_jax.outputs import OutputKind
from fsl_jax.report.html import render_page, template_of
from fsl_jax.report.thumbnails import thumbnails
from fsl_jax.spreadsheets import FORMULA_STARTS

MOST_IMAGES = 5000
REVIEW_PAGE = OutputKind("a contact sheet", lambda path: template_of(path) in ("review", "contact_sheet"))


def _item(image: Any, group: str) -> dict[str, Any]:
    return {"path": os.path.abspath(str(image)), "group": group}


def review_explained(
    output: str, classifier: Classifier, explained: Sequence[Explanation], arguments: argparse.Namespace
) -> None:
    """Of too many images, the least certain are shown: they need the look."""
    by_doubt = sorted(range(len(explained)), key=lambda row: explained[row].likeliest[1] - explained[row].is_unknown)
    shown = [explained[row] for row in sorted(by_doubt[:MOST_IMAGES])]
    examples = {id(example): example for one in shown for example, _ in one.nearest}
    places = {key: place for place, key in enumerate(examples)}
    items = [
        _item(one.image, str(one.label))
        | {
            "unknown": one.is_unknown,
            "unusualness": round(one.unusualness, 2),
            "ranked": [[str(label), round(share, 4)] for label, share in filter(None, [one.likeliest, one.runner_up])],
            "nearest": [[places[id(example)], round(likeness, 2)] for example, likeness in one.nearest],
            "map": base64.b64encode(np.uint8(255 * one.map)).decode(),
        }
        for one in shown
    ]
    files = [*(one.image for one in shown), *(located(example.file) or "" for example in examples.values())]
    data = {
        "classes": list(map(str, classifier.classes_.tolist())),
        "items": items,
        "examples": [{"path": example.name, "label": str(example.label)} for example in examples.values()],
    }
    _write(output, data, thumbnails(files, classifier.known.reading.decoder), len(explained), arguments)


def review_groups(output: str, groups: Sequence[tuple[Any, str]], arguments: argparse.Namespace) -> None:
    """Images that no classifier has seen, each with the name of its group."""
    shown = groups[:: 1 + (len(groups) - 1) // MOST_IMAGES]
    items: list[dict[str, Any]] = [_item(*pair) | {"ranked": [], "nearest": []} for pair in shown]
    data = {"classes": [], "items": items, "examples": []}
    _write(output, data, thumbnails((image for image, _ in shown), Decoder(1)), len(groups), arguments)


def _next_commands(arguments: argparse.Namespace) -> str:
    saved = arguments.classifier or "classifier.safetensors"
    settings = {"model": arguments.model, "head": arguments.head, "image-size": arguments.image_size}
    settings |= {"framing": arguments.framing.replace("auto", "")}
    flags = [f"--{name}={value}" for name, value in settings.items() if value]
    commands = []
    if arguments.support:
        labels = [f"--labels={arguments.labels}"] * (arguments.labels != "auto")
        commands.append([f"--support={arguments.support}", *labels, *flags])
    commands.append(
        ["--support=corrections.csv", *([f"--classifier={saved}"] if commands or arguments.classifier else flags)]
    )
    return "\n".join(shlex.join(["fsl-jax", "fit", *words, f"--output={saved}"]) for words in commands)


def _write(output: str, data: dict[str, Any], pictures: list[str], total: int, arguments: argparse.Namespace) -> None:
    data |= {"id": digest([data]), "formulaStarts": FORMULA_STARTS}
    for entry, picture in zip(data["items"] + data["examples"], pictures, strict=True):
        entry["picture"] = picture
    page = render_page("review", data=data, total=total, commands=_next_commands(arguments))
    REVIEW_PAGE.write(output, page)
