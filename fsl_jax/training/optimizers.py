"""Optimisers and learning-rate schedules, assembled from optax."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fsl_jax.arrays import Arrays
from fsl_jax.errors import UserError, look_up
from fsl_jax.tasks import Group

# By the dotted name of each parameter.
type Groups = Mapping[str, Group]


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
    constant_for: Sequence[str] = ()  # Groups of the task, such as `predictor`, whose rate does not decay.

    def __post_init__(self) -> None:
        look_up(DIRECTIONS, self.name, "optimizer")
        if not (self.learning_rate > 0 and 0 <= self.warmup < 1):
            raise UserError("optimizer.learning_rate must be positive, and optimizer.warmup a share from 0 to below 1.")

    def schedule(self, steps: int) -> optax.Schedule:
        peak, warmup = self.learning_rate, int(self.warmup * steps)
        first = peak / (warmup + 1)
        if not self.milestones:
            return optax.warmup_cosine_decay_schedule(first, peak, warmup, steps, end_value=1e-3 * peak)
        shares, factors = zip(*self.milestones, strict=True)
        rise = optax.linear_schedule(first, peak, warmup)
        levels = optax.join_schedules(
            [optax.constant_schedule(factor) for factor in (1.0, *factors)], [round(share * steps) for share in shares]
        )
        return lambda step: rise(step) * levels(step)

    def build(self, steps: int, groups: Groups) -> optax.GradientTransformationExtraArgs:
        """A transformation whose `update` takes the run's `step`, which counts skipped updates too."""
        schedule = self.schedule(steps)

        def descend(updates: Any, state: optax.OptState, params: Any = None, **extra: Any) -> tuple[Any, Any]:
            scheduled = schedule(extra["step"])
            rates = {name: self._rate(groups[name], update.ndim, scheduled) for name, update in updates.items()}
            return {name: -rates[name] * update for name, update in updates.items()}, state

        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        rates = optax.GradientTransformationExtraArgs(optax.init_empty_state, descend)
        return optax.chain(clip, *DIRECTIONS[self.name](self, groups), rates)

    @property
    def takes_split_weights(self) -> bool:
        """Muon multiplies each matrix by itself many times, which a split one would make slow."""
        return self.name != "muon"

    def _rate(self, group: Group, dimensions: int, scheduled: Any) -> Any:
        scale = (self.backbone_scale if group.is_backbone else 1) * (1 if dimensions > 1 else self.vector_scale)
        return scale * (self.learning_rate if group.name in self.constant_for else scheduled)


def _matrices(params: Arrays) -> dict[str, bool]:
    return {name: param.ndim > 1 for name, param in params.items()}


def _decay(settings: Optimizer) -> optax.GradientTransformation:
    return optax.add_decayed_weights(settings.weight_decay, _matrices)


def _as_matrices(updates: Any) -> Any:
    """A kernel's last axis is its outputs, and all the others are its inputs."""
    return jax.tree.map(lambda update: optax.contrib.MuonDimensionNumbers(tuple(range(update.ndim - 1)), -1), updates)


def _at_adams_size(update: jax.Array, _: object) -> jax.Array:
    """Of an orthogonal matrix (Liu et al. 2025)."""
    outputs = update.shape[-1]
    return 0.2 * max(update.size // outputs, outputs) ** 0.5 * update


def _muon(settings: Optimizer, groups: Groups) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) for the backbone's matrices, and Adam for all else."""

    def kinds(params: Any) -> dict[str, str]:
        return {name: "muon" if groups[name].is_backbone and params[name].ndim > 1 else "adam" for name in params}

    orthogonal = optax.contrib.scale_by_muon(beta=settings.momentum, weight_dimension_numbers=_as_matrices)
    muon = optax.chain(orthogonal, optax.stateless_with_tree_map(_at_adams_size))
    return optax.partition({"muon": muon, "adam": optax.scale_by_adam(b1=settings.momentum)}, kinds)


def _trusted(update: jax.Array, param: Any) -> jax.Array:
    """`optax.scale_by_trust_ratio`, which reads both arrays twice to guard a gradient that is never taken here."""
    update_norm, param_norm = (jnp.sqrt(jnp.square(array).sum()) for array in (update, param))
    return update * jnp.where((update_norm > 0) & (param_norm > 0), 0.001 * param_norm / update_norm, 1)


DIRECTIONS: dict[str, Callable[[Optimizer, Groups], list[optax.GradientTransformation]]] = {
    "adamw": lambda settings, _: [optax.scale_by_adam(b1=settings.momentum), _decay(settings)],
    "muon": lambda settings, groups: [_muon(settings, groups), _decay(settings)],
    "sgd": lambda settings, _: [_decay(settings), optax.trace(settings.momentum, settings.nesterov)],
    # Layer-wise adaptive rate scaling. `optax.lars` applies the rate before the momentum; the SSL papers, after.
    "lars": lambda settings, _: [
        _decay(settings),
        optax.masked(optax.stateless_with_tree_map(_trusted), _matrices),
        optax.trace(settings.momentum, settings.nesterov),
    ],
}
