"""What a network computes for a batch of images. Under `jit`, only the parts that are read cost anything."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


class Activations(NamedTuple):
    pooled: Float[Array, "b features"]
    # After each block, or each stage of a ConvNeXt or ResNet. A ViT's last is normalised, and its others are not.
    maps: tuple[Float[Array, "b _rows _columns _channels"], ...]
    # Tokens that belong to no position, with the class token first.
    tokens: Float[Array, "b count channels"] | None = None

    @property
    def patches(self) -> Float[Array, "b positions channels"]:
        """The last map's vectors, row by row."""
        batch, rows, columns, channels = self.maps[-1].shape
        return self.maps[-1].reshape(batch, rows * columns, channels).astype(jnp.float32)


# Picks or computes the features of each image that a head works on.
type Readout = Callable[[Activations], Array]


def pooled(activations: Activations) -> Float[Array, "b features"]:
    return activations.pooled


def patches(activations: Activations) -> Float[Array, "b positions channels"]:
    return activations.patches


def pooled_with_patch_mean(activations: Activations) -> Float[Array, "b features"]:
    """A class token, followed by the mean of the patches. A network without one has pooled its patches already."""
    if activations.tokens is None:
        return activations.pooled
    return jnp.concatenate([activations.tokens[:, 0], activations.patches.mean(1)], 1)
