"""Convolution, pooling, products and solves: one function an operation, with the backend's choice behind it."""

from fsl_jax.ops.attention import attend
from fsl_jax.ops.backend import compiler_options, traced_for
from fsl_jax.ops.conv_pool import conv_then_pool, moments
from fsl_jax.ops.convolution import conv, depthwise_conv
from fsl_jax.ops.dense import dense, in_int8, int8_dense
from fsl_jax.ops.devices import (
    devices_are_cores,
    episode_values_at_once,
    fitted_mesh,
    overlapped,
    pixels_at_once,
    steps_at_once,
)
from fsl_jax.ops.loops import repeat_until
from fsl_jax.ops.norms import layer_norm, scale_and_rectify
from fsl_jax.ops.pooling import halving_max_pool, pool_scaled_sum, stem_max_pool
from fsl_jax.ops.precision import FEWEST_NARROWED, NARROW_PRECISIONS, PRECISIONS, products_are_narrow, settled_precision
from fsl_jax.ops.solve import positive_solve
from fsl_jax.ops.weights import storage_axis, weights_are_split, whole_weights, wide_dense

__all__ = [
    "FEWEST_NARROWED",
    "NARROW_PRECISIONS",
    "PRECISIONS",
    "attend",
    "compiler_options",
    "conv",
    "conv_then_pool",
    "dense",
    "depthwise_conv",
    "devices_are_cores",
    "episode_values_at_once",
    "fitted_mesh",
    "halving_max_pool",
    "in_int8",
    "int8_dense",
    "layer_norm",
    "moments",
    "overlapped",
    "pixels_at_once",
    "pool_scaled_sum",
    "positive_solve",
    "products_are_narrow",
    "repeat_until",
    "scale_and_rectify",
    "settled_precision",
    "stem_max_pool",
    "steps_at_once",
    "storage_axis",
    "traced_for",
    "weights_are_split",
    "whole_weights",
    "wide_dense",
]
