"""Nine summaries of what a network computes for an image. Each suits other classes, and all come from one pass."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fsl_jax.activations import Activations
from fsl_jax.vectors import unit

# The deviation of the weights that favour the middle, where the image spans -1 to 1.
MIDDLE_WIDTH = 0.3
ODDITY_EMPHASIS = 1.5
# Maps are kept for explanations on this grid, from the layers at these depths.
CELLS, CELL_QUARTERS = 8, (2, 4)


class View(NamedTuple):
    pooling: str
    quarter: int  # The layer is the one that ends this many quarters of the network.
    # Its log-weight, and how that moves as the examples differ more, and differ more in meaning than in looks.
    prior: tuple[float, float, float]
    novelty: float  # Its weight in the distance that tells a foreign image.


VIEWS = (
    View("own", 4, (-0.1, 1.0, 1.4), 1),
    View("mean", 4, (-1.4, 0.8, 0.7), 1),
    View("middle", 1, (0.4, -0.1, -1.2), 1),
    View("middle", 2, (0.4, 0.1, -1.4), 1),
    View("middle", 4, (1.0, 1.1, -1.6), 0),
    View("deviation", 3, (0.2, -2.8, 1.5), 10),
    View("deviation", 4, (0.8, -1.0, 1.0), 5),
    View("maximum", 3, (-0.2, -0.7, 0.4), 3),
    View("oddest", 3, (-0.9, -0.3, 0.3), 0),
)


def _layer(activations: Activations, quarter: int) -> Float[Array, "b rows columns channels"]:
    found = activations.maps[max(0, round(len(activations.maps) * quarter / 4) - 1)].astype(jnp.float32)
    return unit(found - found.mean(-1, keepdims=True))


def _stacked(parts: list[Array], activations: Activations) -> Array:
    """Along the second axis, with zeros after the channels of the narrower ones."""
    width = max(part.shape[-1] for part in (_own(activations), *activations.maps))
    return jnp.stack([jnp.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, width - part.shape[-1])]) for part in parts], 1)


def _own(activations: Activations) -> Array:
    return activations.pooled if activations.tokens is None else activations.tokens[:, 0]


def views(activations: Activations) -> Float[Array, "b views channels"]:
    """Each has length one."""
    layers = {quarter: _layer(activations, quarter) for quarter in (1, 2, 3, 4)}

    def pooled(view: View) -> Array:
        layer = layers[view.quarter]
        match view.pooling:
            case "mean":
                return layer.mean((1, 2))
            case "deviation":
                return jnp.sqrt(jnp.square(layer - layer.mean((1, 2), keepdims=True)).mean((1, 2)) + 1e-12)
            case "maximum":
                return layer.max((1, 2))
            case "middle":
                down, across = (np.linspace(-1, 1, side, dtype=np.float32) for side in layer.shape[1:3])
                weights = np.exp(-(down[:, None] ** 2 + across**2) / (2 * MIDDLE_WIDTH**2))
                return (layer * (weights / weights.sum())[..., None]).sum((1, 2))
            case "oddest":
                oddity = jnp.square(layer - layer.mean((1, 2), keepdims=True)).sum(-1, keepdims=True)
                oddity -= oddity.mean((1, 2), keepdims=True)
                oddity *= ODDITY_EMPHASIS * jax.lax.rsqrt(jnp.square(oddity).mean((1, 2), keepdims=True) + 1e-12)
                return (layer * jnp.exp(oddity - oddity.max((1, 2), keepdims=True))).sum((1, 2))
        return _own(activations)

    return _stacked([unit(pooled(view)) for view in VIEWS], activations)


def last_layer(activations: Activations) -> Float[Array, "b rows columns channels"]:
    return _layer(activations, 4)


def cells(activations: Activations) -> Float[Array, "b layers cells channels"]:
    """A middle layer and the last, each averaged onto a coarse grid."""

    def averaging(side: int) -> np.ndarray:
        return np.kron(np.eye(CELLS), np.ones(side) / side) @ np.kron(np.eye(side), np.ones((CELLS, 1)))

    def coarse(layer: Array) -> Array:
        weights = np.kron(*map(averaging, layer.shape[1:3])).astype(np.float32)
        return weights @ layer.reshape(len(layer), -1, layer.shape[-1])

    return _stacked([coarse(_layer(activations, quarter)) for quarter in CELL_QUARTERS], activations)
