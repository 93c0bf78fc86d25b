"""Optimisers and learning-rate schedules, assembled from optax."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax

from fsl_jax.arrays import Arrays
from fsl_jax.errors import UserError, look_up


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0  # Not applied to biases, norms or layer scales.
    momentum: float = 0.9
    nesterov: bool = False
    clip_norm: float = 0.0
    warmup: float = 0.0  # As a share of the steps.
    # Pairs of a share of the steps and the factor on the rate from there on. With none, the decay is a cosine.
    milestones: Sequence[tuple[float, float]] = ()
    backbone_scale: float = 1.0  # Factors on the rate, for the encoder and for one-dimensional parameters.
    vector_scale: float = 1.0
    constant_for: Sequence[str] = ()  # Parts of the task, such as `predictor`, whose rate does not decay.

    def __post_init__(self) -> None:
        look_up(DIRECTIONS, self.name, "optimizer")
        if not (self.learning_rate > 0 and 0 <= self.warmup < 1):
            raise UserError("optimizer.learning_rate must be positive, and optimizer.warmup a share from 0 to below 1.")

    def schedule(self, steps: int) -> optax.Schedule:
        warmup = int(self.warmup * steps)
        decay = optax.cosine_decay_schedule(1.0, steps - warmup, alpha=1e-3)

        def rate(step: jnp.ndarray) -> jnp.ndarray:
            factor = 1.0 if self.milestones else decay(jnp.maximum(step - warmup, 0))
            for share, later_factor in self.milestones:
                factor = jnp.where(step >= round(share * steps), later_factor, factor)
            return self.learning_rate * factor * jnp.minimum((step + 1) / (warmup + 1), 1)

        return rate  # type: ignore[return-value]

    def build(self, steps: int) -> optax.GradientTransformationExtraArgs:
        """A transformation whose `update` takes the run's `step`, which counts skipped updates too."""
        schedule = self.schedule(steps)

        def descend(updates: Arrays, state: optax.OptState, params: Arrays, *, step: jnp.ndarray) -> tuple:
            scheduled = schedule(step)
            scaled = {}
            for name, update in updates.items():
                part = name.split(".")[0]
                scale = (self.backbone_scale if part == "encoder" else 1) * (
                    1 if update.ndim > 1 else self.vector_scale
                )
                scaled[name] = -scale * (self.learning_rate if part in self.constant_for else scheduled) * update
            return scaled, state

        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        rates = optax.GradientTransformationExtraArgs(optax.init_empty_state, descend)  # type: ignore[arg-type]
        return optax.chain(clip, *DIRECTIONS[self.name](self), rates)


def _matrices(params: Arrays) -> dict[str, bool]:
    return {name: param.ndim > 1 for name, param in params.items()}


def _decay(settings: Optimizer) -> optax.GradientTransformation:
    return optax.add_decayed_weights(settings.weight_decay, _matrices)


def _orthogonalised(updates: Arrays, _: Arrays | None) -> Arrays:
    """Each update as the nearest orthogonal matrix, at the size that Adam's usually have (Liu et al. 2025)."""
    muon = optax.contrib.scale_by_muon(
        beta=0.0, nesterov=False, weight_dimension_numbers=optax.contrib.MuonDimensionNumbers()
    )

    def orthogonalised(update: jax.Array) -> jax.Array:
        matrix = update.reshape(-1, update.shape[-1])
        # The state is made afresh, because it holds constants and a run's optimiser state starts from zeros.
        return 0.2 * max(matrix.shape) ** 0.5 * muon.update(matrix, muon.init(matrix))[0].reshape(update.shape)

    return jax.tree.map(orthogonalised, updates)


def _muon(settings: Optimizer) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) for the encoder's matrices, and Adam for all else."""
    return optax.partition(
        {
            "muon": optax.chain(optax.trace(settings.momentum, nesterov=True), optax.stateless(_orthogonalised)),
            "adam": optax.scale_by_adam(b1=settings.momentum),
        },
        lambda params: {
            name: "muon" if name.startswith("encoder.") and param.ndim > 1 else "adam" for name, param in params.items()
        },
    )


DIRECTIONS: dict[str, Callable[[Optimizer], list[optax.GradientTransformation]]] = {
    "adamw": lambda settings: [optax.scale_by_adam(b1=settings.momentum), _decay(settings)],
    "muon": lambda settings: [_muon(settings), _decay(settings)],
    "sgd": lambda settings: [_decay(settings), optax.trace(settings.momentum, settings.nesterov)],
    # Layer-wise adaptive rate scaling. `optax.lars` applies the rate before the momentum; the SSL papers, after.
    "lars": lambda settings: [
        _decay(settings),
        optax.masked(optax.scale_by_trust_ratio(trust_coefficient=0.001), _matrices),
        optax.trace(settings.momentum, settings.nesterov),
    ],
}
