"""The wiring from a config to a finished run. Only this package sees a `ConfigDict`."""

from fsl_jax.recipe.defaults import recipe, stage, with_task
from fsl_jax.recipe.loading import load_config

__all__ = ["load_config", "recipe", "stage", "with_task"]
