"""Few-shot image classification and self-supervised pretraining in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fsl_jax.errors import UserError
    from fsl_jax.fewshot.estimator import FewShotClassifier
    from fsl_jax.models.storage import load_encoder
    from fsl_jax.recipe.evaluating import evaluate
    from fsl_jax.recipe.training import train

__all__ = ["FewShotClassifier", "UserError", "evaluate", "load_encoder", "train"]

_HOMES = {
    "FewShotClassifier": "fewshot.estimator",
    "UserError": "errors",
    "load_encoder": "models.storage",
    "evaluate": "recipe.evaluating",
    "train": "recipe.training",
}


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that `fsl-jax --help` does not wait for JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fsl_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fsl_jax.{_HOMES[name]}"), name)
