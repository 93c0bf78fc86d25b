"""Self-supervised pretraining on two views of each image. No label is read."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fsl_jax import losses
from fsl_jax.arrays import named_arrays
from fsl_jax.data.feed import Batch
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.projector import Projector
from fsl_jax.tasks.base import Group, Metrics, Setup, Task
from fsl_jax.vectors import spread


class TwoViews(Task):
    """Projects both views and leaves their comparison to `compare`."""

    needs_labels = False

    def __init__(
        self, encoder: Encoder, setup: Setup, *, projector: Sequence[int], normalise: bool = False, rngs: nnx.Rngs
    ) -> None:
        super().__init__(encoder, setup)
        widths = (encoder.feature_count, *projector)
        self.projector = Projector(widths, normalise=normalise, dtype=encoder.dtype, rngs=rngs)

    def compare(self, projections: Float[Array, "b 2 d"], views: Array, key: PRNGKeyArray) -> Array:
        raise NotImplementedError

    def loss(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        view_key, pass_key, compare_key = jax.random.split(key, 3)
        views = self.views(view_key, batch["images"], 2)
        projections = self.projector(self.encode(views, pass_key), self.training(pass_key))
        return self.compare(_paired(projections), views, compare_key), {"spread": spread(projections)}


def _paired(rows: Float[Array, "views d"]) -> Float[Array, "b 2 d"]:
    return rows.reshape(-1, 2, rows.shape[-1])


class SimCLR(TwoViews):
    def __init__(
        self,
        encoder: Encoder,
        setup: Setup,
        *,
        projector: Sequence[int] = (2048, 2048, 128),
        temperature: float = 0.1,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(encoder, setup, projector=projector, normalise=True, rngs=rngs)
        self.temperature = temperature

    def compare(self, projections: Array, views: Array, key: PRNGKeyArray) -> Array:
        return losses.nt_xent(projections[:, 0], projections[:, 1], self.temperature)


class BarlowTwins(TwoViews):
    def __init__(
        self,
        encoder: Encoder,
        setup: Setup,
        *,
        projector: Sequence[int] = (8192, 8192, 8192),
        redundancy_weight: float = 0.0051,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(encoder, setup, projector=projector, rngs=rngs)
        self.redundancy_weight = redundancy_weight

    def compare(self, projections: Array, views: Array, key: PRNGKeyArray) -> Array:
        return losses.barlow_twins(projections[:, 0], projections[:, 1], self.redundancy_weight)


class Predictive(TwoViews):
    """Adds the predictor that maps one view's projection towards the other's."""

    def __init__(
        self, encoder: Encoder, setup: Setup, projector: Sequence[int], predictor: int, normalise: bool, rngs: nnx.Rngs
    ) -> None:
        super().__init__(encoder, setup, projector=projector, normalise=normalise, rngs=rngs)
        widths = (projector[-1], predictor, projector[-1])
        self.predictor = Projector(widths, bias=True, dtype=encoder.dtype, rngs=rngs)

    def predict(self, projections: Float[Array, "b 2 d"], key: PRNGKeyArray) -> Float[Array, "b 2 d"]:
        return _paired(self.predictor(projections.reshape(-1, projections.shape[-1]), self.training(key)))


class SimSiam(Predictive):
    def __init__(
        self,
        encoder: Encoder,
        setup: Setup,
        *,
        projector: Sequence[int] = (2048, 2048, 2048),
        predictor: int = 512,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(encoder, setup, projector, predictor, True, rngs)

    def compare(self, projections: Array, views: Array, key: PRNGKeyArray) -> Array:
        return losses.simsiam(self.predict(projections, key), projections)


class BYOL(Predictive):
    """The target network is a moving average of the online one, and keeps its own batch statistics."""

    def __init__(
        self,
        encoder: Encoder,
        setup: Setup,
        *,
        projector: Sequence[int] = (4096, 256),
        predictor: int = 4096,
        target_decay: float = 0.99,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(encoder, setup, projector, predictor, False, rngs)
        self.target_encoder, self.target_projector = nnx.clone(self.encoder), nnx.clone(self.projector)
        self.target_decay = target_decay

    def groups(self) -> list[Group]:
        encoder = Group("encoder", self.encoder, is_backbone=True)
        return [encoder, Group("projector", self.projector), Group("predictor", self.predictor)]

    def compare(self, projections: Array, views: Array, key: PRNGKeyArray) -> Array:
        targets = self.target_projector(self.encode(views, key, encoder=self.target_encoder), self.training(key))
        return losses.byol(self.predict(projections, key), _paired(targets))

    def after_update(self, progress: Array) -> None:
        rate = (1 - self.target_decay) * (1 + jnp.cos(jnp.pi * self.progress[...])) / 2
        for target, online in ((self.target_encoder, self.encoder), (self.target_projector, self.projector)):
            slots = nnx.to_flat_state(nnx.state(target, nnx.Param)).leaves
            for slot, value in zip(slots, named_arrays(online, nnx.Param).values(), strict=True):
                slot[...] += rate * (value - slot[...])
        super().after_update(progress)
