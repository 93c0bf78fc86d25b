"""Losses as pure functions of the global batch, so that they need no collectives."""

from fsl_jax.losses.episodic import episodic_info_nce, prototype_logits
from fsl_jax.losses.nt_xent import nt_xent
from fsl_jax.losses.self_supervised import barlow_twins, byol, simsiam

__all__ = ["barlow_twins", "byol", "episodic_info_nce", "nt_xent", "prototype_logits", "simsiam"]
