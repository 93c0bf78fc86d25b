"""Titled rows of images that show each part of Mask Mixup at work."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.augment import mixing
from fsl_jax.tasks.mask_mixup.inputs import Inputs


def support_rows(inputs: Inputs, fused_title: str) -> dict[str, Array]:
    support, (height, width) = inputs.support, inputs.support.shape[1:3]
    rows = {"Supports": support}
    if salience := inputs.salience:
        heat = salience.heat / jnp.maximum(salience.heat.max((1, 2), keepdims=True), 1e-30)
        rows["Saliency"] = jnp.repeat(heat[..., None], 3, -1)
        rows["Salient blocks"] = support * (0.2 + 0.8 * mixing.to_pixels(salience.foreground, height, width))
    if inputs.mixed:
        rows["Masked"] = support * (1 - mixing.to_pixels(inputs.mixed.mask, height, width))
        rows["M-Mix"] = inputs.mixed.images
    if inputs.fused:
        rows[fused_title] = inputs.fused.images
    return rows


def crop_rows(
    queries: Array, crops: Array, doubts: Float[Array, "queries crops"], dropped: tuple[int, int]
) -> dict[str, Array]:
    count = doubts.shape[1]
    by_query = crops.reshape(*doubts.shape, *crops.shape[1:])
    ranked = jax.vmap(lambda crops, doubts: crops[jnp.argsort(doubts)])(by_query, doubts)
    rows = {"Queries": queries}
    for place in range(count):
        fate = "kept" if dropped[0] <= place < count - dropped[1] else "dropped"
        rows[f"Crop {place + 1} by confidence, {fate}"] = ranked[:, place]
    return rows
