"""The dual model's two ConvNeXt towers, derived from one network so that they start in one embedding space."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from flax import nnx

from fsl_jax.arrays import Arrays, named_arrays
from fsl_jax.errors import UserError
from fsl_jax.models.convnext import Block, ConvNeXt
from fsl_jax.models.encoder import Encoder, Role


def matching_blocks(source_depth: int, depth: int) -> dict[int, int]:
    """The source block that each block of a stage copies, spread evenly: j of 9 pairs with 3j + 1 of 27."""
    if depth <= source_depth:
        return {index: (2 * index + 1) * source_depth // (2 * depth) for index in range(depth)}
    return {index: source for source, index in matching_blocks(depth, source_depth).items()}


def _resized(source: ConvNeXt, depths: Sequence[int], rngs: nnx.Rngs) -> Arrays:
    arrays = {name: array for name, array in named_arrays(source).items() if ".blocks." not in name}
    for number, (stage, depth) in enumerate(zip(source.stages, depths, strict=True)):
        matches = matching_blocks(len(stage.blocks), depth)
        for index in range(depth):
            if index in matches:
                block = named_arrays(stage.blocks[matches[index]])
            else:
                # With a zero layer scale the new block is the identity, yet the scale has a gradient.
                width = stage.conv.kernel.shape[-1]
                block = named_arrays(Block(width, 0.0, v2=source.v2, rngs=rngs)) | {
                    "gamma": np.zeros(width, np.float32)
                }
            arrays |= {f"stages.{number}.blocks.{index}.{name}": array for name, array in block.items()}
    return arrays


def with_towers(
    encoder: Encoder, *, query_depths: Sequence[int] = (), support_depths: Sequence[int] = (), rngs: nnx.Rngs
) -> Encoder:
    """An encoder with towers of these depths, grown or pruned from the present ones.

    Growing changes no feature. Pruning does, so distil afterwards. Without `support_depths` the result has one tower.
    """
    architecture = encoder.architecture
    if not query_depths and tuple(support_depths) == architecture.support_depths:
        return encoder
    depths: dict[Role, tuple[int, ...]] = {"query": tuple(query_depths), "support": tuple(support_depths)}
    arrays: Arrays = {}
    for role in depths:
        source = encoder.tower(role)
        if not isinstance(source, ConvNeXt):
            raise UserError(f"Towers of other depths need a ConvNeXt, but the model is a {architecture.backbone}.")
        if role == "query" and not query_depths:
            depths[role] = tuple(len(stage.blocks) for stage in source.stages)
        if not depths[role]:
            continue
        if len(depths[role]) != len(source.stages) or min(depths[role]) < 1:
            raise UserError(f"{role}_depths needs {len(source.stages)} positive numbers, not {depths[role]}.")
        arrays |= {f"{role}.{name}": array for name, array in _resized(source, depths[role], rngs).items()}
    architecture = dataclasses.replace(architecture, support_depths=depths["support"])
    return encoder.rebuilt(architecture.with_options(depths=depths["query"]), arrays)
