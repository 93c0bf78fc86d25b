"""An evaluation protocol, and the record of what its numbers rest on."""

import dataclasses
import math
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import jax
import numpy as np

from fsl_jax.activations import Readout, pooled
from fsl_jax.data.dataset import Dataset
from fsl_jax.data.records import composed
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.data.splits import Split
from fsl_jax.errors import NotFinite, UserError, look_up
from fsl_jax.fewshot.distortions import DISTORTIONS
from fsl_jax.fewshot.embedding import Features, embed_rows, embed_split
from fsl_jax.fewshot.episodes import Score, draw_episodes, score
from fsl_jax.heads import find_head
from fsl_jax.models.description import Provenance
from fsl_jax.models.encoder import Encoder

RESULTS_FORMAT_VERSION = 1
BASE_IMAGES = 500


@dataclasses.dataclass(frozen=True)
class Protocol:
    way: int = 5
    shots: Sequence[int] = (1, 5)
    queries: int = 15
    episodes: int = 10_000
    heads: Sequence[str] = ()  # None named means the one that the model was trained for.
    images_per_class: int = 0  # 0 uses all.
    distortion: str = "none"
    imbalance: float = 0.0  # 0 gives every class the same number of queries.
    seed: int = 0

    def __post_init__(self) -> None:
        if self.way < 2 or min(self.queries, self.episodes, min(self.shots, default=0)) < 1:
            raise UserError("Evaluation needs a way of at least 2, and at least one shot, query and episode.")
        if min(self.seed, self.images_per_class, self.imbalance) < 0:
            raise UserError("The evaluation's seed, imbalance and images per class cannot be negative.")
        look_up(DISTORTIONS, self.distortion, "distortion")
        for head in self.heads:
            find_head(head)

    def images_of(self, split: Split, keys: str) -> Split:
        """The images that episodes are drawn from, checked to be enough."""
        split = split.at_most(self.images_per_class)
        split.require_episodes(EpisodeShape(self.way, max(self.shots), self.queries), keys)
        return split

    def run(
        self, encoder: Encoder, split: Split, default_head: str, base: Split | None = None
    ) -> tuple[list[Score], Features]:
        """The scores, and the pooled features. `base` holds the training classes, on whose mean some heads centre."""
        heads = {name: find_head(name) for name in self.heads or [default_head]}
        readouts = list(dict.fromkeys([pooled, *(head.reads for head in heads.values())]))
        features = embed_split(encoder, split, readouts, DISTORTIONS[self.distortion])
        if not all(np.isfinite(part).all() for part in features[pooled][:2]):
            raise NotFinite("The model gives features that are not finite. Its weights are damaged or have diverged.")
        if base:
            for reads in dict.fromkeys(head.reads for head in heads.values() if head.needs_centre):
                features[reads] = features[reads]._replace(base_mean=_mean_feature(encoder, base, reads))
        scores = []
        for shot in self.shots:
            shape = EpisodeShape(self.way, shot, self.queries)
            episodes = draw_episodes(split.labels, shape, self.episodes, self.seed, self.imbalance)
            scores += [score(features[head.reads], episodes, name) for name, head in heads.items()]
        return scores, features[pooled]


def _mean_feature(encoder: Encoder, split: Split, reads: Readout) -> np.ndarray:
    sample = split.at_most(math.ceil(BASE_IMAGES / len(split.classes)))
    return embed_rows(encoder, sample.images, sample.rows, reads=reads).mean(0)


def seen_classes(provenance: Provenance, classes: Sequence[str]) -> set[str]:
    return set(map(composed, provenance.trained_classes)) & set(map(composed, classes))


def overlap(provenance: Provenance, dataset: Dataset, split: Split) -> list[str]:
    """Reasons to doubt that the classes of `split` are new to the weights."""
    reasons = []
    if seen := seen_classes(provenance, split.classes):
        reasons.append(
            f"{len(seen)} of the {len(split.classes)} evaluated classes were among the model's training classes."
        )
    if provenance.saw_imagenet and dataset.from_imagenet:
        reasons.append("The evaluated classes and images are ImageNet's, which the weights were pretrained on.")
    elif provenance.pretraining and not dataset.generated:
        reasons.append(f"The evaluated classes may overlap the pretraining data, {provenance.pretrained_on}.")
    return reasons


def results_record(
    encoder: Encoder, dataset: Dataset, split: Split, protocol: Protocol, scores: list[Score]
) -> dict[str, Any]:
    card = encoder.card
    return {
        "format_version": RESULTS_FORMAT_VERSION,
        "few_shot": [score.summary() for score in scores],
        "data": dataset.describe(),
        "data_fingerprint": dataset.fingerprint,
        "evaluated_on": {"split": split.name, "classes": len(split.classes), "images": len(split)},
        "protocol": dataclasses.asdict(protocol),
        "seed": protocol.seed,
        "model": {"backbone": card.backbone, "image_size": card.image_size, "towers": 1 + encoder.is_dual},
        "pretrained_on": card.pretrained_on,
        "trained_on": list(card.trained_on),
        "warnings": overlap(encoder.provenance, dataset, split),
        "hardware": f"{jax.device_count()} × {jax.devices()[0].device_kind}, {encoder.precision}",
        "versions": {name: metadata.version(name) for name in ("fsl-jax", "jax", "jaxlib", "flax", "optax", "numpy")},
    }
