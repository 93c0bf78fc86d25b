"""Convolution, pooling, products and solves: one function an operation, with the backend's choice behind it."""

from fsl_jax.ops.backend import stock_ops
from fsl_jax.ops.conv_pool import conv_then_pool, moments
from fsl_jax.ops.convolution import conv, depthwise_conv
from fsl_jax.ops.dense import dense
from fsl_jax.ops.devices import compute_dtype, devices_are_cores, episode_values_at_once, fitted_mesh, pixels_at_once
from fsl_jax.ops.pooling import halving_max_pool, stem_max_pool
from fsl_jax.ops.solve import positive_solve

__all__ = [
    "compute_dtype",
    "conv",
    "conv_then_pool",
    "dense",
    "depthwise_conv",
    "devices_are_cores",
    "episode_values_at_once",
    "fitted_mesh",
    "halving_max_pool",
    "moments",
    "pixels_at_once",
    "positive_solve",
    "stem_max_pool",
    "stock_ops",
]
