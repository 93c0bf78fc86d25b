"""Episodes from a split's inner products, which are far fewer to gather than its features.

From the products among an episode's images, each gets a few coordinates that have those same products. A head that
depends on nothing else runs on them unchanged.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fsl_jax.data.samplers import EpisodeShape
from fsl_jax.vectors import matmul

MOST_IMAGES = 20_000  # Their products take under 1 GB.
BLOCK = 1024
# Gathering a feature costs as much as this many products with it.
PRODUCTS_A_GATHER = 250
# Looking a product up costs as much as gathering this many values of a feature.
VALUES_A_LOOKUP = 24


def gram_pays(features: np.ndarray, shape: EpisodeShape, episodes: int) -> bool:
    count, supports = len(features), shape.way * shape.shot
    is_small = count <= MOST_IMAGES and count**2 < PRODUCTS_A_GATHER * episodes * shape.way * shape.queries
    return features.ndim == 2 and is_small and features.shape[1] > VALUES_A_LOOKUP * supports


class Gram(NamedTuple):
    """Of the features less their mean, so that they keep their digits however far from zero they lie."""

    products: Array  # The upper triangle, in blocks of rows.
    starts: Array  # Where each row would begin in it.
    own: Array  # Each row's product with itself, with the mean, and with the heads' centre less the mean.
    anchors: Array  # The products among those two.

    @classmethod
    def of(cls, features: np.ndarray, centre: np.ndarray | None) -> "Gram":
        mean = features.mean(0)
        offsets, anchors = features - mean, np.stack([mean, 0 * mean if centre is None else centre - mean])
        own = np.column_stack([np.square(offsets).sum(1), offsets @ anchors.T])
        firsts = np.arange(len(features)) // BLOCK * BLOCK
        lengths = len(features) - firsts
        starts = np.cumsum(lengths) - lengths - firsts
        return cls(_upper_blocks(offsets), *jax.device_put((starts, own, anchors @ anchors.T)))

    def episode(self, support: Int[Array, " s"], queries: Int[Array, " q"]) -> tuple[Array, Array, Array]:
        """Stand-ins for the supports' features, the queries', and the centre."""
        rows, count = jnp.concatenate([support, queries]), len(support)
        is_upper = rows[:, None] < support
        places = jnp.where(is_upper, self.starts[rows][:, None] + support, self.starts[support] + rows[:, None])
        own = self.own[rows]
        of_images = jnp.column_stack([self.products.at[places].get(mode="promise_in_bounds"), own[:, 1:]])
        of_anchors = jnp.column_stack([own[:count, 1:].T, self.anchors])
        found = _coordinates(jnp.concatenate([of_images[:count], of_anchors, of_images[count:]]))
        # What is left of a query points away from every support.
        rest = jnp.sqrt(jnp.maximum(own[count:, 0] - jnp.square(found[count + 2 :]).sum(1), 0))
        found = jnp.column_stack([found + found[count], jnp.pad(rest, (count + 2, 0))])
        return found[:count], found[count + 2 :], found[count + 1]


@jax.jit
def _upper_blocks(rows: Float[Array, "n d"]) -> Array:
    return jnp.concatenate([matmul(rows[at : at + BLOCK], rows[at:].T).ravel() for at in range(0, len(rows), BLOCK)])


def _coordinates(products: Float[Array, "n k"]) -> Float[Array, "n k"]:
    """From the products of n vectors with the first k, by Cholesky's method. Dependent ones are passed over."""

    def add_direction(index: Array, found: Array) -> Array:
        residual = products[:, index] - (found * found[:, index, None]).sum(0)
        pivot = residual[index]
        return found.at[index].set(jnp.where(pivot > 1e-6 * products[index, index], residual / jnp.sqrt(pivot), 0))

    return jax.lax.fori_loop(0, products.shape[1], add_direction, jnp.zeros(products.T.shape)).T
