"""Tuning a few of an encoder's parameters on a classifier's examples, if the ones held out say that it helps.

As in DIPA (Perera and Halgamuge 2024), only the scales and shifts of the later layers move. As in P>M>F (Hu et al.
2022), they learn from episodes of augmented examples.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array

from fsl_jax.arrays import Arrays, builder, named_arrays
from fsl_jax.augment import Policy, augment
from fsl_jax.console import note, progress_bar
from fsl_jax.data.samplers import ClassIndex
from fsl_jax.errors import UserError
from fsl_jax.fewshot.embedding import embed_rows
from fsl_jax.fewshot.fitted import FittedHead
from fsl_jax.fewshot.rates import balanced_rate
from fsl_jax.heads import Head
from fsl_jax.models.encoder import Encoder

STEPS, LEARNING_RATE = 40, 2e-3
MOST_WAYS, EPISODE_IMAGES = 8, 32
# No flips, as one class may be the mirror image of another.
POLICY = Policy(crop_area=0.8)
# One example in this many is held out, and the rest of its class must still fill an episode.
HELD_OUT_EVERY, FEWEST_EXAMPLES = 4, 4
# Tuning reads no more than this many examples, however many there are.
MOST_EXAMPLES = 1000
LUCKY_ANSWERS = 1.5


def chosen_rows(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The examples to tune on, and those to hold out. Small classes take no part."""
    rng, sizes = np.random.default_rng(0), np.bincount(labels)
    classes = rng.permutation(np.flatnonzero(sizes >= FEWEST_EXAMPLES))[: MOST_EXAMPLES // FEWEST_EXAMPLES]
    if len(classes) < 2:
        raise UserError(f"Tuning needs two classes of at least {FEWEST_EXAMPLES} examples. Add some, or do without it.")
    members = [rng.permutation(np.flatnonzero(labels == label))[: MOST_EXAMPLES // len(classes)] for label in classes]
    held_out = np.concatenate([rows[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY] for rows in members])
    return np.setdiff1d(np.concatenate(members), held_out), np.sort(held_out)


def _later_vectors(encoder: Encoder) -> list[str]:
    """The numbers in a parameter's name give its layer's place."""
    vectors = [name for name, array in named_arrays(encoder, nnx.Param).items() if array.ndim == 1]
    places = {name: tuple(map(int, re.findall(r"\.(\d+)", name))) for name in vectors}
    layers = sorted(set(filter(None, places.values()))) or [()]
    return [name for name in vectors if places[name] >= layers[len(layers) // 2]]


def _trained(encoder: Encoder, head: Head, pixels: np.ndarray, labels: np.ndarray) -> Encoder:
    index, arrays, build = ClassIndex(labels), named_arrays(encoder), builder(encoder)
    way = min(MOST_WAYS, len(index.sizes))
    shots = min(EPISODE_IMAGES // way, int(index.sizes.min()), 8) // 2
    targets = jnp.repeat(jnp.eye(way), shots, 0)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEPS)))

    def loss(vectors: Arrays, frozen: Arrays, images: Array) -> Array:
        with encoder.in_own_precision():
            halves = jnp.split(head.reads(build(frozen | vectors).activations(images)), 2)
        logits = (head.episode(support, targets, queries) for support, queries in (halves, halves[::-1]))
        return jnp.stack([optax.softmax_cross_entropy(part, targets).mean() for part in logits]).mean()

    @jax.jit
    def step(vectors: Arrays, state: Any, frozen: Arrays, images: Array, number: int) -> tuple[Arrays, Any]:
        views = augment(jax.random.key(number), images, POLICY, encoder.image_size)
        updates, state = optimizer.update(jax.grad(loss)(vectors, frozen, views), state)
        return jax.tree.map(jnp.add, vectors, updates), state

    vectors = {name: arrays.pop(name) for name in _later_vectors(encoder)}
    state, episodes = jax.jit(optimizer.init)(vectors), index.episodes(np.random.default_rng(0), STEPS, way, 2 * shots)
    with progress_bar() as bar:
        job = bar.add_task("Tuning", total=STEPS, status="steps")
        for number, episode in enumerate(episodes):
            rows = np.concatenate([half.ravel() for half in np.split(episode, 2, 1)])
            vectors, state = jax.block_until_ready(step(vectors, state, arrays, pixels[rows], number))
            bar.advance(job)
    return build(arrays | vectors)


def held_out_score(head: Head, features: np.ndarray, labels: np.ndarray, count: int) -> tuple[float, float]:
    """On the rows after the first `count`: the balanced accuracy, and the right class's mean probability."""
    if not np.isfinite(features).all():
        return 0, 0
    shares = FittedHead.fit(head, features[:count], labels[:count]).verdicts({"features": features[count:]})[0]
    right = shares[np.arange(len(shares)), labels[count:]]
    return balanced_rate(shares.argmax(1) == labels[count:], labels[count:]).value, right.mean()


def tuned_encoder(
    encoder: Encoder, fitted: FittedHead, pixels_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[Encoder, np.ndarray] | None:
    """The encoder and the rows of the examples that it learnt from, or None if it is no better for it."""
    if encoder.is_dual:
        raise UserError("A model with two towers cannot be tuned. Use one with a single tower.")
    head, (taught, held_out) = fitted.head, chosen_rows(fitted.labels)
    rows, count = np.concatenate([taught, held_out]), len(taught)
    pixels, labels = pixels_of(rows), np.unique(fitted.labels[rows], return_inverse=True)[1]

    before = held_out_score(head, fitted.support[rows].astype(np.float32), labels, count)
    if (1 - before[0]) * len(held_out) <= LUCKY_ANSWERS:
        note(f"Not tuned: {before[0]:.0%} of {len(held_out):,} held-out examples are right, so no gain could show.")
        return None
    tuned = _trained(encoder, head, pixels[:count], labels[:count])
    after = held_out_score(head, embed_rows(tuned, pixels, np.arange(len(rows)), reads=head.reads), labels, count)
    # On few examples, one more right answer is often luck.
    helps = (after[0] - before[0]) * len(held_out) > LUCKY_ANSWERS and after[1] > before[1]
    note(
        f"On {len(held_out):,} held-out examples, tuning took the accuracy from {before[0]:.0%} to {after[0]:.0%}, and "
        f"the right class's probability from {before[1]:.0%} to {after[1]:.0%}. It is {'kept' if helps else 'dropped'}."
    )
    return (tuned, taught) if helps else None
