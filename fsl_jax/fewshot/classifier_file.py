"""A classifier as one safetensors file, which needs nothing else to load."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.data.decoding import Decoder
from fsl_jax.errors import UserError, require_format
from fsl_jax.fewshot.examples import Example
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.heads import find_head
from fsl_jax.models.encoder import Model
from fsl_jax.models.encoder_file import StoredModel, model_bytes, read_model, stored_notes
from fsl_jax.outputs import OutputKind

FORMAT_VERSION = 2
LEARNT = "learnt."
CLASSIFIER = OutputKind("a saved classifier", lambda path: "classifier_version" in stored_notes(path))


class SavedClassifier(NamedTuple):
    model: Model
    decoder: Decoder
    examples: list[Example]
    fitted: FittedHead
    threshold: float


def write_classifier(saved: SavedClassifier, path: str | os.PathLike) -> None:
    names, labels, contents, _ = zip(*saved.examples, strict=True)
    notes = {
        "classifier_version": FORMAT_VERSION,
        "labels": labels,
        "names": names,
        "contents": contents,
        "threshold": saved.threshold,
        "decoder": dataclasses.asdict(saved.decoder),
    }
    arrays = {
        "features": saved.fitted.support,
        "held_out_guesses": saved.fitted.held_out_guesses,
        "held_out_probabilities": saved.fitted.held_out_probabilities,
    }
    arrays |= {LEARNT + name: array for name, array in saved.fitted.learnt.items()}
    CLASSIFIER.write(path, model_bytes(saved.model, notes, arrays))


def read_classifier(path: str | os.PathLike) -> SavedClassifier:
    file = Path(path).expanduser()
    stored = read_model(file) if file.is_file() else None
    if stored is None or "classifier_version" not in stored.notes:
        raise UserError(f"There is no saved classifier at {path}. Make one with `fsl-jax fit`.")
    if stored.notes["classifier_version"] == 1:
        stored = _from_version_1(stored)
    notes, arrays = stored.notes, stored.extras
    require_format(notes["classifier_version"], FORMAT_VERSION, path)
    try:
        head = find_head(stored.head)
    except UserError:
        raise UserError(f"{path} has the head '{stored.head}'. Install the package that provides it.") from None
    fitted = FittedHead(
        head,
        support=arrays["features"],
        labels=np.unique(notes["labels"], return_inverse=True)[1],
        learnt={name.removeprefix(LEARNT): array for name, array in arrays.items() if name.startswith(LEARNT)},
        held_out_guesses=arrays["held_out_guesses"],
        held_out_probabilities=arrays["held_out_probabilities"],
    )
    examples = list(map(Example, notes["names"], notes["labels"], notes["contents"], fitted.support))
    return SavedClassifier(stored.build(path), Decoder(**notes["decoder"]), examples, fitted, notes["threshold"])


def _from_version_1(stored: StoredModel) -> StoredModel:
    """It has one possible head and decoder, and no hashes of its examples."""
    notes: dict[str, Any] = {
        "classifier_version": 2,
        "contents": [""] * len(stored.notes["labels"]),
        "decoder": {"side": stored.preprocessing.image_size, "framing": "centre", "plain": True, "spare_pixels": 0},
    }
    extras = stored.extras | {LEARNT + "weights": stored.extras["weights"]}
    return dataclasses.replace(stored, head="calibrated_ridge", notes=stored.notes | notes, extras=extras)
