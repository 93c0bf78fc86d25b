"""The Mask Mixup Model: a classifier and an episodic contrastive loss, on mixed supports and ranked crops."""

from fsl_jax.tasks.mask_mixup.task import MaskMixup

__all__ = ["MaskMixup"]
