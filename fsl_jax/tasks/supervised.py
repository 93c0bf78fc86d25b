"""Supervised pretraining: a linear classifier over the training classes."""

import jax
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fsl_jax.data.feed import Batch
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.layers import Dense
from fsl_jax.tasks.base import Metrics, Product, Setup, Task


def cross_entropy(
    logits: Float[Array, "... classes"], labels: Int[Array, "..."], where: Bool[Array, "..."] | None = None
) -> tuple[Array, Metrics]:
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(where=where)
    return loss, {"accuracy": 100 * (logits.argmax(-1) == labels).mean(where=where)}


class Supervised(Task):
    def __init__(self, encoder: Encoder, setup: Setup, *, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, setup)
        self.classifier = Dense(encoder.feature_count, setup.classes, rngs=rngs)

    def product(self) -> Product:
        return Product(self.encoder, classifier=self.classifier)

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        view_key, pass_key = jax.random.split(key)
        features = self.encode(self.views(view_key, batch["images"]), pass_key)
        return cross_entropy(self.classifier(features), batch["labels"])
