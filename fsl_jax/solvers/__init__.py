"""The Confident Clip Selector and the lasso path behind it, with fixed shapes for `jit` and `vmap`."""

from fsl_jax.solvers.crop_ranker import crop_doubts, kept_crops
from fsl_jax.solvers.lasso_path import lasso_entry_points

__all__ = ["crop_doubts", "kept_crops", "lasso_entry_points"]
