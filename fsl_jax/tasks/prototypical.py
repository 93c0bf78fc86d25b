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
from fsl_jax.models.towers import with_towers
from fsl_jax.tasks.base import Group, Metrics, Product, Setup, Task
from fsl_jax.tasks.supervised import cross_entropy
from fsl_jax.vectors import agreement


class TwoTowers(Task):
    """A task that keeps a dual model's two towers, and derives them from one where its stage gives their depths."""

    @staticmethod
    def adopt(encoder: Encoder, setup: Setup, rngs: nnx.Rngs) -> Encoder:
        support_depths = setup.support_depths or encoder.architecture.support_depths
        return with_towers(encoder, query_depths=setup.query_depths, support_depths=support_depths, rngs=rngs)


class Prototypical(TwoTowers):
    """`scale` multiplies the logits. Its default of 0 stands for 10 with the cosine and 1 with a distance."""

    episodic = True

    def __init__(
        self, encoder: Encoder, setup: Setup, *, distance: str = "euclidean", scale: float = 0.0, rngs: nnx.Rngs
    ) -> None:
        look_up(SIMILARITIES, distance, "distance")
        super().__init__(encoder, setup)
        self.distance = distance
        self.scale = scale or (10.0 if distance == "cosine" else 1.0)

    def product(self) -> Product:
        return Product(self.encoder, head="cosine" if self.distance == "cosine" else "prototype")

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


class Distil(TwoTowers):
    """Fits a pruned query tower to the frozen support tower's features. No label is read."""

    needs_labels = False

    def __init__(self, encoder: Encoder, setup: Setup, *, rngs: nnx.Rngs) -> None:
        if not encoder.is_dual:
            raise UserError("Distillation needs two towers. Set the stage's support_depths and query_depths.")
        super().__init__(encoder, setup)

    def product(self) -> Product:
        return Product(self.encoder, head=None)

    def groups(self) -> list[Group]:
        return [Group("encoder", self.encoder.query, is_backbone=True)]

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        view_key, pass_key = jax.random.split(key)
        pixels = self.views(view_key, batch["images"])
        student, teacher = self.encode(pixels, pass_key), self.encoder(pixels, "support")
        return jnp.square(student - teacher).mean(), {"tower_agreement": agreement(student, teacher)}
