"""Prototypical training on episodes, with one tower or the dual model's two, and the distillation that aligns two."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from fsl_jax.data.feed import Batch
from fsl_jax.errors import UserError, look_up
from fsl_jax.losses.episodic import SIMILARITIES, prototype_logits
from fsl_jax.models.encoder import Encoder
from fsl_jax.tasks.base import Metrics, Setup, Task
from fsl_jax.tasks.supervised import cross_entropy
from fsl_jax.vectors import unit


class Prototypical(Task):
    """`scale` multiplies the logits. Its default of 0 stands for 10 with the cosine and 1 with a distance."""

    episodic = True
    trains_two_towers = True

    def __init__(
        self, encoder: Encoder, setup: Setup, *, distance: str = "euclidean", scale: float = 0.0, rngs: nnx.Rngs
    ) -> None:
        look_up(SIMILARITIES, distance, "distance")
        super().__init__(encoder, setup, head="cosine" if distance == "cosine" else "prototype")
        self.distance = distance
        self.scale = scale or (10.0 if distance == "cosine" else 1.0)

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        shape = self.setup.episode
        view_key, support_key, query_key = jax.random.split(key, 3)
        pixels = self.views(view_key, batch["images"])
        if self.encoder.is_dual:
            support, queries = shape.split(pixels)
            support, queries = self.encode(support, support_key, "support"), self.encode(queries, query_key)
        else:
            # One pass, so that batch norm sees supports and queries together.
            support, queries = shape.split(self.encode(pixels, query_key))
        support = support.reshape(-1, shape.way, shape.shot, support.shape[-1])
        queries = queries.reshape(len(support), -1, queries.shape[-1])
        logits = self.scale * jax.vmap(partial(prototype_logits, distance=self.distance))(support, queries)
        return cross_entropy(logits, jnp.broadcast_to(shape.query_labels, logits.shape[:2]))


class Distil(Task):
    """Fits a pruned query tower to the frozen support tower's features. No label is read."""

    needs_labels = False
    trains_two_towers = True

    def __init__(self, encoder: Encoder, setup: Setup, *, rngs: nnx.Rngs) -> None:
        if not encoder.is_dual:
            raise UserError("Distillation needs two towers. Set the stage's support_depths and query_depths.")
        super().__init__(encoder, setup, head=encoder.card.head)

    def is_trained(self, parameter: str) -> bool:
        return parameter.startswith("encoder.query.")

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        view_key, pass_key = jax.random.split(key)
        pixels = self.views(view_key, batch["images"])
        student, teacher = self.encode(pixels, pass_key), self.encoder(pixels, "support")
        return jnp.square(student - teacher).mean(), {"tower_agreement": (unit(student) * unit(teacher)).sum(-1).mean()}
