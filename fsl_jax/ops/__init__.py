"""Convolution, pooling, products and solves: one function an operation, with the backend's choice behind it."""

from fsl_jax.ops.backend import stock_ops
from fsl_jax.ops.convolution import conv, depthwise_conv
from fsl_jax.ops.dense import dense
from fsl_jax.ops.pooling import halving_max_pool, stem_max_pool
from fsl_jax.ops.solve import positive_solve

__all__ = [
    "conv",
    "dense",
    "depthwise_conv",
    "halving_max_pool",
    "positive_solve",
    "stem_max_pool",
    "stock_ops",
]
