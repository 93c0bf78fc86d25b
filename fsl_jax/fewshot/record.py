"""The record of an evaluation: its figures, what they rest on, and the reasons to doubt them."""

import dataclasses
import re
from collections.abc import Iterable
from importlib import metadata
from typing import Any, NamedTuple

import jax

from fsl_jax.data.dataset import Dataset
from fsl_jax.data.numbering import NUMBERED
from fsl_jax.data.records import composed
from fsl_jax.data.splits import Split
from fsl_jax.fewshot.evaluation import Protocol
from fsl_jax.fewshot.scoring import Score
from fsl_jax.models.description import Provenance
from fsl_jax.models.encoder import Encoder

RESULTS_FORMAT_VERSION = 1


class Subject(NamedTuple):
    """What a record says of the model."""

    backbone: str
    image_size: int | None
    provenance: Provenance
    towers: int = 1
    precision: str = "as given"
    run_seed: int | None = None

    @classmethod
    def of(cls, encoder: Encoder, run_seed: int | None = None) -> "Subject":
        card = encoder.card
        return cls(card.backbone, card.image_size, encoder.provenance, 1 + encoder.is_dual, encoder.precision, run_seed)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", composed(name).casefold()) or name


def seen_classes(provenance: Provenance, classes: Iterable[str]) -> set[str]:
    """Those whose names the model was trained on, in whatever case and punctuation."""
    trained = set(map(_plain, provenance.trained_classes))
    return {name for name in classes if _plain(name) in trained}


def _is_number(name: str) -> bool:
    return name.isdecimal() or bool(NUMBERED.fullmatch(name))


def _training_overlap(provenance: Provenance, dataset: Dataset, split: Split, is_own_data: bool) -> list[str]:
    """Names settle it only if the data has all the training classes' names, and they are more than numbers."""
    trained, everything = set(provenance.trained_classes), set(map(composed, dataset.store.classes))
    is_settled = bool(trained) and set(map(composed, trained)) <= everything and len(provenance.trained_on) == 1
    is_settled &= is_own_data or not any(map(_is_number, trained))
    if is_settled:
        seen = set(map(composed, trained)) & set(map(composed, split.classes))
    else:
        seen = seen_classes(provenance, (name for name in split.classes if is_own_data or not _is_number(name)))
    if seen:
        count = f"{len(seen)} of the {len(split.classes)}"
        return [
            f"{count if is_settled else f'At least {count}'} evaluated classes were among the model's training classes."
        ]
    sources = [name for name in provenance.trained_on if not (is_own_data and name == dataset.name)]
    if is_settled or not sources or dataset.generated:
        return []
    return [
        f"Whether the evaluated classes overlap those of {' and '.join(sources)}, which the model was trained on, is "
        "unknown: one class may have another name or number in each."
    ]


def overlap(provenance: Provenance, dataset: Dataset, split: Split, is_own_data: bool = False) -> list[str]:
    """Reasons to doubt that the classes of `split` are new to the weights. `is_own_data` if they were trained on it."""
    reasons = _training_overlap(provenance, dataset, split, is_own_data)
    if provenance.saw_imagenet and dataset.from_imagenet:
        reasons.append("The evaluated classes and images are ImageNet's, which the weights were pretrained on.")
    elif provenance.pretraining and not dataset.generated:
        reasons.append(f"The evaluated classes may overlap the pretraining data, {provenance.pretrained_on}.")
    return reasons


def results_record(
    subject: Subject, dataset: Dataset, split: Split, protocol: Protocol, scores: list[Score], *, is_own_data: bool
) -> dict[str, Any]:
    provenance, data = subject.provenance, dataset.describe()
    return {
        "format_version": RESULTS_FORMAT_VERSION,
        "few_shot": [score.summary() for score in scores],
        "data": data,
        "data_fingerprint": dataset.fingerprint,
        "evaluated_on": {"split": split.name, "classes": len(split.classes), "images": len(split)},
        "protocol": dataclasses.asdict(protocol),
        "seed": protocol.seed,
        "episode_seed": protocol.seed,
        "run_seed": subject.run_seed,
        "model": {"backbone": subject.backbone, "image_size": subject.image_size, "towers": subject.towers},
        "enlarged_from": data["stored_size"] if (data["stored_size"] or 0) < (subject.image_size or 0) else None,
        "pretrained_on": provenance.pretrained_on,
        "trained_on": list(provenance.trained_on),
        "warnings": overlap(provenance, dataset, split, is_own_data),
        "hardware": f"{jax.device_count()} × {jax.devices()[0].device_kind}, {subject.precision}",
        "versions": {name: metadata.version(name) for name in ("fsl-jax", "jax", "jaxlib", "flax", "optax", "numpy")},
    }
