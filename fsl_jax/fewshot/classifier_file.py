"""A classifier as one safetensors file, which needs nothing else to load."""

import dataclasses
import os
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.data.decoding import Decoder
from fsl_jax.errors import UserError, require_format
from fsl_jax.fewshot.examples import Example
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.fewshot.knowledge import Knowledge, Reading
from fsl_jax.heads import find_head
from fsl_jax.models.encoder import Model
from fsl_jax.models.encoder_file import StoredModel, model_bytes, read_model, stored_notes
from fsl_jax.ops import settled_precision
from fsl_jax.outputs import OutputKind

FORMAT_VERSION = 2
LEARNT = "learnt."
CLASSIFIER = OutputKind("a saved classifier", lambda path: "classifier_version" in stored_notes(path))


def classifier_bytes(knowledge: Knowledge, settings: dict[str, Any]) -> bytes:
    reading, examples, _, fitted = knowledge
    names, labels, contents, _, files, _, tuned_on = zip(*examples, strict=True)
    notes = {
        "classifier_version": FORMAT_VERSION,
        "labels": labels,
        "names": names,
        "contents": contents,
        "files": files,
        "tuned_on": tuned_on,
        "settings": settings,
        "decoder": dataclasses.asdict(reading.decoder),
    }
    arrays = {
        "features": fitted.support,
        "held_out_guesses": fitted.held_out_guesses,
        "held_out_probabilities": fitted.held_out_probabilities,
    }
    arrays |= {LEARNT + name: array for name, array in fitted.learnt.items()}
    return model_bytes(Model(reading.encoder, reading.head_name), notes, arrays)


def read_classifier(path: str | os.PathLike, precision: str | None = None) -> tuple[Knowledge, dict[str, Any]]:
    """What it knows, and the settings that it answers by."""
    file = Path(path).expanduser()
    stored = read_model(file) if file.is_file() else None
    if stored is None or "classifier_version" not in stored.notes:
        raise UserError(f"There is no saved classifier at {path}. Make one with `fsl-jax fit`.")
    return built_classifier(stored, path, precision)


def built_classifier(
    stored: StoredModel, origin: object, precision: str | None = None
) -> tuple[Knowledge, dict[str, Any]]:
    if stored.notes["classifier_version"] == 1:
        stored = _from_version_1(stored)
    notes, arrays = stored.notes, stored.extras
    require_format(notes["classifier_version"], FORMAT_VERSION, origin)
    try:
        head = find_head(stored.head)
    except UserError:
        raise UserError(f"{origin} has the head '{stored.head}'. Install the package that provides it.") from None
    classes, labels = np.unique(notes["labels"], return_inverse=True)
    learnt = {name.removeprefix(LEARNT): array for name, array in arrays.items() if name.startswith(LEARNT)}
    held_out = arrays["held_out_guesses"], arrays["held_out_probabilities"]
    fitted = FittedHead(head, arrays["features"], labels, learnt, *held_out)
    columns = notes["names"], notes["labels"], notes["contents"], fitted.support, notes["files"]
    examples = list(map(Example, *columns, learnt.get("bank", repeat(None)), notes["tuned_on"]))
    settings = notes["settings"] | ({"precision": precision} if precision else {})
    encoder = stored.build(origin, precision=settings["precision"]).encoder
    return Knowledge(Reading(encoder, stored.head, Decoder(**notes["decoder"])), examples, classes, fitted), settings


def _from_version_1(stored: StoredModel) -> StoredModel:
    """It has one possible head and decoder, and no hashes of its examples."""
    precision = settled_precision().replace("mixed", "float32")
    notes: dict[str, Any] = {
        "classifier_version": 2,
        "contents": [""] * len(stored.notes["labels"]),
        "files": stored.notes["names"],
        "tuned_on": [False] * len(stored.notes["labels"]),
        "settings": {"threshold": stored.notes["threshold"], "unknown": False, "precision": precision},
        "decoder": {"side": stored.preprocessing.image_size, "framing": "centre", "plain": True, "spare_pixels": 0},
    }
    extras = stored.extras | {LEARNT + "weights": stored.extras["weights"]}
    return dataclasses.replace(stored, head="calibrated_ridge", notes=stored.notes | notes, extras=extras)
