"""An evaluation protocol: which episodes are drawn from a split, and the heads that are scored on them."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fsl_jax.activations import Readout, pooled
from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.data.splits import Split
from fsl_jax.errors import NotFinite, UserError, look_up
from fsl_jax.fewshot.distortions import DISTORTIONS
from fsl_jax.fewshot.embedding import Features, View
from fsl_jax.fewshot.episodes import FEWEST_WAYS, Episodes, draw_episodes, draw_varied_episodes
from fsl_jax.fewshot.scoring import Score, Scorer
from fsl_jax.heads import find_head

BASE_IMAGES = 500
# The ways that are no number.
ALL, META_DATASET = "all", "meta-dataset"

# Gives each readout of a split's images, with the queries under a view.
type Embed = Callable[[Split, Sequence[Readout], View | None], dict[Readout, Features]]


@dataclasses.dataclass(frozen=True)
class Protocol:
    way: int | str = 5
    shots: Sequence[int] = (1, 5)
    queries: int = 15
    episodes: int = 10_000
    heads: Sequence[str] = ()  # None named means the one that the model was trained for.
    images_per_class: int = 0  # 0 uses all.
    distortion: str = "none"
    imbalance: float = 0.0  # 0 gives every class the same number of queries.
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.way, str):
            look_up(dict.fromkeys([ALL, META_DATASET]), self.way, "way")
        if self.way == META_DATASET and self.imbalance:
            raise UserError("Meta-Dataset's episodes have equally many queries of each class. Leave out --unbalanced.")
        has_too_few_ways = isinstance(self.way, int) and self.way < 2
        if has_too_few_ways or min(self.queries, self.episodes, min(self.shots, default=0)) < 1:
            raise UserError("Evaluation needs a way of at least 2, and at least one shot, query and episode.")
        if min(self.seed, self.images_per_class, self.imbalance) < 0:
            raise UserError("The evaluation's seed, imbalance and images per class cannot be negative.")
        look_up(DISTORTIONS, self.distortion, "distortion")
        for head in self.heads:
            find_head(head)

    def _shape(self, split: Split, shot: int) -> EpisodeShape:
        if self.way == META_DATASET:
            return EpisodeShape(FEWEST_WAYS, 1, 1)  # Their least.
        return EpisodeShape(max(2, len(split.classes)) if self.way == ALL else int(self.way), shot, self.queries)

    def _episodes(self, split: Split) -> Iterator[Episodes]:
        if self.way == META_DATASET:
            yield draw_varied_episodes(split.labels, self.episodes, self.seed)
            return
        for shot in self.shots:
            yield draw_episodes(split.labels, self._shape(split, shot), self.episodes, self.seed, self.imbalance)

    def images_of(self, split: Split, keys: str) -> Split:
        """The images that episodes are drawn from, checked to be enough."""
        split = split.at_most(self.images_per_class)
        split.require_episodes(self._shape(split, max(self.shots)), keys)
        return split

    def run(
        self, embed: Embed, split: Split, default_head: str, base: Split | None = None, given: Mapping[str, Any] = {}
    ) -> tuple[list[Score], Features]:
        """The scores, and the pooled features. `base` holds the training classes, on whose mean some heads centre.

        Heads that are `given`, by their titles, replace the protocol's own.
        """
        named = given or {name: name for name in self.heads or [default_head]}
        heads = {name: find_head(head) for name, head in named.items()}
        readouts = list(dict.fromkeys([pooled, *(head.reads for head in heads.values())]))
        features = embed(split, readouts, DISTORTIONS[self.distortion])
        if not all(np.isfinite(part).all() for part in features[pooled][:2]):
            raise NotFinite("The model gives features that are not finite. Its weights are damaged or have diverged.")
        if base and (centred := list(dict.fromkeys(head.reads for head in heads.values() if head.needs_centre))):
            sample = base.at_most(math.ceil(BASE_IMAGES / len(base.classes)))
            for reads, of_base in embed(sample, centred, None).items():
                features[reads] = features[reads]._replace(base_mean=of_base.query.mean(0))
        scorers = {reads: Scorer(features[reads]) for reads in readouts}
        scores = [
            scorers[head.reads].score(episodes, name, head)
            for episodes in self._episodes(split)
            for name, head in heads.items()
        ]
        return scores, features[pooled]
