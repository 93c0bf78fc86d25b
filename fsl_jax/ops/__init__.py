"""Convolution, pooling and dense products, with one function an operation and the backend's choice hidden behind it."""

from fsl_jax.ops.backend import compiler_options, stock_ops
from fsl_jax.ops.convolution import conv, depthwise_conv
from fsl_jax.ops.dense import dense
from fsl_jax.ops.pooling import halving_max_pool, stem_max_pool

__all__ = ["compiler_options", "conv", "dense", "depthwise_conv", "halving_max_pool", "stem_max_pool", "stock_ops"]
